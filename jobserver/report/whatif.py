"""Predicts a recorded build on another machine."""

import bisect
import functools
import itertools
import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from jobserver.journal.activities import covered
from jobserver.journal.recording import Recording
from jobserver.report.bundles import bundled, bundles_for
from jobserver.report.fixed import FixedCount
from jobserver.report.need import need_of
from jobserver.report.planner import Planner
from jobserver.report.work import Work
from jobserver.report.workload import Ahead, workload_of
from jobserver.units import MAX_COUNT

# Of a machine's memory, what the margin and processes outside the build may take.
_LEAST_RESERVE, _USUAL_RESERVE = 0.02, 0.1
# Factors on CPUs and memory: the recorded machine, then those that one might rent instead.
_USUAL_FACTORS = ((1, 1), (1, 2), (2, 1), (2, 2), (0.5, 0.5))
_AMPLE = 4096  # times the memory
_TOLERABLE = 1.1  # times the time with ample memory
_PRECISION = 1.03  # the search for a tolerable memory ends within this factor


class Machine(NamedTuple):
    cpus: int
    memory_bytes: int

    def scaled(self, cpus: float, memory: float) -> "Machine":
        count = min(MAX_COUNT, max(1, int(self.cpus * cpus)))
        return Machine(count, int(self.memory_bytes * memory))


class Prediction(NamedTuple):
    """The time on one machine with jobserver, and with the best fixed MAX_JOBS."""

    cpus: int
    memory_bytes: int
    seconds: float | None  # None if a file does not fit, or was cut short and so may not
    too_large: str | None = None
    fixed_jobs: int | None = None
    fixed_seconds: float | None = None
    least_seconds: float | None = None  # in place of `seconds`, if a file was cut short


class WhatIf:
    """The work of one run, and the time that it would take on any machine."""

    def __init__(self, recording: Recording, ahead: Ahead | None = None, seconds_left: float = 0):
        """Of a build that is still running, `ahead` is the rest, which takes `seconds_left`."""
        self.recording = recording
        self.workload = workload = workload_of(recording, ahead)
        self.recorded_seconds = recording.now + seconds_left
        self.recorded = Machine(recording.cpus, max(1, round(recording.limit)))
        self.need = need_of(recording)
        readings = zip(recording.readings, recording.rests or itertools.repeat(0.0), strict=False)
        reserves = [reading.limit - reading.budget - rest for reading, rest in readings]
        self._reserve = statistics.median(reserves or [0])
        peaks = (step.curve.peak for work in workload.works for step in work.steps())
        self._heaviest = max(peaks, default=0.0)
        self._least = max(self.need.least_bytes, self._heaviest / (1 - _LEAST_RESERVE))
        # Machines that need as many bundles share one planner and one fixed count.
        self._planner = functools.cache(functools.partial(_planner_of, workload.works))
        as_written = _ordered(workload.works, lambda work: work.position)
        self._fixed_count = functools.cache(lambda count: FixedCount(bundled(as_written, count)))
        self._plan = functools.cache(self._plan_anew)

    @property
    def lost_seconds(self) -> float:
        """Of the recorded time, what other processes took."""
        workload = self.workload
        gaps = covered(workload.serial_gaps)
        return gaps * workload.gap_contention + (self.recorded_seconds - gaps) * workload.contention

    def usual_machines(self) -> list[Machine]:
        machines = (self.recorded.scaled(*factors) for factors in _USUAL_FACTORS)
        return list(dict.fromkeys(machines)) if self.workload.works else []

    def seconds(self, machine: Machine) -> float | None:
        """None if a file does not fit."""
        has_failed = self.need.ran_out and machine.memory_bytes <= self.recorded.memory_bytes
        if has_failed or machine.memory_bytes < self._least:
            return None
        return self._whole_build(self._plan(machine))

    def seconds_of(self, indices: Iterable[int], machine: Machine) -> float:
        """The time of only these jobs, without the serial gaps."""
        kept = sorted(indices)
        works = [self.workload.works[index] for index in kept]
        works = [work._replace(after=bisect.bisect_left(kept, work.after)) for work in works]
        planner = _planner_of(works, bundles_for(machine.cpus))
        return planner.seconds(machine.cpus, self._budget(machine)) * self._correction

    def smallest_memories(self) -> tuple[int, int]:
        """What builds it at all, and what costs at most a tenth in time, on the recorded CPUs."""
        cpus, low = self.recorded.cpus, _rounded_up(self._least)

        def seconds(memory: float) -> float:
            return self._whole_build(self._plan(Machine(cpus, round(memory))))

        tolerable = seconds(low * _AMPLE) * _TOLERABLE
        if seconds(low) <= tolerable:
            return low, low
        slow, fast = float(low), low * cpus / (1 - _USUAL_RESERVE) + max(0.0, self._reserve)
        while fast > slow * _PRECISION:
            middle = math.sqrt(slow * fast)
            slow, fast = (slow, middle) if seconds(middle) <= tolerable else (middle, fast)
        return low, _rounded_up(fast)

    def unfillable_cpu_seconds(self) -> float:
        """The CPU time that would go unused even with ample memory, outside the serial gaps."""
        workload, cpus = self.workload, self.recorded.cpus
        planned = self._plan(self.recorded.scaled(1, _AMPLE))
        work = sum(work.seconds() for work in workload.works)
        long_gaps = covered(workload.serial_gaps) * (1 - workload.gap_contention)
        short_gaps = workload.serial_seconds - workload.serial_ahead - long_gaps
        return (planned + short_gaps) * cpus - work

    def predict(self, machine: Machine) -> Prediction:
        if (seconds := self.seconds(machine)) is None:
            return Prediction(*machine, None, self.need.heaviest)
        if self.need.is_lower_bound:
            return Prediction(*machine, None, least_seconds=seconds)
        fixed = self._fixed_count(bundles_for(machine.cpus))
        # With no wrapper there is no margin to keep.
        room = self._budget(machine) + machine.memory_bytes * _LEAST_RESERVE / 2
        if (jobs := fixed.best(machine.cpus, room)) is None:
            return Prediction(*machine, seconds)
        return Prediction(*machine, seconds, None, jobs, self._whole_build(fixed.seconds(jobs)))

    def _whole_build(self, job_seconds: float) -> float:
        """The time of the whole build, from that of its local jobs."""
        workload = self.workload
        return workload.serial_seconds + max(
            job_seconds * self._correction, workload.remote_seconds
        )

    @functools.cached_property
    def _correction(self) -> float:
        """Scales every plan down, if the one for this machine is slower than the real run."""
        workload = self.workload
        measured = self.recorded_seconds - self.lost_seconds - workload.serial_seconds
        planned = self._plan(self.recorded)
        return measured / planned if 0 < measured < planned else 1.0

    def _plan_anew(self, machine: Machine) -> float:
        return self._planner(bundles_for(machine.cpus)).seconds(machine.cpus, self._budget(machine))

    def _budget(self, machine: Machine) -> float:
        """The memory for compilers. Outside processes give up theirs on a smaller machine."""
        memory = machine.memory_bytes
        reserve = max(
            memory * _LEAST_RESERVE,
            min(self._reserve, memory * _USUAL_RESERVE),
            self._reserve - max(0, self.recorded.memory_bytes - memory),
        )
        return max(memory - reserve - self.need.usual_rest, self._heaviest * 1.001, 1.0)


def _ordered(works: Sequence[Work], key: Callable[[Work], float]) -> list[Work]:
    """Only a ninja's jobs change places, and none with a job that it may depend on."""
    moved = iter(sorted((w for w in works if w.may_move), key=lambda w: (w.after, key(w))))
    return [next(moved) if work.may_move else work for work in works]


def _planner_of(works: Sequence[Work], bundles: int) -> Planner:
    return Planner(bundled(_ordered(works, lambda work: -work.span()), bundles))


def _rounded_up(size: float) -> int:
    """To the digits that are printed, so that the printed figure is enough too."""
    unit = 1 << 20 if size <= 1 << 30 else (1 << 30) / (10 if size < 100 << 30 else 1)
    return math.ceil(max(1, math.ceil(size / unit)) * unit)
