"""Tells the builds of a named pool what each other has and wants.

There is no leader to lose. Each member keeps its own scheduler and a small file that says what it
uses and wants, and takes each decision under the pool's lock. A member holds a lock on its own
file, so the others can tell that it was killed.
"""

import contextlib
import fcntl
import os
import struct
import time
from collections.abc import Iterator

from jobserver.errors import JobserverError
from jobserver.scheduler.sharing import Share
from jobserver.system.folders import make_private

_LAYOUT = struct.Struct("<5q")
_SUFFIX = ".v1"
_BUSY_INTERVAL, _IDLE_INTERVAL = 0.02, 0.1
_LOCK_TRIES = 50


class Sharing:
    """This build's membership of a named pool."""

    def __init__(self, name: str, cap: int) -> None:
        self.interval = _IDLE_INTERVAL
        self._locked = False
        # Not TMPDIR or XDG_RUNTIME_DIR: CI jobs on one runner each have their own.
        root = os.environ.get("JOBSERVER_POOL_DIR") or f"/tmp/jobserver-{os.geteuid()}"
        try:
            self._folder = make_private(os.path.join(make_private(root), f"pool-{name}"))
            self._lock = os.open(self._folder, os.O_RDONLY)
            self._name = os.urandom(8).hex() + _SUFFIX
            path = os.path.join(self._folder, self._name)
            self._file = os.open(path + ".new", os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            fcntl.flock(self._file, fcntl.LOCK_EX)
            os.pwrite(self._file, _LAYOUT.pack(cap, 0, 1, 0, 0), 0)
            os.rename(path + ".new", path)
        except OSError as error:
            raise JobserverError(
                f"--pool: cannot use {root}: {error.strerror}. Set JOBSERVER_POOL_DIR to a "
                "folder of yours that all the builds can reach."
            ) from None

    def begin(self) -> tuple[list[Share], list[Share]]:
        """Locks the pool for one decision. Returns the members before and after this one."""
        self._locked = self._try_lock()
        others = sorted(self._read_others())
        self.interval = _BUSY_INTERVAL if others else _IDLE_INTERVAL
        before = [share for name, share in others if name < self._name]
        return before, [share for _, share in others[len(before) :]]

    def end(self, share: Share) -> None:
        os.pwrite(self._file, _LAYOUT.pack(*share), 0)
        if self._locked:
            fcntl.flock(self._lock, fcntl.LOCK_UN)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(os.path.join(self._folder, self._name))
        os.close(self._file)

    def _try_lock(self) -> bool:
        """A member that was stopped while it held the lock must not stop our watcher."""
        for _ in range(_LOCK_TRIES):
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            time.sleep(0.0003)
        return False

    def _read_others(self) -> Iterator[tuple[str, Share]]:
        try:
            names = os.listdir(self._folder)
        except OSError:
            return
        for name in names:
            if name.endswith(_SUFFIX) and name != self._name:
                path = os.path.join(self._folder, name)
                with (
                    contextlib.suppress(OSError, struct.error),
                    open(path, "rb", buffering=0) as file,
                ):
                    try:
                        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    except BlockingIOError:
                        yield name, Share(*_LAYOUT.unpack(file.read()))
                    else:
                        os.unlink(path)
