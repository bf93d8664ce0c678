"""A whole run in memory, for reports and forecasts."""

import contextlib
from typing import NamedTuple

from jobserver.errors import JobserverError
from jobserver.journal import MOST_BYTES, events
from jobserver.journal.activities import ENDED, RecordedJob, RecordedPhase
from jobserver.journal.reader import Reader, open_journal
from jobserver.journal.tally import ORDER, Tally

_LEAVING_THE_QUEUE = (events.Started, events.Ended)


class Reading(NamedTuple):
    """The memory, in bytes, and the busy CPUs at one moment."""

    time: float
    used: float
    budget: float
    limit: float
    busy: int
    constraint: str
    by_tool: dict[str, float]


class Period(NamedTuple):
    """A stretch of the run in which neither the constraint nor the busy CPUs changed."""

    start: float
    end: float
    constraint: str
    busy: int


class Arrival(NamedTuple):
    """The state of the build when a job arrived, which hints at what the job depended on."""

    others_queued: bool
    idle_for: float  # seconds for which CPUs had had nothing to do


class Recording(Tally):
    """A tally that also keeps every job, phase and reading after it has ended."""

    def __init__(self, reader: Reader, until: float = MOST_BYTES) -> None:
        super().__init__()
        self.arrivals: dict[RecordedJob, Arrival] = {}
        self.all_phases: list[RecordedPhase] = []
        self.readings: list[Reading] = []
        self.periods: list[Period] = []
        self.notices: list[tuple[float, str]] = []
        # By its latest id: when each ninja first started, and how.
        self.ninjas: dict[str, tuple[float, events.NinjaStarted]] = {}
        self.gated_peak = 0.0  # the highest memory of all gated phases together
        self.rests: list[float] = []  # `rest` at each reading; earlier releases did not record it
        self._queued: set[str] = set()
        self._last_busy_at = 0.0
        for now, event in reader.events(until):
            self.add(now, event)
        for activity in (*self.jobs.values(), *self.phases.values()):
            activity.move(activity.state, self.now)
        self.begun = [  # in order of arrival
            job
            for job in self.arrivals
            if (job.has_run if job.announced else any(phase.has_run for phase in job.phases))
        ]
        self.busy_seconds = sum((p.end - p.start) * p.busy for p in self.periods)  # over all slots
        if self.finish and self.finish.status:
            for job in self.begun:
                job.interrupted |= _was_cut_off(job)

    @classmethod
    def load(cls, path: str) -> "Recording":
        with contextlib.closing(open_journal(path)) as reader:
            recording = cls(reader)
        if not reader.offset:
            raise JobserverError(f"{path} holds no run. `jobserver report --list` shows the runs.")
        return recording

    def add(self, now: float, event: events.Event) -> None:
        if now > self.now:
            self._extend_periods(now)
        super().add(now, event)
        if isinstance(event, _LEAVING_THE_QUEUE):
            self._queued.discard(event.id)
        elif isinstance(event, events.MemoryRead):
            self._keep_reading(event)
        elif isinstance(event, events.NinjaStarted):
            self._keep_ninja(event)
        elif isinstance(event, events.Notice):
            self.notices.append((self.now, event.text))

    def periods_of(self, constraint: str) -> list[Period]:
        return [period for period in self.periods if period.constraint == constraint]

    def note_job(self, job: RecordedJob) -> None:
        self.arrivals[job] = Arrival(bool(self._queued), self.now - self._last_busy_at)
        if job.announced:
            self._queued.add(job.key)

    def note_phase(self, phase: RecordedPhase) -> None:
        self.all_phases.append(phase)
        if phase.above:
            phase.above.below.append(phase)
        if phase.job:
            phase.job.phases.append(phase)

    def _extend_periods(self, now: float) -> None:
        constraint, busy, start = self.constraint, self.busy, self.now
        if constraint != ORDER:
            self._last_busy_at = now
        if self.periods and self.periods[-1][2:] == (constraint, busy):
            start = self.periods.pop().start
        self.periods.append(Period(start, now, constraint, busy))

    def _keep_reading(self, reading: events.MemoryRead) -> None:
        by_tool: dict[str, float] = {}
        gated = 0.0
        for name, size in reading.phases.items():
            if phase := self.phases.get(name):
                by_tool[phase.tool] = by_tool.get(phase.tool, 0) + size
                gated += size * phase.about.gated
        self.gated_peak = max(self.gated_peak, gated)
        if reading.rest is not None:
            self.rests.append(reading.rest)
        memory = self.used, self.budget, self.limit
        self.readings.append(Reading(self.now, *memory, self.busy, self.constraint, by_tool))

    def _keep_ninja(self, event: events.NinjaStarted) -> None:
        same = (k for k, (_, n) in reversed(self.ninjas.items()) if n.folder == event.folder)
        replaced = next(same, None) if event.derived else None
        self.ninjas[event.id] = self.ninjas.pop(replaced) if replaced else (self.now, event)


def _was_cut_off(job: RecordedJob) -> bool:
    """Whether the run ended before the job did, or the job ended with no status."""
    statuses = [job.status, *(phase.status for phase in job.phases if phase.about.gated)]
    return job.state != ENDED or None in statuses
