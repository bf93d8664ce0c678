"""Reads the machine's memory and each phase's, and hands the readings to the scheduler."""

import math
import time

from jobserver.scheduler import Kind, MemoryReading, Room, tuning
from jobserver.scheduler.budget import room_for
from jobserver.system.limits import FILL_RATE
from jobserver.units import format_duration
from jobserver.wrapper.services import Services

_SCAN_SHARE = 0.003  # of one CPU
_SCAN_SHARE_WITHOUT_GATE = 0.05
_SOONEST_SCAN = 0.05
_LARGE_STEP = 100 << 20  # a step is watched from this size, however large the limit
_RECORD_SECONDS = 0.25
_SWAP_SECONDS = 0.5
# A compile is overdue after so many times its history, and so many seconds more.
_OVERDUE_FACTOR, _OVERDUE_SECONDS = 5, 30.0
_MOST_OVERDUE = 5  # on a far slower machine, every file would be


class Watcher:
    def __init__(self, services: Services) -> None:
        self.room = Room(0.0)
        self.due = 0.0  # the time of the next reading
        self._services, self._scheduler, self._clock = services, services.scheduler, services.clock
        self._capacity, self._handlers = services.capacity, services.tree.handlers
        self._meter, self._chosen = services.launch.meter, services.settings.memory
        gated = services.launch.gate
        self._scan_share = _SCAN_SHARE if gated else _SCAN_SHARE_WITHOUT_GATE
        self._scan_due = _SOONEST_SCAN if gated and self._chosen.cap_bytes is None else 0.0
        self._scan_allowed = 0.0
        self._rest_of_tree = 0  # bytes of the build's processes that are no phases
        self._unexplained_at_scan: float | None = None
        self._unexplained_changed = False
        self._swap, self._is_short = 0, False
        self._record_due = self._swap_due = 0.0
        self._overdue: set[str] = set()

    def read(self) -> None:
        services, now = self._services, self._clock.now
        found, held = self._meter.read(), self._measure()
        limit = min(found.limit_bytes, self._chosen.cap_bytes or math.inf)
        if self._wants_scan(found.limit_bytes - found.free_bytes - held, limit):
            self._scan(limit)
            found, held = self._meter.read(), self._measure()
            self._unexplained_at_scan = found.limit_bytes - found.free_bytes - held
        free: float = found.free_bytes
        limit, source = found.limit_bytes, found.source
        outside = found.limit_bytes - found.free_bytes - held - self._rest_of_tree
        services.daemons.note_outside_memory(outside, now)
        services.ungated.note_sizes()
        if free < limit * tuning.NOTABLE and now >= self._swap_due:
            self._swap, self._swap_due = self._meter.free_swap_bytes(), now + _SWAP_SECONDS
        swap = self._swap
        if swap:  # a page on its way there has left its process, but is still in memory
            outside -= sum(max(0, p.trace.peak - p.size) for p in self._scheduler.started)
        if (cap := self._chosen.cap_bytes) and cap - held - self._rest_of_tree < free:
            free, limit, source = cap - held - self._rest_of_tree, cap, self._chosen.source
            outside = swap = 0
        code = sum({p.tool: self._handlers[p].mapped for p in self._scheduler.started}.values())
        temporaries = services.temporaries.bytes_held(now)
        fill_rate = FILL_RATE * min(self._capacity.real_cpus, self._capacity.cap)
        ceiling = services.guards.ceiling(found, held, now)
        reading = MemoryReading(free, limit, fill_rate, code, outside, swap, temporaries, ceiling)
        self.room = room_for(reading, held)
        self._record(held, source)

    def plan_next_reading(self, jobs_running: int, is_short: bool, has_read: bool) -> None:
        """`is_short` of memory is for the journal."""
        self._is_short = is_short
        phases = len(self._scheduler.started)
        fill_rate = FILL_RATE * min(self._capacity.real_cpus, max(1, jobs_running, phases))
        interval = self._scheduler.next_reading(fill_rate, jobs_running > max(1, phases))
        if self._unexplained_changed:
            interval = min(interval, tuning.SHORTEST_INTERVAL)
        self.due = min(
            self._clock.now + interval, self._scan_due, math.inf if has_read else self.due
        )

    def _measure(self) -> float:
        for handler in [self._handlers[phase] for phase in self._scheduler.started]:
            with self._services.log.on_fault(handler.abandon):
                handler.measure()
        return sum(phase.size for phase in self._scheduler.started)

    def _wants_scan(self, unexplained: float, limit: float) -> bool:
        """Now and then, and whenever the memory that no phase explains has changed."""
        if self._unexplained_at_scan is None:
            self._unexplained_at_scan = unexplained
        change = abs(unexplained - self._unexplained_at_scan)
        # Not at the first sight: the memory of a phase that has just ended takes a moment to go.
        changed_before = self._unexplained_changed
        self._unexplained_changed = change > limit * tuning.NOTABLE / 2
        is_sure = changed_before and self._unexplained_changed
        return self._clock.now >= (self._scan_allowed if is_sure else self._scan_due)

    def _scan(self, limit: float) -> None:
        began = time.process_time()
        step_bytes = min(_LARGE_STEP, limit * tuning.NOTABLE / self._capacity.cap)
        self._rest_of_tree = self._services.ungated.scan(step_bytes)
        cost = time.process_time() - began
        self._scan_due = self._clock.now + max(cost / self._scan_share, _SOONEST_SCAN)
        self._scan_allowed = self._clock.now + min(cost * 4, _SOONEST_SCAN)

    def _name_overdue(self) -> None:
        for phase in self._scheduler.started:
            usual = phase.remembered.seconds if phase.remembered else math.inf
            is_overdue = phase.age > usual * _OVERDUE_FACTOR + _OVERDUE_SECONDS
            if is_overdue and phase.kind is Kind.COMPILE and len(self._overdue) < _MOST_OVERDUE:
                self._overdue.add(phase.source)
                self._services.log.warn(
                    f"{phase.source} ({phase.tool}) is still running after "
                    f"{format_duration(phase.age)}, and took {format_duration(usual)} before. "
                    "It may hang; we let it run.",
                    topic=f"overdue {phase.source}",
                )

    def _record(self, held: float, source: str) -> None:
        log, now = self._services.log, self._clock.now
        whole = held + self._rest_of_tree
        if now < self._record_due and not (log.journal and log.journal.is_new_peak(whole)):
            return
        self._name_overdue()
        # Often at first, for short builds; a five-hour one gets a reading every five seconds.
        self._record_due = now + min(5.0, max(_RECORD_SECONDS, now / 200))
        log.record(
            "memory",
            held=round(held),
            rest=self._rest_of_tree,
            budget=round(self.room.budget),
            limit=self.room.limit,
            source=source,
            cpus=self._capacity.cap,
            short=self._is_short,
            phases={self._handlers[p].id: round(p.size) for p in self._scheduler.started},
        )
