"""Whether a failure may be a missing dependency, which our width or order has brought out."""

import os
import re

from jobserver.wrapper.proc import folder_of

# Left for `re` to compile on first use: most builds never get here.
_NO_FILE = r"No such file or directory|file not found|[Cc]annot open source file"
_NO_LIBRARY = r"\b(?:ld|mold|lld)\S*: (?:\w+: )?(?:cannot (?:find|open)|unable to find|library)"
_NO_MODULE = r"failed to read compiled module|module .* not found|Cannot open module file"
# A tool that meets a full disk removes what it wrote, so a little may be free again.
_LEAST_FREE_BYTES, _LEAST_FREE_FILES = 64 << 20, 16


class Blame:
    def __init__(self) -> None:
        self.has_widened = False
        self.has_run_steps = False
        self.folders: dict[int, str] = {}  # where each build tool worked, by its pid
        self._errors: str | None = None  # of the last compile or link that failed
        self._was_beside_step = False

    def note_widened(self, build_tools: list[int]) -> None:
        self.has_widened = True
        self.folders |= {pid: folder for pid in build_tools if (folder := folder_of(pid))}

    def note_phase_failure(self, errors: str, is_beside_step: bool) -> None:
        self._errors, self._was_beside_step = errors, is_beside_step

    def note_compile_failure(self) -> None:
        """It may have been the driver or the assembler, whose errors we do not see."""
        self._errors = self._errors or ""

    def hint(self, has_reordered: bool, has_compiled: bool) -> str:
        """For a build that has failed with no memory kill. Empty if we cannot be the cause."""
        if (errors := self._errors) is None:
            by_width = (self.has_run_steps or not has_compiled) and not self._has_full_disk()
        elif re.search(_NO_MODULE, errors):
            by_width = True
            if has_reordered:
                return _hint("reordered")
        else:
            lacks_header = self._was_beside_step and re.search(_NO_FILE, errors)
            by_width = bool(lacks_header or re.search(_NO_LIBRARY, errors))
        return _hint("widened") if by_width and self.has_widened else ""

    def _has_full_disk(self) -> bool:
        temporaries = os.environ.get("TMPDIR") or "/tmp"
        return any(map(_is_full, {".", temporaries, *self.folders.values()}))


def _is_full(folder: str) -> bool:
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    has_no_room = disk.f_blocks and disk.f_bavail * disk.f_frsize < _LEAST_FREE_BYTES
    return bool(has_no_room or (disk.f_files and disk.f_favail < _LEAST_FREE_FILES))


def _hint(done: str) -> str:
    return (
        f"we {done} this build. If it works without us, it may lack a dependency: "
        "--keep-j runs it with its own -j and order."
    )
