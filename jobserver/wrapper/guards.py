"""Keeps clear of the guards that kill before the kernel does, such as earlyoom and Slurm.

They only lower the budget. A compile that needs more, and has no other beside it, may still try.
"""

import math
import os
from collections import deque

from jobserver.scheduler import Phase, Scheduler
from jobserver.system import processes
from jobserver.system.limits import MemoryLimit, MemoryMeter
from jobserver.system.resident import sum_of_resident_sizes

# earlyoom and systemd-oomd act once under 10% of the host's memory is free.
_HOST_GUARD, _HOST_SLACK = 0.10, 0.02
_SLURM_SLACK = 0.05
# A kill with less than this share free may be a guard's. After one, we keep that share free.
_ANY_GUARD = 0.15
_GUARD_SECONDS = 2.0  # from a guard's reading to our hearing of its kill
_ABOUT_AS_LARGE = 0.7  # a guard picks the largest process, by a reading that is newer than ours
_REFRESH_SECONDS = 0.1


class Guards:
    def __init__(self, meter: MemoryMeter, scheduler: Scheduler) -> None:
        self._meter, self._scheduler = meter, scheduler
        self._slurm_bytes = _slurm_allocation()
        self._host_share: float | None = None
        self._has_fired = False
        self._suspects: deque[tuple[float, set[Phase]]] = deque()  # the largest, when it was tight
        self._ceiling, self._due = math.inf, 0.0

    def ceiling(self, found: MemoryLimit, held: float, now: float) -> float:
        """The most that all phases may hold together. `found` is the tightest real limit."""
        if now >= self._due:
            self._due = now + _REFRESH_SECONDS
            self._ceiling = held + min(self._free_on_host(), self._free_under_slurm(found))
        above_guard = found.free_bytes - found.limit_bytes * _ANY_GUARD
        if self._has_fired:
            return min(self._ceiling, held + above_guard)
        if above_guard < 0:
            self._note_suspects(now)
        return self._ceiling

    def claim(self, phase: Phase, now: float) -> bool:
        """Whether a guard may have killed it. Any other kill is the user's, and final."""
        recent = (each for time, each in self._suspects if time > now - _GUARD_SECONDS)
        is_victim = any(phase in suspects for suspects in recent)
        self._has_fired |= is_victim
        if is_victim:
            self._suspects = deque((time, each - {phase}) for time, each in self._suspects)
        return is_victim

    def _note_suspects(self, now: float) -> None:
        while self._suspects and self._suspects[0][0] < now - _GUARD_SECONDS:
            self._suspects.popleft()
        if len(phases := self._scheduler.started) > 1:  # alone, it would only be killed again
            least = max(phase.size for phase in phases) * _ABOUT_AS_LARGE
            self._suspects.append((now, {phase for phase in phases if phase.size >= least}))

    def _free_on_host(self) -> float:
        if not (host := self._meter.read_host()):
            return math.inf
        if self._host_share is None:  # on a host that is fuller already, there is no such guard
            has_room = host.free_bytes > host.limit_bytes * _HOST_GUARD
            self._host_share = _HOST_GUARD + _HOST_SLACK if has_room else 0.0
        return host.free_bytes - host.limit_bytes * self._host_share

    def _free_under_slurm(self, found: MemoryLimit) -> float:
        """Where no cgroup enforces the allocation, Slurm adds up every process's resident size."""
        if found.limit_bytes <= self._slurm_bytes:
            return math.inf
        used = sum_of_resident_sizes([os.getpid(), *processes.descendants(os.getpid())])
        return self._slurm_bytes * (1 - _SLURM_SLACK) - used


def _slurm_allocation() -> float:
    names = ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE")
    texts = (os.environ.get(name, "") for name in names)
    per_node, per_cpu, cpus = (int(text) if text.isdecimal() else 0 for text in texts)
    return (per_node or per_cpu * cpus) << 20 or math.inf
