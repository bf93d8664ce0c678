"""Reads the machine's memory and each phase's, and hands the readings to the scheduler."""

import math
import time

from jobserver.scheduler import Kind, MemoryReading, Room, Scheduler, tuning
from jobserver.scheduler.budget import room_for
from jobserver.system.limits import FILL_RATE, MemoryMeter
from jobserver.system.limits.chosen import ChosenMemory
from jobserver.units import format_duration
from jobserver.wrapper.capacity import Capacity
from jobserver.wrapper.guards import Guards
from jobserver.wrapper.log import Log
from jobserver.wrapper.tree import Tree
from jobserver.wrapper.ungated import Ungated
from jobserver.wrapper.usage import Temporaries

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
    def __init__(
        self,
        scheduler: Scheduler,
        tree: Tree,
        log: Log,
        capacity: Capacity,
        meter: MemoryMeter,
        chosen: ChosenMemory,
        ungated: Ungated,
        temporaries: Temporaries,
        guards: Guards,
        gated: bool,
    ) -> None:
        self.room = Room(0.0)
        self.due = 0.0  # the time of the next reading
        self._scheduler, self._tree, self._log, self._capacity = scheduler, tree, log, capacity
        self._meter, self._chosen = meter, chosen
        self._ungated, self._temporaries, self._guards = ungated, temporaries, guards
        self._scan_share = _SCAN_SHARE if gated else _SCAN_SHARE_WITHOUT_GATE
        self._scan_due = _SOONEST_SCAN if gated and chosen.cap_bytes is None else 0.0
        self._scan_allowed = 0.0
        self._rest_of_tree = 0  # bytes of the build's processes that are no phases
        self._unexplained_at_scan: float | None = None
        self._unexplained_changed = False
        self._swap, self._is_short = 0, False
        self._record_due = self._swap_due = 0.0
        self._overdue: set[str] = set()

    def read(self) -> None:
        found, held = self._meter.read(), self._measure()
        limit = min(found.limit_bytes, self._chosen.cap_bytes or math.inf)
        if self._wants_scan(found.limit_bytes - found.free_bytes - held, limit):
            self._scan(limit)
            found, held = self._meter.read(), self._measure()
            self._unexplained_at_scan = found.limit_bytes - found.free_bytes - held
        free: float = found.free_bytes
        limit, source = found.limit_bytes, found.source
        outside = found.limit_bytes - found.free_bytes - held - self._rest_of_tree
        self._ungated.note_sizes(outside)
        if free < limit * tuning.NOTABLE and self._log.now >= self._swap_due:
            self._swap, self._swap_due = (
                self._meter.free_swap_bytes(),
                self._log.now + _SWAP_SECONDS,
            )
        swap = self._swap
        if swap:  # a page on its way there has left its process, but is still in memory
            outside -= sum(max(0, p.trace.peak - p.size) for p in self._scheduler.started)
        if (cap := self._chosen.cap_bytes) and cap - held - self._rest_of_tree < free:
            free, limit, source = cap - held - self._rest_of_tree, cap, self._chosen.source
            outside = swap = 0
        watched = self._tree.watched
        code = sum(
            {phase.tool: watched[phase].mapped for phase in self._scheduler.started}.values()
        )
        temporaries = self._temporaries.bytes_held(self._log.now)
        fill_rate = FILL_RATE * min(self._capacity.real_cpus, self._capacity.cap)
        ceiling = self._guards.ceiling(found, held, self._log.now)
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
        self.due = min(self._log.now + interval, self._scan_due, math.inf if has_read else self.due)

    def _measure(self) -> float:
        for watched in [self._tree.watched[phase] for phase in self._scheduler.started]:
            try:
                watched.measure()
            except Exception as error:
                self._log.own_fault(error)
                watched.abandon()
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
        return self._log.now >= (self._scan_allowed if is_sure else self._scan_due)

    def _scan(self, limit: float) -> None:
        began = time.process_time()
        step_bytes = min(_LARGE_STEP, limit * tuning.NOTABLE / self._capacity.cap)
        self._rest_of_tree = self._ungated.scan(step_bytes)
        cost = time.process_time() - began
        self._scan_due = self._log.now + max(cost / self._scan_share, _SOONEST_SCAN)
        self._scan_allowed = self._log.now + min(cost * 4, _SOONEST_SCAN)

    def _name_overdue(self) -> None:
        for phase in self._scheduler.started:
            usual = phase.remembered.seconds if phase.remembered else math.inf
            is_overdue = phase.age > usual * _OVERDUE_FACTOR + _OVERDUE_SECONDS
            if is_overdue and phase.kind is Kind.COMPILE and len(self._overdue) < _MOST_OVERDUE:
                self._overdue.add(phase.source)
                self._log.warn(
                    f"{phase.source} ({phase.tool}) is still running after "
                    f"{format_duration(phase.age)}, and took {format_duration(usual)} before. "
                    "It may hang; we let it run.",
                    topic=f"overdue {phase.source}",
                )

    def _record(self, held: float, source: str) -> None:
        log, watched = self._log, self._tree.watched
        whole = held + self._rest_of_tree
        if log.now < self._record_due and not (log.journal and log.journal.is_new_peak(whole)):
            return
        self._name_overdue()
        # Often at first, for short builds; a five-hour one gets a reading every five seconds.
        self._record_due = log.now + min(5.0, max(_RECORD_SECONDS, log.now / 200))
        log.record(
            "memory",
            held=round(held),
            rest=self._rest_of_tree,
            budget=round(self.room.budget),
            limit=self.room.limit,
            source=source,
            cpus=self._capacity.cap,
            short=self._is_short,
            phases={watched[phase].id: round(phase.size) for phase in self._scheduler.started},
        )
