"""How many jobs this machine can take, and the other machines that compile for it."""

import math
import os

from jobserver.make.pool import OuterPool
from jobserver.scheduler.slots import look_ahead
from jobserver.system import processes
from jobserver.system.limits import cpu_limit, free_pids
from jobserver.wrapper.launch import Launch
from jobserver.wrapper.remote_compile import RemoteCompile

# A compile under nvcc: two stubs, two shells, the driver and the phase.
_PROCESSES_PER_JOB = 6
_REMOTE_SLOTS_PER_CPU = 8  # how many one local CPU can preprocess for
_LEAST_REMOTE_LOOK_AHEAD = 128


class Capacity:
    """Made before any compiler runs, since counting the free pids may take long."""

    def __init__(self, launch: Launch) -> None:
        has_outer_pool = isinstance(launch.pool, OuterPool)
        self._follows_quota = not (launch.settings.cpus.fixed or has_outer_pool)
        self.real_cpus = len(os.sched_getaffinity(0))
        self.free_pids = math.inf if (pids := free_pids()) is None else pids
        self._most_by_pids = max(1, self.free_pids / _PROCESSES_PER_JOB)
        self.cap = int(min(launch.settings.cpus.count, self._most_by_pids))  # jobs at once
        # Without the gate nothing can be restarted, so only as many as fit at their peaks.
        self.most_jobs = min(self._most_by_pids, math.inf if launch.gate else launch.jobs)
        self.cluster = launch.cluster
        self.remote_compiles: dict[int, RemoteCompile] = {}  # by pid

    def refresh(self) -> None:
        if self._follows_quota:
            self.cap = int(min(cpu_limit().count, self._most_by_pids))

    def most_waiting_jobs(self, most_lent: int) -> float:
        """A job at the gate is one process. This many are left beside the jobs under way."""
        return max(0, self.free_pids - _PROCESSES_PER_JOB * (self.cap + most_lent))

    @property
    def most_remote_compiles(self) -> int:
        """What the cluster refuses runs here. So we start more than it takes, but not so many that
        no CPU is left to preprocess for it.
        """
        if not (slots := self.cluster.slots):
            return look_ahead(self.cap)  # the build may name distcc's hosts itself
        return slots + max(0, self.cap - math.ceil(slots / _REMOTE_SLOTS_PER_CPU))

    @property
    def cluster_is_full(self) -> bool:
        sent = sum(each.width for each in self.remote_compiles.values())
        return bool(self.cluster.slots) and sent >= self.most_remote_compiles

    @property
    def remote_look_ahead(self) -> int:
        """ninja's -j cannot change later, so it leaves room for servers that have yet to join."""
        slots = self.cluster.slots
        return max(2 * slots, _LEAST_REMOTE_LOOK_AHEAD) if self.cluster.scheduler_url else slots

    def forget_ended_remote_compiles(self) -> None:
        for pid in [pid for pid in self.remote_compiles if not processes.exists(pid)]:
            self.remote_compiles.pop(pid).end()
