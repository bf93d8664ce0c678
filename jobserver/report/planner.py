"""How long a list of jobs takes on a given machine.

The what-if and the time left both ask here. It plans as the scheduler does when it has a history:
a step starts when a CPU is free and its memory curve fits, and light jobs pass heavy ones that
wait. Running the scheduler itself would take seconds for each machine, so a test keeps the two in
agreement.
"""

import functools
import heapq
import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from operator import add

from jobserver.costs.curve import Curve
from jobserver.report.work import Step, Work

_SAMPLES_PER_STEP, _MOST_SAMPLES = 100, 24_000  # the second is for the whole build
_MOST_TRIES = 50  # a step that does not fit is put off by at least 1/50 of its length
_WAITING_PER_CPU = 2  # once so many steps wait for memory, no new job begins


class Planner:
    def __init__(self, works: Sequence[Work]) -> None:
        """The jobs start in this order, as far as memory allows."""
        self._works = works
        curves = [step.curve for work in works for step in work.steps()]
        self._peaks = sorted((curve.peak for curve in curves), reverse=True)
        samples = min(_SAMPLES_PER_STEP * len(curves), _MOST_SAMPLES) or 1
        self.tick = sum(curve.seconds for curve in curves) / samples or 1.0
        self.samples_of = functools.cache(self._sample)

    def seconds(self, cpus: int, budget: float) -> float:
        """No step's peak may exceed `budget`."""
        is_ample = sum(self._peaks[:cpus]) <= budget
        return _Plan(self._works, cpus, None if is_ample else _Memory(self, budget)).run()

    def _sample(self, curve: Curve) -> list[float]:
        ticks = range(round(curve.seconds / self.tick))
        return [curve.at((tick + 0.5) * self.tick) for tick in ticks]


class _Memory:
    """The bytes that are promised at each tick of the build."""

    def __init__(self, planner: Planner, budget: float) -> None:
        self._planner = planner
        self._budget = float(budget)
        self._promised: list[float] = []

    def reserve(self, curve: Curve, now: float) -> float:
        """Returns the first time at which it fits."""
        samples, promised = self._planner.samples_of(curve), self._promised
        first = start = round(now / self._planner.tick)
        while samples:
            end = start + len(samples)
            promised += [0.0] * (end + len(samples) - len(promised))
            totals = list(map(add, promised[start:end], samples))
            if max(totals) <= self._budget:
                promised[start:end] = totals
                break
            # Move on until the last clash is gone, which is far cheaper than trying each tick.
            clash = start + bytes(map(self._budget.__lt__, totals)).rindex(True)
            room = self._budget - promised[clash]
            start += 1 + len(samples) // _MOST_TRIES
            while start <= clash and samples[clash - start] > room:
                start += 1
        return now if start == first else start * self._planner.tick


class _OpenJob:
    """A job that has begun. Its stages run in turn, and the lanes of a stage side by side."""

    __slots__ = ("lanes_left", "stages")

    def __init__(self, work: Work) -> None:
        self.stages = iter(work.stages)
        self.lanes_left = 0


# A lane's next step, the steps after it, and its job.
_Turn = tuple[Step, Iterator[Step], _OpenJob]


class _Plan:
    """Plays one build through on one machine. With no `memory`, only the CPUs limit it."""

    def __init__(self, works: Sequence[Work], cpus: int, memory: _Memory | None) -> None:
        self._cpus = self._free = cpus
        self._memory = memory
        self._now = 0.0
        self._finished = self._open = self._waiting = 0
        self._blocked = deque(works)  # by what they depend on
        self._ready: deque[Work] = deque()
        self._next: deque[_Turn] = deque()  # of jobs that have begun
        self._admitted: deque[_Turn] = deque()  # their memory is free, and they want a CPU
        self._timers: list[tuple[float, int, bool, _Turn]] = []  # True for the end of a step
        self._serials = itertools.count()

    def run(self) -> float:
        while True:
            self._fill_cpus()
            if not self._timers:
                return self._now
            self._now, _, has_ended, turn = heapq.heappop(self._timers)
            if has_ended:
                self._free += 1
                self._continue(*turn[1:])
            else:
                self._waiting -= 1
                self._admitted.append(turn)

    def _fill_cpus(self) -> None:
        blocked, ready = self._blocked, self._ready
        while blocked and (blocked[0].after <= self._finished or not (self._open or ready)):
            ready.append(blocked.popleft())
        while self._free:
            if self._admitted:
                self._start(self._admitted.popleft())
            elif self._next:
                self._admit(self._next.popleft())
            elif ready and self._waiting < _WAITING_PER_CPU * self._cpus:
                self._open += 1
                self._begin_stage(_OpenJob(ready.popleft()))
            else:
                return

    def _admit(self, turn: _Turn) -> None:
        fits_at = self._memory.reserve(turn[0].curve, self._now) if self._memory else self._now
        if fits_at > self._now:
            self._waiting += 1
            heapq.heappush(self._timers, (fits_at, next(self._serials), False, turn))
        else:
            self._start(turn)

    def _start(self, turn: _Turn) -> None:
        self._free -= 1
        end = self._now + turn[0].curve.seconds
        heapq.heappush(self._timers, (end, next(self._serials), True, turn))

    def _continue(self, lane: Iterator[Step], job: _OpenJob) -> None:
        if step := next(lane, None):
            self._next.append((step, lane, job))
            return
        job.lanes_left -= 1
        if not job.lanes_left:
            self._begin_stage(job)

    def _begin_stage(self, job: _OpenJob) -> None:
        if lanes := next(job.stages, None):
            job.lanes_left = len(lanes)
            for lane in lanes:
                self._continue(iter(lane), job)
        else:
            self._open -= 1
            self._finished += 1
