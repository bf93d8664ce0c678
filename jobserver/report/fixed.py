"""The same work with a fixed MAX_JOBS and no wrapper, for comparison."""

import bisect
import functools
import heapq
from collections.abc import Iterator, Sequence
from itertools import pairwise

from jobserver.report.work import Work

# A higher count may happen to stagger the peaks better, so try some past the first that fails.
_TRIED_BEYOND = 3


class FixedCount:
    """Plans a build that runs N jobs at once, in the order given, each on one CPU."""

    def __init__(self, works: Sequence[Work]) -> None:
        self._works = works
        self._durations = [work.seconds() for work in works]
        self._peaks = sorted((max(s.curve.peak for s in w.steps()) for w in works), reverse=True)
        self._peak = functools.cache(self._find_peak)

    def best(self, cpus: int, memory: float) -> int | None:
        """The largest count that stays inside `memory`."""

        def overflows(jobs: int) -> bool:
            return sum(self._peaks[:jobs]) > memory and self._peak(jobs) > memory

        if not overflows(cpus):
            return cpus
        fitting = bisect.bisect_left(range(1, cpus), True, key=overflows)
        beyond = range(min(cpus, fitting + 1 + _TRIED_BEYOND), fitting, -1)
        return next((jobs for jobs in beyond if not overflows(jobs)), fitting or None)

    def seconds(self, jobs: int) -> float:
        return max(map(sum, zip(self._starts(jobs), self._durations, strict=True)), default=0.0)

    def _starts(self, jobs: int) -> Iterator[float]:
        ends: list[float] = []
        now, finished = 0.0, 0
        for work, duration in zip(self._works, self._durations, strict=True):
            while ends and (len(ends) >= jobs or finished < work.after):
                now = heapq.heappop(ends)
                finished += 1
            heapq.heappush(ends, now + duration)
            yield now

    @functools.cached_property
    def _changes(self) -> list[list[tuple[float, float, float]]]:
        """For each job: seconds from its start, a jump in bytes, and a change of slope."""
        found = []
        for work in self._works:
            changes, clock = [], 0.0
            for curve in (step.curve for step in work.steps()):
                level = slope = 0.0
                for (start, low), (end, high) in pairwise(
                    zip(curve.times, curve.sizes, strict=True)
                ):
                    if end - start > 1e-6:
                        rise = (high - low) / (end - start)
                        changes.append((clock + start, low - level, rise - slope))
                        level, slope = high, rise
                clock += curve.seconds
                changes.append((clock - 1e-7, -level, -slope))  # before the next one starts
            found.append(changes)
        return found

    def _find_peak(self, jobs: int) -> float:
        """The most memory that the build uses at any moment, with that many jobs at once."""
        placed = zip(self._starts(jobs), self._changes, strict=True)
        used = peak = slope = before = 0.0
        for time, jump, turn in sorted(
            [(start + at, jump, turn) for start, own in placed for at, jump, turn in own]
        ):
            used += slope * (time - before)
            if used > peak:
                peak = used
            used, slope, before = used + jump, slope + turn, time
        return peak
