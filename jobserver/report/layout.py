"""Puts jobs in rows, and a job's phases in lanes, so that none overlap."""

import heapq
from collections.abc import Iterable

from jobserver.journal.activities import RecordedJob


def rows_of(jobs: list[RecordedJob]) -> list[int]:
    return _packed((job.began, job.since) for job in jobs)


def lanes_of(job: RecordedJob) -> list[int]:
    if len(job.phases) == 1:
        return [0]
    return _packed((phase.arrived, phase.since) for phase in job.phases)


def _packed(intervals: Iterable[tuple[float, float]]) -> list[int]:
    """For each interval, the lowest number that no overlapping interval has taken."""
    order = sorted((start, end, index) for index, (start, end) in enumerate(intervals))
    places = [0] * len(order)
    in_use: list[tuple[float, int]] = []
    free: list[int] = []
    for start, end, index in order:
        while in_use and in_use[0][0] <= start:
            heapq.heappush(free, heapq.heappop(in_use)[1])
        places[index] = heapq.heappop(free) if free else len(in_use)
        heapq.heappush(in_use, (end, places[index]))
    return places
