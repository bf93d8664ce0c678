"""How much memory the tightest of the host and our cgroups leaves free."""

import os
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

from jobserver.system.limits import numa, swap
from jobserver.system.limits.cgroups import Hierarchy, find_hierarchy
from jobserver.system.limits.probe import Probe, field, parse_limit
from jobserver.system.limits.usage import CgroupUsage

# Bytes a second by which one CPU can grow a process. Each new page costs a fault and a clearing,
# so a program that only writes to new 4 KiB pages reaches about this. Compilers are slower.
FILL_RATE = 2 << 30
# Other programs may use huge pages, which fill faster, though not on every CPU at once.
_HUGE_PAGE_ALLOWANCE = 2
# The room for a job as it starts, before we can act: clang takes half. And for one that waits.
STARTING_BYTES, WAITING_BYTES = 24 << 20, 4 << 20
_REFRESH_SECONDS = 0.5


class MemoryLimit(NamedTuple):
    """A reading of one source: the host or a cgroup."""

    free_bytes: int  # Never below zero.
    limit_bytes: int  # The size of the source that leaves `free_bytes`.
    source: str  # "host", "NUMA nodes", "cgroup limit" or "cgroup memory.high"
    path: str | None = None  # The file that sets it.


def memory_limit(probe: Probe | None = None) -> MemoryLimit:
    """The source that leaves the least free. To ask often, keep a MemoryMeter."""
    with MemoryMeter(probe) as meter:
        return meter.read()


def memory_limits(probe: Probe | None = None) -> list[MemoryLimit]:
    """Every source found, the host first."""
    with MemoryMeter(probe) as meter:
        return meter.read_all()


class _Source:
    """Something that limits our memory, with its latest reading."""

    last: MemoryLimit | None = None
    read_at = 0.0

    def measure(self) -> MemoryLimit | None:
        raise NotImplementedError


class _Host(_Source):
    def __init__(self, probe: Probe) -> None:
        self._probe = probe

    def measure(self) -> MemoryLimit | None:
        if sys.platform == "linux":  # importing psutil would add a sixth to each build's start-up
            found = self._probe.read(f"{self._probe.proc}/meminfo", _parse_meminfo)
            return found or self.last or _host_without_proc()
        import psutil

        memory = psutil.virtual_memory()
        return MemoryLimit(memory.available, memory.total, "host")


def _parse_meminfo(text: bytes) -> MemoryLimit:
    return MemoryLimit(field(text, b"MemAvailable:") << 10, field(text, b"MemTotal:") << 10, "host")


def _host_without_proc() -> MemoryLimit:
    """As in a chroot. It is a low estimate, which counts the page cache as used."""
    page, free, total = map(os.sysconf, ("SC_PAGE_SIZE", "SC_AVPHYS_PAGES", "SC_PHYS_PAGES"))
    return MemoryLimit(free * page, total * page, "host")


class _Nodes(_Source):
    """The NUMA nodes of our cpuset, if it leaves some out."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._nodes = numa.open_nodes(probe)

    def measure(self) -> MemoryLimit | None:
        figures = numa.free_and_total(self._nodes, self._probe) if self._nodes else None
        return MemoryLimit(*figures, "NUMA nodes") if figures else None


class _Cgroup(_Source):
    """Our cgroup or one of its ancestors. It is measured only while it has a limit."""

    def __init__(self, folder: str, version: int, probe: Probe, *, topmost: bool) -> None:
        self._probe = probe
        self._limit: tuple[int, str, str] | None = None
        self.usage = CgroupUsage(folder, version, probe)
        self._limit_files: list[tuple[str, str, Callable[[bytes], int | None]]]
        if version == 2:
            self._limit_files = [
                (f"{folder}/memory.max", "cgroup limit", parse_limit),
                (f"{folder}/memory.high", "cgroup memory.high", parse_limit),
            ]
        else:
            self._limit_files = [(f"{folder}/memory.limit_in_bytes", "cgroup limit", parse_limit)]
            # A container cannot see its ancestors, but v1 tells it the least of their limits.
            # Only the true root has a release_agent.
            if topmost and not os.path.exists(f"{folder}/release_agent"):
                self._limit_files.append(
                    (f"{folder}/memory.stat", "cgroup limit", _inherited_limit)
                )

    def refresh(self) -> bool:
        """Re-read the limit, and say whether there is one."""
        found = [
            (limit, source, path)
            for path, source, parse in self._limit_files
            if (limit := self._read_limit(path, parse)) is not None
        ]
        limit_now = min(found, key=lambda entry: entry[0], default=None)
        if limit_now != self._limit:
            self._limit, self.last = limit_now, None
        if self._limit:
            self.usage.refresh()
        return self._limit is not None

    def _read_limit(self, path: str, parse: Callable[[bytes], int | None]) -> int | None:
        if parsed := self._probe.read(path, lambda content: [parse(content)]):
            return parsed[0]
        # If the read fails, say for lack of descriptors, keep the limit that we already know.
        if self._limit and self._limit[2] == path and os.path.exists(path):
            return self._limit[0]
        return None

    def measure(self) -> MemoryLimit | None:
        assert self._limit
        limit, source, path = self._limit
        try:
            used = self.usage.used()
        except (OSError, ValueError) as error:
            self._probe.note_failure(f"{self.usage.folder}/{self.usage.last_name}", error)
            # The limit applies even where we cannot tell how much of it is taken.
            return self.last or MemoryLimit(limit, limit, source, path)
        return MemoryLimit(max(0, limit - used), limit, source, path)


def _inherited_limit(stat: bytes) -> int | None:
    name = b"hierarchical_memory_limit"
    return parse_limit(b"%d" % field(stat, name)) if name in stat else None


class MemoryMeter:
    """Reads free memory cheaply enough to poll, and follows limits that change. For one thread.

    It keeps up to three close-on-exec descriptors for each cgroup that has a limit.
    """

    def __init__(
        self, probe: Probe | None = None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._probe = probe or Probe()
        self._clock = clock
        # Other programs can use up a shared limit from every CPU of the host, whatever our quota.
        self._fill_rate = FILL_RATE * _HUGE_PAGE_ALLOWANCE * (os.cpu_count() or 1)
        self._host, self._nodes = _Host(self._probe), _Nodes(self._probe)
        self._hierarchy = Hierarchy(2, ())
        self._cgroups: list[_Cgroup] = []
        self._sources: list[_Source] = []
        self._refresh(clock())

    def __enter__(self) -> "MemoryMeter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for cgroup in self._cgroups:
            cgroup.usage.close()

    def read(self) -> MemoryLimit:
        """The source that leaves the least free now."""
        now = self._clock()
        if now >= self._refresh_at:
            self._refresh(now)
        sources = self._sources
        tightest, winner = None, 0
        for index, source in enumerate(sources):
            if tightest and source.last:
                # Skip a source that cannot have become the tightest since we last read it.
                least_now = source.last.free_bytes - (now - source.read_at) * self._fill_rate
                if least_now > tightest.free_bytes:
                    continue
            source.last = reading = source.measure()
            source.read_at = now
            if reading and (not tightest or reading.free_bytes < tightest.free_bytes):
                tightest, winner = reading, index
        assert tightest  # the host always answers
        # The tightest goes first next time, so that the others can be skipped.
        sources[0], sources[winner] = sources[winner], sources[0]
        return tightest

    def read_all(self) -> list[MemoryLimit]:
        cgroups = (cgroup for cgroup in self._cgroups if cgroup in self._sources)
        sources = [self._host, self._nodes, *cgroups]
        return [reading for source in sources if (reading := source.measure())]

    def read_host(self) -> MemoryLimit | None:
        return self._host.measure()

    def free_swap_bytes(self) -> int:
        """How far we could grow into swap once the free memory is gone. Too slow to poll."""
        free = swap.free_on_host(self._probe)
        if not free:
            return 0
        version, folders = self._hierarchy
        readings = {source: reading for source in self._sources if (reading := source.measure())}
        tightest = min(readings.values(), key=lambda limit: limit.free_bytes, default=None)
        cgroup_fills_first = tightest and tightest.source.startswith("cgroup")
        if cgroup_fills_first and swap.is_off_at_cgroup_limit(self._hierarchy, self._probe):
            return 0
        if version == 2:
            return min([free, *swap.free_in_v2(folders, self._probe)])
        for cgroup in self._cgroups:
            if tightest and (reading := readings.get(cgroup)):
                # v1 limits memory and swap together. The memory that is still free counts first.
                total = swap.v1_total_less_swapped(cgroup.usage.folder, self._probe)
                if total is not None:
                    used = reading.limit_bytes - reading.free_bytes
                    free = min(free, total - used - tightest.free_bytes)
        return max(0, free)

    def oom_kills(self) -> int | None:
        """How many processes the kernel has OOM-killed in our cgroup, or else on the host."""
        version, folders = self._hierarchy
        name = "memory.oom_control" if version == 1 else "memory.events"
        for path in (*(f"{folder}/{name}" for folder in folders), f"{self._probe.proc}/vmstat"):
            kills = self._probe.read(path, lambda content: field(content, b"oom_kill"))
            if kills is not None:
                return kills
        return None

    def _refresh(self, now: float) -> None:
        self._refresh_at = now + _REFRESH_SECONDS
        hierarchy = find_hierarchy("memory", self._probe)
        if hierarchy.folders and hierarchy != self._hierarchy:
            self.close()
            self._hierarchy = version, folders = hierarchy
            self._cgroups = [
                _Cgroup(folder, version, self._probe, topmost=folder == folders[-1])
                for folder in folders
                if folder == folders[0] or version == 2 or self._limits_descendants(folder)
            ]
        limited = (cgroup for cgroup in self._cgroups if cgroup.refresh())
        self._sources = [*limited, self._nodes, self._host]

    def _limits_descendants(self, folder: str) -> bool:
        # Before Linux 5.11, a v1 cgroup's limit could be set not to cover its descendants.
        return self._probe.read(f"{folder}/memory.use_hierarchy", int) != 0
