"""The time that a build has left: its backlog over the CPUs or the memory, or its longest job."""

from typing import NamedTuple

from jobserver.journal.tally import CPUS, MEMORY, ORDER, WAITING, Fields, LiveJob, Tally
from jobserver.progress.backlog import Backlog, Cost

# Of the CPUs and of the budget, what a build that is short of them manages to use.
_CPU_PACKING = 0.95
_MEMORY_PACKING = 0.85
_TAIL = 0.25  # of the longest job left: the last ones run on an emptying machine
_MOSTLY_KNOWN = 0.75
_REST_SECONDS = 1.0  # without a phase, after which a make's job is taken to have ended
_OUTLIER = 4  # a file that took this many times its history has changed, not the machine
_TRUST = 0.02  # of the backlog: the evidence that it takes to halve our trust in the history


class Estimate(NamedTuple):
    total: int | None = None  # jobs
    seconds_left: float | None = None
    cause: str = ""
    rough: bool = False  # most files to come have no history


class Forecast:
    def __init__(self) -> None:
        self.tally = Tally(self._note_done)
        self.backlog: Backlog | None = None
        self.surprises = 0  # jobs that the backlog did not list
        self.taken = 0
        self._ended: dict[LiveJob, float] = {}
        self._since_survey: list[LiveJob] | None = None
        self._done_before = self._done_at_survey = 0
        self._expected = self._spent = self._prior = 0.0

    def add(self, now: float, event: str, fields: Fields) -> None:
        self.tally.add(now, event, fields)
        self._settle()

    def begin_survey(self) -> None:
        """A survey of the journal until now is under way."""
        self._since_survey, self._done_at_survey = [], self.tally.done
        self._ended.clear()

    def end_survey(self, backlog: Backlog | None) -> None:
        meanwhile, self._since_survey = self._since_survey or [], None
        if backlog:
            self.backlog, self._done_before = backlog, self._done_at_survey
            self.surprises = self.taken = 0
            self._expected = self._spent = 0.0
            self._prior = backlog.seconds * _TRUST
            for job in meanwhile:
                self._take(job)

    def _note_done(self, job: LiveJob) -> None:
        self._ended.pop(job, None)
        self._ended[job] = self.tally.now
        if job.announced and not (job.spent or job.delegates):
            job.spent = self.tally.now - job.since

    def _settle(self) -> None:
        while self._ended:
            job, when = next(iter(self._ended.items()))
            if not job.announced and self.tally.now - when < _REST_SECONDS:
                return
            del self._ended[job]
            if job.announced or not job.phases:
                self._take(job)
                if self._since_survey is not None:
                    self._since_survey.append(job)

    def _take(self, job: LiveJob) -> None:
        cost = self.backlog.take(job.source) if self.backlog else None
        self.taken += 1
        self.surprises += cost is None
        if cost and job.source:
            self._expected += cost.seconds
            is_guess = self.backlog and self.backlog.known_share < _MOSTLY_KNOWN
            self._spent += job.spent if is_guess else min(job.spent, cost.seconds * _OUTLIER)

    def estimate(self) -> Estimate:
        backlog, tally = self.backlog, self.tally
        if backlog is None or not backlog.complete:
            return Estimate()
        listed = self._done_before + backlog.size + self.surprises
        total = max(listed, tally.done + len(tally.jobs))
        if backlog.seconds <= 0:
            return Estimate(total)
        left = self._work_left(backlog)
        # This machine may be slower than the one in the history, or a cache may answer.
        pace = (self._spent + self._prior) / (self._expected + self._prior)
        bounds = {
            CPUS: left.seconds / (tally.cpus * _CPU_PACKING),
            MEMORY: left.area / max(tally.budget * _MEMORY_PACKING, tally.peak / 2, 1.0),
        }
        bounds = {cause: seconds + left.span * _TAIL for cause, seconds in bounds.items()}
        bounds[ORDER] = left.span
        cause = max(bounds, key=lambda name: bounds[name])
        seconds = bounds[cause] * pace + backlog.serial_seconds
        return Estimate(total, seconds, cause, backlog.known_share < _MOSTLY_KNOWN)

    def _work_left(self, backlog: Backlog) -> Cost:
        tally = self.tally
        begun = {*self._ended, *(job for job in tally.jobs.values() if job.state != WAITING)}
        spent = {job: job.spent for job in begun}
        areas = {job: job.area for job in begun}
        for job in begun:
            if job.announced and not (job.spent or job.phases):
                spent[job] = tally.now - job.since
        for phase in tally.phases.values():
            if phase.job in begun and phase.job:
                spent[phase.job] += phase.age(tally.now)
                areas[phase.job] += phase.area
        seconds, area = backlog.seconds, backlog.area
        span = backlog.longest_span(job.source for job in begun)
        for job in begun:
            if (cost := backlog.cost(job.source)) and cost.seconds:
                share = min(1.0, spent[job] / cost.seconds)
                seconds -= cost.seconds * share
                area -= min(cost.area, areas[job])
                span = max(span, cost.span * (1 - share))
        return Cost(max(0.0, seconds), max(0.0, area), span)
