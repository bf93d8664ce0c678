"""Which of a build tool's jobs may start, given the order that the tool has for them.

A build may work only because of that order: a generator comes first, and nothing says that a later
compile needs it. So only compiles change places, and never across a step.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

from jobserver.scheduler.model import Job, Role


class _Front(NamedTuple):
    """How far one tool's jobs have got."""

    next_rank: float  # of the first that has not begun
    stretch: float  # the first with a job that a step may be waiting for
    put_off_rank: float  # of the first that runs later than it would have without us


class Turns:
    def __init__(self) -> None:
        self.step_under_way = False  # anywhere in the build; a sub-build that compiles is none
        self.has_reordered = False
        self._lines: dict[str, set[Job]] = {}  # the unfinished jobs, by their tool
        self._furthest: dict[str, int] = {}  # the last rank that we moved ahead
        self._put_off: set[Job] = set()
        self._fronts: dict[str, _Front] = {}

    def join(self, job: Job) -> None:
        """Also when its place has changed."""
        if job.spawner:
            self._lines.setdefault(job.spawner, set()).add(job)
            self._fronts.pop(job.spawner, None)

    def leave(self, job: Job) -> None:
        self._fronts.pop(job.spawner, None)
        self._put_off.discard(job)
        if job.spawner:
            self._lines[job.spawner].remove(job)
            if not self._lines[job.spawner]:
                del self._lines[job.spawner]
                self._furthest.pop(job.spawner, None)

    def allows(self, job: Job) -> bool:
        if not job.spawner:
            return True
        front, place = self._front(job.spawner), job.place
        is_next = place.rank <= front.next_rank
        if place.role is Role.COMPILE:
            return is_next or (place.stretch <= front.stretch and not self.step_under_way)
        return is_next and place.rank <= front.put_off_rank

    def note_start(self, job: Job) -> None:
        """Call it while the job still waits."""
        if not job.spawner:
            return
        place, furthest = job.place, self._furthest.get(job.spawner, -1)
        if place.rank > self._front(job.spawner).next_rank:
            self._furthest[job.spawner] = max(furthest, place.rank)
            self.has_reordered = True
        # Programs do not wait for each other, or a build's last links would run one at a time.
        if place.rank < furthest and place.role is not Role.PROGRAM:
            self._put_off.add(job)
        self.step_under_way |= place.role is Role.STEP
        del self._fronts[job.spawner]

    def _front(self, spawner: str) -> _Front:
        if spawner not in self._fronts:
            line = self._lines[spawner]
            waiting = [job for job in line if not job.has_begun]
            # A step that runs counts through `step_under_way`.
            others = (job for job in line if job.place.role is not Role.STEP or not job.has_begun)
            self._fronts[spawner] = _Front(
                _first_rank(waiting),
                min((job.place.stretch for job in others), default=math.inf),
                _first_rank(self._put_off & line),
            )
        return self._fronts[spawner]


def _first_rank(jobs: Collection[Job]) -> float:
    return min((job.place.rank for job in jobs), default=math.inf)
