"""The files that a killed phase would leave behind, or would have lost."""

import contextlib
import os
import re
import shutil
import stat
from collections.abc import Iterable

from jobserver.system import processes, tmpfs
from jobserver.toolchains.commands import Invocation
from jobserver.toolchains.table import LINKERS

# Some tools write an output under another name, and rename it when it is whole.
_DRAFT_OF_OUTPUT = (
    r"{stem}-[0-9a-f]{{8}}{suffix}\.tmp"  # clang and flang
    r"|{name}\.tmp[0-9a-f]{{7}}"  # lld
    r"|\.{name}\.[0-9]+"  # mold 2
)
# Such a name is known to be this phase's only if it has the file open. rustc's drafts are folders.
_ANY_DRAFT = (
    r".*(?:-[0-9a-f]{8}[^/]*\.tmp|\.tmp[0-9a-f]{7}|/\.mold-\w{6})$"
    r"|.*/(?:rmeta|rustc)[0-9A-Za-z]{6}(?=/(?:full|lib|stub)\.rmeta$|/symbols\.o$)"
)
_FOLDER_PREFIX = "jobserver-"


def without_our_folder(folder: str) -> str:
    """The TMPDIR that the build gave, if `folder` is one that we made in it for a link."""
    return re.sub(rf"/{_FOLDER_PREFIX}[0-9a-f]{{8}}$", "", folder)


class Traces:
    """Made before the phase starts, while its outputs are still those of an earlier build."""

    def __init__(self, run: Invocation, cwd: str) -> None:
        self._run, self._cwd = run, cwd
        self._temporaries = ""  # a folder that we have made for them
        self._before = {path: old for path in run.outputs if (old := _status(path)) and old.st_size}
        self._drafts: set[str] = set()

    def replaces_input(self) -> bool:
        """Whether it reads the file that its output will replace, under whatever name."""
        for output, old in self._before.items():
            names = {os.path.basename(path) for path in (output, os.path.realpath(output))}
            if not names.isdisjoint(self._run.libraries):
                return True
            for path in (os.path.join(self._cwd, word) for word in self._run.inputs):
                if not (status := _status(path)):
                    continue
                may_name_more = self._run.tool in LINKERS and stat.S_ISREG(status.st_mode)
                if os.path.samestat(status, old) or (may_name_more and _mentions(path, names)):
                    return True
        return False

    def note_open_drafts(self, pids: Iterable[int]) -> None:
        for pid in filter(_shares_our_paths, pids):
            maps = os.fsdecode(processes.read(f"/proc/{pid}/maps", whole=True)).splitlines()
            paths = [line[line.find("/") :] for line in maps]
            paths += (path for _, path in processes.open_files(pid))
            self._drafts.update(found[0] for path in paths if (found := re.match(_ANY_DRAFT, path)))

    def folder_for_temporaries(self, pid: int) -> str:
        """For a link whose helpers, such as lto-wrapper, would get no time to remove theirs."""
        if not self._temporaries and _shares_our_paths(pid):
            parent = processes.environment_of(pid).get("TMPDIR", "/tmp")
            folder = os.path.join(parent, _FOLDER_PREFIX + os.urandom(4).hex())
            with contextlib.suppress(OSError):
                if os.path.isabs(folder):
                    os.mkdir(folder, 0o700)
                    self._temporaries = folder
        return self._temporaries

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(self._temporaries)

    def remove_drafts(self) -> None:
        """Only once it is dead."""
        for folder, name in map(os.path.split, self._run.outputs):
            stem, suffix = map(re.escape, os.path.splitext(name))
            draft = re.compile(
                _DRAFT_OF_OUTPUT.format(stem=stem, suffix=suffix, name=stem + suffix)
            )
            with contextlib.suppress(OSError):
                names = filter(draft.fullmatch, os.listdir(folder))
                self._drafts.update(os.path.join(folder, name) for name in names)
        with contextlib.suppress(OSError):
            self._drafts.update(entry.path for entry in os.scandir(self._temporaries))
        while self._drafts:
            with contextlib.suppress(OSError):
                path = self._drafts.pop()
                shutil.rmtree(path) if os.path.isdir(path) else os.remove(path)

    def free_tmpfs(self) -> None:
        """Empty what it has begun to write there. The next try writes that anew."""
        for path in filter(tmpfs.is_on_tmpfs, self._run.outputs):
            old, now = self._before.get(path), _status(path)
            if now and not (old and old.st_mtime_ns == now.st_mtime_ns):
                with contextlib.suppress(OSError):
                    os.truncate(path, 0)


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (OSError, ValueError):
        return None


def _mentions(path: str, names: Iterable[str]) -> bool:
    """A linker script and a thin archive stand for the files that they name."""
    if path.endswith(".o") or processes.read(path).startswith((b"\x7fELF", b"!<arch>", b"BC")):
        return False
    text = processes.read(path, whole=True)
    words = (re.escape(os.fsencode(name)) for name in names)
    return any(re.search(rb"(?<![\w.+-])%s(?![\w.+-])" % word, text) for word in words)


def _shares_our_paths(pid: int) -> bool:
    """In a sandbox or a chroot, the same path is another file."""
    try:
        return all(
            os.path.samefile(f"/proc/{pid}/{x}", f"/proc/self/{x}") for x in ("root", "ns/mnt")
        )
    except OSError:
        return False
