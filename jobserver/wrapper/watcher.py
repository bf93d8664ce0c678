"""Reads real memory, and turns it into the scheduler's budget."""

import contextlib
import signal
import time
from collections.abc import Iterator

from jobserver.scheduler import State
from jobserver.scheduler.pacing import SHORTEST_INTERVAL, next_reading
from jobserver.wrapper.build import Build
from jobserver.wrapper.sessions.phases import PhaseSession
from jobserver.wrapper.strays import Strays

_MIB = 1 << 20
_FILL_RATE = 1536 * _MIB  # a second, for each CPU that does nothing but touch new pages
_MARGIN_SECONDS = 0.016
_LEAST_MARGIN, _MOST_MARGIN = 0.02, 0.15  # of the limit
_MOST_CODE = 0.05
_LAST_INTERVAL = 0.001
_LAST_MARGIN = 4 * _MIB
_NOTABLE = 0.05  # a change in the rest of the memory, of the limit, that calls for a look
_SCAN_SHARE = 0.003  # of one CPU
_SCAN_SHARE_WITHOUT_GATE = 0.05
_RECORD_SECONDS = 0.25


class Watcher:
    def __init__(self, build: Build, strays: Strays, gated: bool, spared: set[int]) -> None:
        self._build = build
        self._strays = strays
        self._gated = gated
        self._spared = spared  # never paused
        self.budget = 0.0
        self.due = 0.0
        self.squeezed = False
        self._outsiders = False
        self.limit = 0
        self.limit_source = ""
        self._free = 0.0
        self._rest_of_tree = 0
        self._rest_at_scan: float | None = None
        self._rest_changed = False
        self._scan_cost = 0.02
        self._scan_due = 0.0
        self._scan_allowed = 0.0
        self._record_due = 0.0

    def read(self) -> None:
        build = self._build
        reading = build.meter.read()
        held = self._measure()
        if self._wants_scan(reading.limit_bytes - reading.free_bytes - held, reading.limit_bytes):
            with self._growth_held(reading.free_bytes):
                self._scan(min(reading.limit_bytes, build.settings.memory.cap_bytes or 1 << 62))
            reading, held = build.meter.read(), self._measure()
            self._rest_at_scan = rest = reading.limit_bytes - reading.free_bytes - held
            self._outsiders = rest - self._rest_of_tree > 2 * _NOTABLE * reading.limit_bytes
        self._free, self.limit, self.limit_source = reading[:3]
        cap = build.settings.memory.cap_bytes
        if cap is not None and cap - held - self._rest_of_tree < self._free:
            self._free = cap - held - self._rest_of_tree
            self.limit, self.limit_source = cap, build.settings.memory.source
            self._outsiders = False
        margin = self._margin()
        self.budget = max(0.0, held + self._free - margin)
        self.squeezed = self._outsiders and self._free < margin / 2
        if build.now >= self._record_due or build.journal.is_new_peak(held):
            self._record(held)

    def _measure(self) -> float:
        build = self._build
        for phase in list(build.scheduler.started):
            build.watched[phase].measure()
        return sum(phase.size for phase in build.scheduler.started)

    def _fill_rate(self) -> float:
        scheduler = self._build.scheduler
        busy = max(1, scheduler.slots.load, len(scheduler.started))
        return _FILL_RATE * min(self._build.real_cpus, busy)

    def _margin(self) -> float:
        build = self._build
        sudden = _FILL_RATE * min(self._build.real_cpus, build.cap) * _MARGIN_SECONDS
        # The compilers' own code counts as free cache, but they crawl once it is evicted.
        code: dict[str, int] = {}
        for phase in build.scheduler.started:
            code[phase.tool] = build.watched[phase].mapped
        margin = max(min(sudden, self.limit * _MOST_MARGIN), self.limit * _LEAST_MARGIN)
        return margin + min(sum(code.values()), self.limit * _MOST_CODE)

    def _wants_scan(self, rest: float, limit: int) -> bool:
        now = self._build.now
        if self._rest_at_scan is None:
            self._rest_at_scan = rest
            self._outsiders = rest > 4 * _NOTABLE * limit
            return self._build.settings.memory.cap_bytes is not None
        notable = _NOTABLE * min(limit, self.limit)
        # Not at the first sight: the memory of a phase that has just ended takes a moment to go.
        changed_before, self._rest_changed = (
            self._rest_changed,
            abs(rest - self._rest_at_scan) > notable,
        )
        if changed_before and self._rest_changed and now >= self._scan_allowed:
            return True
        return now >= self._scan_due and self._scans_regularly

    @property
    def _scans_regularly(self) -> bool:
        return not self._gated or self._build.settings.memory.cap_bytes is not None

    @contextlib.contextmanager
    def _growth_held(self, free: float) -> Iterator[None]:
        """We are blind while we scan, so phases that could reach the limit meanwhile wait."""
        build = self._build
        running = (phase for phase in build.scheduler.started if phase.state is State.RUNNING)
        growth = {phase: phase.trace.growth(self._scan_cost) for phase in running if phase.cpus}
        is_close = free - self._margin() < sum(growth.values()) * self._scan_cost * 3
        held = [build.watched[phase] for phase in growth if is_close]
        for watched in held:
            watched.signal(signal.SIGSTOP)
        yield
        for watched in held:
            watched.signal(signal.SIGCONT)

    def _scan(self, limit: int) -> None:
        began = time.process_time()
        self._rest_of_tree = self._strays.scan(self._spared, limit)
        cost = self._scan_cost = time.process_time() - began
        share = _SCAN_SHARE if self._gated else _SCAN_SHARE_WITHOUT_GATE
        self._scan_due = self._build.now + max(cost / share, 0.05)
        self._scan_allowed = self._build.now + cost * 4

    def plan_next_reading(self) -> None:
        build = self._build
        interval = min(next_reading(build.scheduler), self._free / self._fill_rate() / 2)
        interval = max(interval, SHORTEST_INTERVAL)
        if self._rest_changed:
            interval = min(interval, 2 * SHORTEST_INTERVAL)
        if build.scheduler.cornered and self._free < self._fill_rate() * 4 * SHORTEST_INTERVAL:
            interval = _LAST_INTERVAL
        self.due = build.now + interval
        if self._scans_regularly:
            self.due = min(self.due, self._scan_due)

    def end_hopeless_phase(self) -> None:
        """Kill a phase that has had the machine alone and is about to meet the kernel."""
        phase = self._build.scheduler.cornered
        if phase is None or phase.state is not State.RUNNING:
            return
        session = self._build.watched[phase]
        reach = phase.trace.growth(4 * SHORTEST_INTERVAL) * 4 * _LAST_INTERVAL
        hopeless = self._free < _LAST_MARGIN + reach and phase.size > self.limit * _NOTABLE
        if hopeless and isinstance(session, PhaseSession) and not self._may_swap():
            session.give_up()

    def _may_swap(self) -> bool:
        """Swap is no budget, but a compile that would have finished in it still should."""
        import psutil

        chosen = self.limit_source == self._build.settings.memory.source
        return not chosen and psutil.swap_memory().free > self.limit * _MOST_MARGIN

    def _record(self, held: float) -> None:
        build = self._build
        scheduler = build.scheduler
        # Often at first, for short builds; a five-hour one gets a reading every five seconds.
        self._record_due = build.now + min(5.0, max(_RECORD_SECONDS, build.now / 200))
        build.record(
            "memory",
            held=round(held),
            budget=round(self.budget),
            limit=self.limit,
            source=self.limit_source,
            cpus=build.cap,
            short=scheduler.short_of_memory,
            phases={build.watched[phase].id: round(phase.size) for phase in scheduler.started},
        )
