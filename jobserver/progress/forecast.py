"""The time that a build has left, from a plan of the jobs that it has yet to finish."""

import itertools
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jobserver.costs.records import Cost
from jobserver.journal.activities import WAITING, RecordedJob
from jobserver.journal.events import Event
from jobserver.journal.tally import Tally
from jobserver.progress.backlog import Backlog
from jobserver.report.bundles import bundled_costs
from jobserver.report.planner import Planner
from jobserver.report.work import work_costing

_PLAN_LIFE = 300  # a plan is kept, and counted down, for this many times its own CPU time
_MOSTLY_KNOWN = 0.9  # the share of files to come, and of their time, that must have been measured
_SETTLE_SECONDS = 1.0  # a make's job has ended once it has had no phase for this long
_OUTLIER = 4  # a file that took this many times its history has changed, not the machine
# Once this share of the backlog's time has run, the pace seen so far counts as much as the history.
_TRUST = 0.02


class Estimate(NamedTuple):
    """The size of the build and its time left. Each is None while it is not known."""

    total: int | None = None  # jobs
    seconds_left: float | None = None
    is_guess: bool = False  # many files to come have no history, so it may be far off
    is_floor: bool = False  # more jobs may follow those that it counts


class Forecast(Tally):
    """A tally that also crosses each finished job off the backlog."""

    def __init__(self) -> None:
        super().__init__()
        self.backlog: Backlog | None = None
        self.unlisted = 0  # jobs that the backlog did not list
        self.taken = 0  # jobs that have ended since the last survey
        self._settling: dict[RecordedJob, None] = {}  # jobs that have just ended, oldest first
        self._since_survey: list[RecordedJob] | None = None
        self._done_before = self._done_at_survey = 0
        self._expected = self._spent = self._prior = 0.0
        self._planned_end = self._plan_expires = 0.0  # in the build's time

    @property
    def pace(self) -> float:
        """Time taken over time expected. This machine may be slower, or a cache may answer."""
        return (self._spent + self._prior) / (self._expected + self._prior)

    def add(self, now: float, event: Event) -> None:
        super().add(now, event)
        while self._settling:
            job = next(iter(self._settling))
            if not (job.announced or job.live_phases) and self.now - job.since < _SETTLE_SECONDS:
                return
            del self._settling[job]
            if job.counts_as_done:
                self._take(job)
                if self._since_survey is not None:
                    self._since_survey.append(job)

    def note_done(self, job: RecordedJob) -> None:
        self._settling.pop(job, None)
        self._settling[job] = None

    def begin_survey(self) -> None:
        """Jobs that end from now on must be crossed off the backlog that the survey brings."""
        self._since_survey, self._done_at_survey = [], self.done
        self._settling.clear()

    def end_survey(self, backlog: Backlog | None) -> None:
        meanwhile, self._since_survey = self._since_survey or [], None
        if backlog:
            self.backlog, self._done_before = backlog, self._done_at_survey
            self.unlisted = self.taken = 0
            self._expected = self._spent = self._plan_expires = 0.0
            self._prior = backlog.seconds * _TRUST
            for job in meanwhile:
                self._take(job)

    def _take(self, job: RecordedJob) -> None:
        backlog = self.backlog
        cost = backlog.take(job.compiled) if backlog else None
        self.taken += 1
        self.unlisted += cost is None
        if backlog and cost and job.compiled:
            spent = job.phase_seconds or job.ran
            self._expected += cost.seconds
            self._spent += spent if _is_guess(backlog) else min(spent, cost.seconds * _OUTLIER)

    def estimate(self) -> Estimate:
        backlog = self.backlog
        if backlog is None or not backlog.overview.complete:
            return Estimate()
        listed = self._done_before + backlog.size + self.unlisted
        total = max(listed, self.done + len(self.jobs))
        is_floor = backlog.overview.is_partial
        if is_floor and (total <= self.done + len(self.jobs) or backlog.seconds <= 0):
            return Estimate()
        if backlog.seconds <= 0:
            return Estimate(total)
        if self.now >= self._plan_expires:
            before = time.process_time()
            self._planned_end = self.now + self._plan(backlog)
            self._plan_expires = self.now + (time.process_time() - before) * _PLAN_LIFE
        seconds = max(0.0, self._planned_end - self.now) + backlog.overview.serial_seconds
        return Estimate(total, seconds, _is_guess(backlog), is_floor)

    def to_plan(self, backlog: Backlog, costs: Iterable[Cost]) -> list[Cost]:
        """These jobs with their scripts, at the pace so far, and few enough to plan quickly."""
        script, pace = backlog.overview.script_seconds, self.pace
        costs = (Cost(c.seconds + script, c.span + script, *c[2:]) for c in costs)
        whole = backlog.seconds + script * backlog.size
        return [cost.stretched(pace) for cost in bundled_costs(costs, whole, self.cpus)]

    def _plan(self, backlog: Backlog) -> float:
        """The seconds until the last job ends."""
        running = (job for job in self.jobs.values() if job.state != WAITING)
        begun = list(dict.fromkeys([*self._settling, *running]))
        waiting = backlog.remaining(job.source for job in begun)
        costs = self.to_plan(backlog, itertools.chain(self._rest_of(begun, backlog), waiting))
        budget = max([self.budget, *(cost.peak_bytes * 1.001 for cost in costs)])
        planned = Planner(list(map(work_costing, costs))).seconds(self.cpus, budget)
        # The plan knows no dependencies. An earlier run tells how many CPUs they let it use.
        return max(planned, sum(cost.seconds for cost in costs) / backlog.overview.width)

    def _rest_of(self, begun: list[RecordedJob], backlog: Backlog) -> Iterator[Cost]:
        """What each of these jobs has left to do."""
        spent = {job: job.phase_seconds for job in begun}
        for job in begun:
            if job.announced and not (job.phase_seconds or job.live_phases):
                spent[job] = job.age(self.now)
        for phase in self.phases.values():
            if phase.job and phase.job in spent:
                spent[phase.job] += phase.age(self.now)
        for job in begun:
            if (cost := backlog.cost(job.source)) and spent[job] < cost.seconds * self.pace:
                yield cost.stretched(1 - spent[job] / (cost.seconds * self.pace))


def _is_guess(backlog: Backlog) -> bool:
    return backlog.overview.known_share < _MOSTLY_KNOWN
