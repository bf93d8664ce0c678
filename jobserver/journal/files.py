"""The files that a run's journal goes to. A failure to write one is only a warning."""

import contextlib
import fcntl
import os

from jobserver.errors import JobserverError
from jobserver.journal import COPY_NAME, MOST_BYTES, REPORT_NAMES, runs
from jobserver.messages import say
from jobserver.system.folders import temporary_roots


class Files:
    """The journal in the state folder, and its copy in the folder of --report."""

    def __init__(self, report_folder: str | None) -> None:
        self.report_folder = os.path.abspath(report_folder) if report_folder else ""
        self._open: dict[int, str] = {}  # with what to call each in a warning
        self._path = ""
        self._size = 0
        self._warned = False
        self.main: int | None = None  # the one that progress and reports are made from
        if self.report_folder:
            self._open[_create_copy(self.report_folder)] = self.report_folder

    @property
    def is_whole(self) -> bool:
        """Whether the main file has had every event so far."""
        return self.main in self._open

    def begin(self, started: float, data: bytes) -> None:
        folder = runs.runs_folder()
        try:
            os.makedirs(folder, mode=0o700, exist_ok=True)
            self._path = os.path.join(folder, runs.new_name(started) + runs.SUFFIX)
            self._open[_create(self._path, 0o600)] = folder
        except OSError as error:
            self._warn(folder, error.strerror)
        self.write(data)
        runs.prune()
        # If no file could be made, use a nameless one: progress and the deadline need a journal.
        for root in () if self._open else temporary_roots():
            with contextlib.suppress(OSError):
                self._open[os.open(root, os.O_RDWR | os.O_TMPFILE, 0o600)] = root
                self.write(data)
            if self._open:
                break
        self.main = next(iter(self._open), None)

    def write(self, data: bytes) -> None:
        self._size += len(data)
        for fd, place in list(self._open.items()):
            try:
                if self._size > MOST_BYTES:
                    raise OSError(0, "it has reached 256 MiB")
                rest = data
                while rest:
                    rest = rest[os.write(fd, rest) :]
            except OSError as error:
                del self._open[fd]
                self._warn(place, error.strerror)
                if fd != self.main:
                    _close(fd)

    def close(self, idle: bool) -> None:
        with contextlib.suppress(OSError):
            if not os.path.getsize(self._path):
                os.unlink(self._path)
            elif idle:
                os.rename(self._path, self._path.removesuffix(runs.SUFFIX) + runs.IDLE_SUFFIX)
        for fd in {*self._open, self.main}:
            _close(fd)

    def _warn(self, place: str, cause: str | None) -> None:
        if not self._warned:
            say(
                f"warning: cannot write the journal in {place}: {cause}. "
                "The build goes on; XDG_STATE_HOME names another place for it."
            )
        self._warned = True


def _create_copy(folder: str) -> int:
    """Before the command starts, so that a mistake costs no build."""
    try:
        os.makedirs(folder, exist_ok=True)
        for name in (COPY_NAME, *REPORT_NAMES.values()):  # an earlier run's would mislead
            with contextlib.suppress(FileNotFoundError):
                os.unlink(os.path.join(folder, name))
        return _create(os.path.join(folder, COPY_NAME), 0o666)
    except OSError as error:
        raise JobserverError(
            f"--report: cannot write in {folder}: {error.strerror}. Name another folder."
        ) from None


def _create(path: str, mode: int) -> int:
    fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)
    with contextlib.suppress(OSError):  # the lock only tells readers that the run is live
        fcntl.flock(fd, fcntl.LOCK_EX)
    return fd


def _close(fd: int | None) -> None:
    if fd is not None:
        with contextlib.suppress(OSError):
            os.close(fd)
