"""How many jobs the folder for temporary files has room for."""

import math
import os

from jobserver.wrapper.traces import without_our_folder

# Whatever takes or frees space between two looks is taken for one job's temporaries.
_LEAST_PER_JOB, _MOST_PER_JOB = 16 << 20, 256 << 20
_AS_GOOD_AS_FULL = 1 << 20
_HALF_LIFE = 60.0  # seconds, after which a large change counts half as much
_DRIVERS_TEMPORARIES = ("cc", "tmpxft_")  # how gcc's and nvcc's names begin


class Disk:
    def __init__(self) -> None:
        self._folder = os.environ.get("TMPDIR") or "/tmp"
        self._free: int | None = None
        self._per_job, self._looked_at = 0.0, 0.0

    def note_output(self, path: str) -> None:
        """A build may set a TMPDIR of its own, and its compilers' outputs show that."""
        folder, name = os.path.split(path)
        folder = without_our_folder(folder)
        is_temporary = name.startswith(_DRIVERS_TEMPORARIES) and not name.endswith(".o")
        if is_temporary and folder != self._folder:
            self._folder, self._free = folder, None

    def most_jobs(self, now: float) -> float:
        """Running jobs count in full, though they have written some. That is our margin."""
        try:
            disk = os.statvfs(self._folder)
        except OSError:
            return math.inf
        free = disk.f_bavail * disk.f_frsize
        if disk.f_flag & os.ST_RDONLY or (free < _AS_GOOD_AS_FULL and self._free is None):
            return math.inf  # a build that works at all does not use it
        change = 0 if self._free is None else min(abs(free - self._free), _MOST_PER_JOB)
        self._per_job = max(change, self._per_job / 2 ** ((now - self._looked_at) / _HALF_LIFE))
        self._free, self._looked_at = free, now
        return max(1, free // max(self._per_job, _LEAST_PER_JOB))
