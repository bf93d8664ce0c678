"""The state of a run and its totals so far, in bounded space and constant time an event."""

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

Fields = Mapping[str, Any]

WAITING, RUNNING, PAUSED = "waiting", "running", "paused"
# What the build was held back by at one moment.
CPUS, MEMORY, ORDER = "cpus", "memory", "order"

_FULL = 0.85  # of the CPUs: a few are always between two jobs
_MOST_HEAVIEST = 3
_MOST_RESTING = 1024


class LiveJob:
    def __init__(self, name: str, source: str, now: float, announced: bool) -> None:
        self.name = name
        self.source = source
        self.announced = announced  # otherwise only its phases tell of it, as for a make's job
        self.state = WAITING if announced else RUNNING
        self.since = now
        self.ninja = ""
        self.phases = 0
        self.computing = 0
        self.spent = 0.0  # seconds and byte-seconds of its phases that have ended
        self.area = 0.0
        self.delegates = False  # it runs a build of its own, whose jobs do the work


class LivePhase:
    def __init__(self, fields: Fields, job: LiveJob | None, now: float) -> None:
        self.tool: str = fields["tool"]
        self.source: str = fields["source"]
        self.architecture: str = fields["architecture"]
        self.forecast_bytes: float | None = fields["forecast_bytes"]
        self.forecast_seconds: float | None = fields["forecast_seconds"]
        self.job = job
        self.state = WAITING
        self.since = now
        self.size = 0.0
        self.ran = 0.0  # in this try, until `since`
        self.restarts = 0
        self.area = 0.0  # byte-seconds, until the last reading

    def age(self, now: float) -> float:
        return self.ran + (now - self.since if self.state == RUNNING else 0.0)


class Tally:
    def __init__(self, on_done: Callable[[LiveJob], None] = lambda _job: None) -> None:
        self._tell_done = on_done
        self.now = 0.0
        self.header: Fields = {}
        self.finish: Fields | None = None
        self.cpus = 1
        self.held = self.budget = self.limit = self.peak = 0.0
        self.limit_source = ""
        self.short = False
        self.jobs: dict[str, LiveJob] = {}
        self.phases: dict[str, LivePhase] = {}
        self.done = self.restarts = self.pauses = 0
        self.any_work = False
        self.redone_seconds = 0.0
        self.busy_seconds = 0.0  # summed over the slots
        self.held_back = {CPUS: 0.0, MEMORY: 0.0, ORDER: 0.0}
        self.heaviest: dict[str, float] = {}
        self._busy = self._paused = 0
        self._read_at = 0.0
        # A job that is known by its phases alone looks done between two of them.
        self._resting: OrderedDict[str, LiveJob] = OrderedDict()

    def add(self, now: float, event: str, fields: Fields) -> None:
        if now > self.now:
            self.held_back[self.constraint] += now - self.now
            self.busy_seconds += (now - self.now) * self.busy
            self.now = now
        if handler := getattr(self, f"_on_{event}", None):
            handler(fields)

    @property
    def busy(self) -> int:
        return min(self._busy, self.cpus)

    @property
    def constraint(self) -> str:
        if self._busy < self.cpus and (self.short or self._paused):
            return MEMORY
        return CPUS if self._busy >= self.cpus * _FULL else ORDER

    @property
    def running(self) -> int:
        return sum(map(_is_working, self.jobs.values()))

    @property
    def waiting(self) -> int:
        return sum(not (job.delegates or _is_working(job)) for job in self.jobs.values())

    def _on_run(self, fields: Fields) -> None:
        self.header = fields
        self.cpus = fields["cpus"]
        self.limit = self.budget = fields["memory_bytes"]

    def _on_finish(self, fields: Fields) -> None:
        self.finish = fields

    def _on_memory(self, fields: Fields) -> None:
        self.held, self.budget, self.limit = fields["held"], fields["budget"], fields["limit"]
        self.limit_source, self.cpus, self.short = fields["source"], fields["cpus"], fields["short"]
        self.peak = max(self.peak, self.held)
        for name, size in fields["phases"].items():
            if phase := self.phases.get(name):
                if phase.state == RUNNING:
                    elapsed = self.now - max(self._read_at, phase.since)
                    phase.area += elapsed * (phase.size + size) / 2
                phase.size = size
        self._read_at = self.now

    def _on_ninja(self, fields: Fields) -> None:
        if job := self.jobs.get(fields.get("job", "")):
            self._busy -= _is_busy_itself(job)
            job.delegates = True

    _on_client = _on_ninja

    def _on_job(self, fields: Fields) -> None:
        self.any_work = True
        job = LiveJob(fields["source"] or fields["program"], fields["source"], self.now, True)
        job.ninja = fields["ninja"]
        self.jobs[fields["id"]] = job

    def _on_phase(self, fields: Fields) -> None:
        source, above = fields["source"], self.phases.get(fields["job"])
        job = above.job if above else self.jobs.get(fields["job"])
        if job is None and source:
            key = f"{fields['job']} {source}"
            if key in self._resting:
                self.jobs[key] = self._resting.pop(key)
                self.done -= 1
            job = self.jobs.setdefault(key, LiveJob(key, source, self.now, False))
        if job:
            self.any_work = True
            self._busy -= _is_busy_itself(job)
            job.phases += 1
        self.phases[fields["id"]] = LivePhase(fields, job, self.now)

    def _on_start(self, fields: Fields) -> None:
        if phase := self.phases.get(fields["id"]):
            self._move(phase, RUNNING)
        elif (job := self.jobs.get(fields["id"])) and job.state == WAITING:
            job.state, job.since = RUNNING, self.now
            self._busy += _is_busy_itself(job)

    _on_resume = _on_start

    def _on_pause(self, fields: Fields) -> None:
        if phase := self.phases.get(fields["id"]):
            self.pauses += 1
            self._move(phase, PAUSED)

    def _on_retry(self, fields: Fields) -> None:
        if phase := self.phases.get(fields["id"]):
            self._move(phase, WAITING)
            self.restarts += 1
            self.redone_seconds += phase.ran
            phase.restarts += 1
            phase.ran = phase.size = phase.area = 0.0

    def _on_too_large(self, fields: Fields) -> None:
        if phase := self.phases.get(fields["id"]):
            self._weigh(phase.source, fields["bytes"])

    def _on_end(self, fields: Fields) -> None:
        if phase := self.phases.pop(fields["id"], None):
            self._move(phase, WAITING)
            curve = fields.get("curve", ())
            self._weigh(phase.source, max((size for _, size in curve), default=0))
            if job := phase.job:
                job.spent += phase.ran
                job.area += area_under(curve)
                job.phases -= 1
                self._busy += _is_busy_itself(job)
                if not (job.announced or job.phases):
                    self._rest(job)
        elif (job := self.jobs.pop(fields["id"], None)) and job.state == RUNNING:
            self._busy -= _is_busy_itself(job)
            job.state = WAITING  # a phase may outlive it
            self.done += 1
            self._tell_done(job)

    def _rest(self, job: LiveJob) -> None:
        self.jobs.pop(job.name, None)
        self.done += 1
        self._tell_done(job)
        self._resting[job.name] = job
        if len(self._resting) > _MOST_RESTING:
            self._resting.popitem(last=False)

    def _move(self, phase: LivePhase, state: str) -> None:
        change = (state == RUNNING) - (phase.state == RUNNING)
        self._busy += change
        self._paused += (state == PAUSED) - (phase.state == PAUSED)
        if phase.job:
            phase.job.computing += change
        phase.ran, phase.state, phase.since = phase.age(self.now), state, self.now

    def _weigh(self, source: str, size: float) -> None:
        self.peak = max(self.peak, size)
        if source and size > self.heaviest.get(source, 0):
            self.heaviest[source] = size
            ranked = sorted(self.heaviest.items(), key=lambda entry: -entry[1])
            self.heaviest = dict(ranked[:_MOST_HEAVIEST])


def area_under(points: Sequence[Sequence[float]]) -> float:
    """The byte-seconds of a curve."""
    return sum((right[0] - left[0]) * (left[1] + right[1]) / 2 for left, right in pairwise(points))


def _is_busy_itself(job: LiveJob) -> bool:
    return job.announced and job.state == RUNNING and not (job.phases or job.delegates)


def _is_working(job: LiveJob) -> bool:
    return bool(job.computing) or _is_busy_itself(job)
