"""The files that a killed phase would leave behind, or would have lost."""

import contextlib
import os
import re
import stat
import time
from collections.abc import Iterable, Sequence

from jobserver.system import processes, tmpfs
from jobserver.toolchains.commands import Invocation
from jobserver.toolchains.table import LINKERS
from jobserver.toolchains.words import with_options_files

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
_GCC_TEMPORARY = r"/[^\0=@]*/cc[0-9A-Za-z]{6}(?=[.\0]|$)"
_CLOCK_TICK = 0.01  # a file's time may be this much behind


class Traces:
    """Made before the phase starts, while its outputs are still those of an earlier build."""

    def __init__(self, run: Invocation, cwd: str, argv: Sequence[str]) -> None:
        self._run, self._cwd, self._argv = run, cwd, argv
        self._began = time.time() - _CLOCK_TICK
        self._helpers_names: set[str] = set()  # how their temporaries' paths begin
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

    def note_helpers(self, pids: Iterable[int]) -> None:
        """A link's helpers, such as lto-wrapper, get no time to remove their temporaries."""
        for pid in filter(_shares_our_paths, pids):
            words = os.fsdecode(processes.read(f"/proc/{pid}/cmdline", whole=True)).split("\0")
            self._helpers_names |= self._temporaries_in(words)

    def _temporaries_in(self, words: Sequence[str]) -> set[str]:
        return set(re.findall(_GCC_TEMPORARY, "\0".join(with_options_files(words, self._cwd)[0])))

    def remove_drafts(self) -> None:
        """Only once it is dead."""
        import glob
        import shutil

        for folder, name in map(os.path.split, self._run.outputs):
            stem, suffix = map(re.escape, os.path.splitext(name))
            draft = re.compile(
                _DRAFT_OF_OUTPUT.format(stem=stem, suffix=suffix, name=stem + suffix)
            )
            with contextlib.suppress(OSError):
                names = filter(draft.fullmatch, os.listdir(folder))
                self._drafts.update(os.path.join(folder, name) for name in names)
        for start in self._helpers_names - self._temporaries_in(self._argv):
            for path in glob.glob(f"{glob.escape(start)}*"):
                if (status := _status(path)) and status.st_mtime >= self._began:
                    self._drafts.add(path)
        self._helpers_names.clear()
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
