"""Measures what phases use: memory, CPUs, and files on tmpfs."""

from collections.abc import Callable, Sequence

from jobserver.scheduler import Phase, Scheduler
from jobserver.system import processes, tmpfs
from jobserver.system.limits import MemoryMeter
from jobserver.system.resident import resident_by_process

_THREADS_SECONDS = 0.25  # a shorter burst of threads is over before a slot could be freed for it
_TEMPORARIES_SECONDS = 0.1
_OOM_SECONDS = 10.0


class Gauge:
    """Reads the processes of one try of a phase, and tells the scheduler."""

    def __init__(self, scheduler: Scheduler, phase: Phase, one_thread: bool = False) -> None:
        self.mapped = 0
        self.sizes: dict[int, int] = {}  # by pid, at the last reading
        self.parent = 0  # a process outside the phase, whose pages it may share
        self.total = processes.CpuTime()
        self._scheduler = scheduler
        self._phase = phase
        self._one_thread = one_thread
        self._last = processes.CpuTime()
        self._threads = 1.0  # how many want a CPU, on average
        self._window = (0.0, 0.0)  # when it began, and the CPU time wanted until then

    def read(self, pids: Sequence[int], now: float, files: int = 0) -> bool:
        """`files` is the bytes that it has written to tmpfs. False if every process is gone."""
        found = resident_by_process([self.parent, *pids] if self.parent else pids)
        found.pop(self.parent, None)
        if not found:
            return False
        self.sizes = {pid: memory.own for pid, memory in found.items()}
        self.mapped = max(memory.mapped for memory in found.values())
        # A thread that ends takes its figures with it.
        used, last = processes.cpu_time(pids, self._one_thread), self._last
        ran, starved = max(0.0, used.ran - last.ran), max(0.0, used.starved - last.starved)
        starved /= max(1.0, self._threads) if last.ran else 1.0
        self._last = used
        self.total = processes.CpuTime(self.total.ran + ran, self.total.starved + starved)
        self._scheduler.observe(self._phase, sum(self.sizes.values()) + files, now, starved)
        return True

    def count_threads(self, now: float, charged: bool) -> None:
        began, before = self._window
        if now - began >= _THREADS_SECONDS or not began:
            self._window = (now, sum(self._last))
            if began and sum(self._last) >= before:
                self._threads = (sum(self._last) - before) / (now - began)
                if charged:
                    self._scheduler.observe_threads(self._phase, self._threads)


class Temporaries:
    """The files on tmpfs that finished phases have left for the next phase of their job."""

    def __init__(self, is_live: Callable[[str], bool]) -> None:
        self.by_slot: dict[str, set[str]] = {}
        self._is_live = is_live
        self._bytes = 0
        self._due = 0.0

    def add(self, slot_name: str, paths: Sequence[str]) -> None:
        if paths and slot_name:
            self.by_slot.setdefault(slot_name, set()).update(paths)
            self._due = 0.0

    def bytes_held(self, now: float) -> int:
        if now >= self._due:
            self._due = now + _TEMPORARIES_SECONDS
            self.by_slot = {name: s for name, s in self.by_slot.items() if self._is_live(name)}
            self._bytes = sum(map(tmpfs.bytes_in, self.by_slot.values()))
        return self._bytes


class OomKills:
    """Tells the kernel's kills from anyone else's SIGKILL, by the kernel's count of them."""

    def __init__(self, meter: MemoryMeter, at_start: int | None) -> None:
        self._meter = meter
        self._at_start = at_start
        self._explained = self._seen = self._at_start or 0
        self._due = _OOM_SECONDS

    def claim_one(self) -> bool:
        has_risen = (self._meter.oom_kills() or 0) > self._explained
        self._explained += has_risen
        return has_risen

    def forget_old(self, now: float) -> None:
        """A kill that no phase has claimed by now hit some other process."""
        if now >= self._due:
            self._due = now + _OOM_SECONDS
            self._explained = max(self._explained, self._seen)
            self._seen = self._meter.oom_kills() or 0

    def since_start(self) -> int | None:
        kills = self._meter.oom_kills()
        return None if kills is None or self._at_start is None else kills - self._at_start
