"""One holder for each GPU, among all of a user's processes.

A holder has an flock on the device's file, so the kernel frees the device when it dies. Whoever
waits has a shared flock on a second file, which tells an idle holder to let go.
"""

import hashlib
import io
import os
import sys

from jobserver.errors import JobserverError
from jobserver.gpu.devices import Device, visible_devices
from jobserver.system.folders import make_private

if sys.platform == "win32":
    raise JobserverError("GPU slots need flock, which Windows lacks; run under WSL")

import fcntl

POLL_SECONDS = 0.05
# Names the lock that an ancestor holds. Waiting for that lock would never end, so the ancestor's
# descendants take turns on a second lock for the same device, with "+" after its name.
_ANCESTORS_LOCK = "JOBSERVER_GPU_HELD"
# Above the numbers that shell scripts redirect.
_LOWEST_LEASE_DESCRIPTOR = 10


class Lease:
    """A device, held until every process that has `lock` open has closed it or died."""

    def __init__(self, device: Device, lock: io.FileIO, path: str) -> None:
        self.device, self.lock, self._path = device, lock, path

    def environment(self) -> dict[str, str]:
        """Our environment, with only this device visible."""
        return {
            **os.environ,
            **dict.fromkeys(self.device.variables, self.device.name),
            _ANCESTORS_LOCK: os.path.basename(self._path),
        }

    def is_wanted(self) -> bool:
        """Whether someone waits for this device."""
        try:
            with _open(f"{self._path}.wanted") as file:
                return not _try_lock(file, fcntl.LOCK_EX)
        except OSError:
            return False


class DeviceLocks:
    """The locks of the visible GPUs.

    Raises JobserverError if there is no device, or nowhere to keep the locks.
    """

    def __init__(self) -> None:
        self.devices = visible_devices(os.environ)
        folder = _lock_folder()
        self._paths = {device: os.path.join(folder, _lock_name(device)) for device in self.devices}
        self._waiting_marks: list[io.FileIO] = []

    def try_lease(self, candidates: list[Device]) -> Lease | None:
        """Lock a free one of `candidates`. If none is, mark them wanted until `stop_waiting`."""
        try:
            for device in candidates:
                with _open(self._paths[device]) as file:
                    if _try_lock(file, fcntl.LOCK_EX):
                        self.stop_waiting()
                        os.utime(file.fileno())  # Or a /tmp cleaner may delete it as old.
                        lock = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, _LOWEST_LEASE_DESCRIPTOR)
                        return Lease(device, io.FileIO(lock), self._paths[device])
            earlier = self._waiting_marks
            self._waiting_marks = [_open(f"{self._paths[device]}.wanted") for device in candidates]
            for file in self._waiting_marks:
                _try_lock(file, fcntl.LOCK_SH)
            for file in earlier:
                file.close()
        except OSError as error:
            raise _no_locks(error) from None
        return None

    def stop_waiting(self) -> None:
        while self._waiting_marks:
            self._waiting_marks.pop().close()


def _lock_folder() -> str:
    # Not TMPDIR or XDG_RUNTIME_DIR, which differ between a user's terminals and CI jobs.
    folder = os.environ.get("JOBSERVER_GPU_LOCKS") or f"/tmp/jobserver-gpus-{os.geteuid()}"
    try:
        return make_private(os.path.abspath(folder))
    except OSError as error:
        raise _no_locks(error) from None


def _lock_name(device: Device) -> str:
    name = hashlib.sha256(os.fsencode(device.identity)).hexdigest()[:32]
    ancestors = os.environ.get(_ANCESTORS_LOCK, "")
    return f"{ancestors}+" if ancestors.rstrip("+") == name else name


def _open(path: str) -> io.FileIO:
    return io.FileIO(path, "a")


def _try_lock(file: io.FileIO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _no_locks(error: OSError) -> JobserverError:
    return JobserverError(
        f"cannot keep GPU locks in {error.filename or 'their folder'}: {error.strerror}; "
        "set JOBSERVER_GPU_LOCKS to a folder that only you can write to"
    )
