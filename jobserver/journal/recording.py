"""A whole run in memory: every job and phase, with what it did when."""

import contextlib
from collections.abc import Iterable
from typing import NamedTuple

from jobserver.errors import JobserverError
from jobserver.journal import MOST_BYTES
from jobserver.journal.reader import Reader, open_journal
from jobserver.journal.tally import ORDER, PAUSED, RUNNING, WAITING, Fields, Tally, area_under

LOST = "lost"  # a try that was killed, and made again


class Span(NamedTuple):
    state: str
    start: float
    end: float


class Reading(NamedTuple):
    time: float
    held: float
    budget: float
    limit: float
    busy: int
    constraint: str
    by_tool: dict[str, float]


def covered(intervals: Iterable[tuple[float, float]]) -> float:
    """The length of their union."""
    total = reached = 0.0
    for start, end in sorted(intervals):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


class Activity:
    def __init__(self, now: float) -> None:
        self.arrived = self.ended = now
        self.spans: list[Span] = []
        self.state: str | None = WAITING  # None once it has ended
        self.status: int | None = None

    def move(self, state: str | None, now: float) -> None:
        if self.state:
            self.spans.append(Span(self.state, self.ended, now))
        self.state, self.ended = state, now

    def seconds(self, state: str) -> float:
        return sum(span.end - span.start for span in self.spans if span.state == state)

    @property
    def started(self) -> float | None:
        return next((span.start for span in self.spans if span.state != WAITING), None)


class PhaseRecord(Activity):
    def __init__(self, now: float, fields: Fields) -> None:
        super().__init__(now)
        self.tool: str = fields["tool"]
        self.source: str = fields["source"]
        self.architecture: str = fields["architecture"]
        self.restartable: bool = fields["restartable"]
        self.forecast_bytes: float | None = fields["forecast_bytes"]
        self.remembered = bool(fields.get("remembered"))
        self.points: list[list[float]] = []
        self.peak = 0.0
        self.restarts = 0
        self.too_large = False
        self.has_children = False

    @property
    def area(self) -> float:
        return area_under(self.points)


class JobRecord(Activity):
    def __init__(self, now: float, source: str, program: str = "") -> None:
        super().__init__(now)
        self.source = source
        self.program = program
        self.announced = False
        self.ninja = ""
        self.position = 0.0
        self.delegates = False
        self.phases: list[PhaseRecord] = []
        # The build as this job found it, which hints at what the job depended on.
        self.found_queue = False
        self.found_starved = 0.0  # seconds for which CPUs had had nothing to do

    @property
    def name(self) -> str:
        return self.source or next((p.source for p in self.phases if p.source), self.program)

    @property
    def began(self) -> float:
        """When it got its slot. A make's job has one as soon as we hear of it."""
        return self.spans[0].end if self.announced else self.arrived

    @property
    def peak(self) -> float:
        return max((phase.peak for phase in self.phases), default=0.0)


class Recording:
    def __init__(self, reader: Reader, until: float = MOST_BYTES) -> None:
        self.tally = Tally()
        self.jobs: list[JobRecord] = []  # those that began, in order of arrival
        self.waiting: list[JobRecord] = []  # those that were still at the gate at the end
        self.readings: list[Reading] = []
        self.ninjas: dict[str, Fields] = {}  # by their latest id, with the time of their start
        self._live: dict[str, Activity] = {}
        self._owners: dict[str, JobRecord] = {}
        self._queued: set[str] = set()
        self._fed_at = 0.0
        for now, event, fields in reader.events(until):
            now = max(now, self.tally.now)
            if self.tally.constraint != ORDER:
                self._fed_at = now
            self.tally.add(now, event, fields)
            if handler := getattr(self, f"_on_{event}", None):
                handler(now, fields)
        self._conclude()

    @classmethod
    def load(cls, path: str) -> "Recording":
        with contextlib.closing(open_journal(path)) as reader:
            recording = cls(reader)
        if not recording.tally.header:
            raise JobserverError(f"{path} holds no run. `jobserver report --list` shows the runs.")
        return recording

    def idle_seconds(self) -> float:
        """With no job under way."""
        spans = ((job.started or 0.0, job.ended) for job in self.jobs if not job.delegates)
        return max(0.0, self.tally.now - covered(spans))

    def _on_memory(self, now: float, fields: Fields) -> None:
        tally = self.tally
        by_tool: dict[str, float] = {}
        for name, size in fields["phases"].items():
            if isinstance(phase := self._live.get(name), PhaseRecord):
                phase.peak = max(phase.peak, size)
                by_tool[phase.tool] = by_tool.get(phase.tool, 0) + size
        memory = tally.held, tally.budget, tally.limit
        self.readings.append(Reading(now, *memory, tally.busy, tally.constraint, by_tool))

    def _on_client(self, now: float, fields: Fields) -> None:
        if job := self._owners.get(fields.get("job", "")):
            job.delegates = True

    def _on_ninja(self, now: float, fields: Fields) -> None:
        self._on_client(now, fields)
        if fields.get("derived"):
            same = [name for name, n in self.ninjas.items() if n["folder"] == fields["folder"]]
            fields = {**(self.ninjas.pop(same[-1]) if same else {}), **fields}
        self.ninjas[fields["id"]] = {"t": now, **fields}

    def _new_job(self, now: float, name: str, source: str, program: str) -> JobRecord:
        job = self._owners[name] = JobRecord(now, source, program)
        job.found_queue, job.found_starved = bool(self._queued), now - self._fed_at
        self.jobs.append(job)
        return job

    def _on_job(self, now: float, fields: Fields) -> None:
        job = self._new_job(now, fields["id"], fields["source"], fields["program"])
        job.announced, job.ninja, job.position = True, fields["ninja"], fields.get("position", 0)
        self._live[fields["id"]] = job
        self._queued.add(fields["id"])

    def _on_phase(self, now: float, fields: Fields) -> None:
        phase = PhaseRecord(now, fields)
        if isinstance(above := self._live.get(fields["job"]), PhaseRecord):
            above.has_children = True
        self._live[fields["id"]] = phase
        job = self._owners.get(fields["job"])
        if job is None and phase.source:
            key = f"{fields['job']} {phase.source}"
            job = self._owners.get(key) or self._new_job(now, key, phase.source, phase.tool)
        if job:
            job.phases.append(phase)
            self._owners[fields["id"]] = job

    def _on_start(self, now: float, fields: Fields) -> None:
        self._queued.discard(fields["id"])
        if activity := self._live.get(fields["id"]):
            activity.move(RUNNING, now)

    _on_resume = _on_start

    def _on_pause(self, now: float, fields: Fields) -> None:
        if activity := self._live.get(fields["id"]):
            activity.move(PAUSED, now)

    def _on_retry(self, now: float, fields: Fields) -> None:
        if isinstance(phase := self._live.get(fields["id"]), PhaseRecord):
            phase.move(WAITING, now)
            phase.spans = [s._replace(state=LOST) if s.state == RUNNING else s for s in phase.spans]
            phase.restarts += 1

    def _on_too_large(self, now: float, fields: Fields) -> None:
        if isinstance(phase := self._live.get(fields["id"]), PhaseRecord):
            phase.too_large, phase.peak = True, max(phase.peak, fields["bytes"])

    def _on_end(self, now: float, fields: Fields) -> None:
        self._queued.discard(fields["id"])
        if activity := self._live.pop(fields["id"], None):
            activity.move(None, now)
            activity.status = fields["status"]
            if isinstance(activity, PhaseRecord):
                activity.points = fields.get("curve", [])
                activity.peak = max([activity.peak, *(size for _, size in activity.points)])

    def _conclude(self) -> None:
        for activity in self._live.values():
            activity.move(activity.state, self.tally.now)
        for job in self.jobs:
            if not job.announced:
                job.ended = max(phase.ended for phase in job.phases)
                begun = [at for phase in job.phases if (at := phase.started) is not None]
                start = min(begun, default=job.ended)
                job.spans = [Span(WAITING, job.arrived, start)]
                job.spans += [Span(RUNNING, start, job.ended)] if begun else []
                job.state = RUNNING if any(phase.state for phase in job.phases) else None
                job.status = next((phase.status for phase in job.phases if phase.status), 0)
        self.waiting = [job for job in self.jobs if job.started is None and job.state]
        self.jobs = [job for job in self.jobs if job.started is not None]
