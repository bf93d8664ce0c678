"""Follows a run's events. This is the one place that says what each of them means."""

from collections import OrderedDict, deque

from jobserver.journal import events
from jobserver.journal.activities import (
    ENDED,
    LOST,
    PAUSED,
    REMOTE,
    RUNNING,
    WAITING,
    RecordedJob,
    RecordedPhase,
    is_probe,
)
from jobserver.toolchains.commands import PREPROCESSOR
from jobserver.toolchains.table import LINKERS

# What the next job waits for at one moment. ORDER means that no job is ready.
CPUS, MEMORY, ORDER = "cpus", "memory", "order"

_FULL = 0.85  # of the CPUs: a few are always between two jobs
_MOST_HEAVIEST = 3
_MOST_BETWEEN_PHASES = _MOST_INTERRUPTED = 1024
_SECONDS_TO_STOP = 1.0  # a build that starts jobs later than this after a failure ignores it
_LONGEST_GAP = 5.0  # between two phases of one compile that no make or ninja ran


class Tally:
    """The jobs and phases that are under way, and the totals so far.

    The wrapper keeps one, so it takes bounded space and constant time an event. A subclass that
    wants more overrides the `note_` methods.
    """

    def __init__(self) -> None:
        self.now = 0.0
        self.header = events.RunBegan("", 0.0, 1, 0.0, None)
        self.finish: events.RunFinished | None = None
        self.cpus = 1
        self.used = self.rest = self.budget = self.limit = self.peak = 0.0  # bytes
        self.limit_source = ""
        self.short_of_memory = False
        self.jobs: dict[str, RecordedJob] = {}
        self.phases: dict[str, RecordedPhase] = {}
        self.done = self.restarts = self.pauses = 0
        self.any_work = False
        self.redone_seconds = self.remote_seconds = 0.0
        self.heaviest: dict[str, float] = {}
        self.lower_bounds: set[str] = set()  # those of the heaviest that were cut short
        # For each: when it ended, its name, and how long it had run.
        self.interrupted: deque[tuple[float, str, float]] = deque(maxlen=_MOST_INTERRUPTED)
        self.failure: RecordedJob | None = None  # the last job to fail, unless that was ignored
        self.measured_cpu_seconds: float | None = None  # of a build that is still running
        self._busy = self._paused = self._remote = 0
        self._probing_ninjas: set[str] = set()
        self._largest_ungated: RecordedPhase | None = None
        self._links: dict[str, RecordedPhase] = {}  # by the id of a make or lto-wrapper below
        # Jobs that were not announced, and may yet have another phase.
        self._between_phases: OrderedDict[str, RecordedJob] = OrderedDict()

    def note_job(self, job: RecordedJob) -> None:
        """Called when a job arrives."""

    def note_phase(self, phase: RecordedPhase) -> None:
        """Called when a phase arrives."""

    def note_done(self, job: RecordedJob) -> None:
        """Called when a job ends. A make's job may seem to end after each of its phases."""

    @property
    def busy(self) -> int:
        return min(self._busy, self.cpus)

    @property
    def constraint(self) -> str:
        if self._busy < self.cpus and (self.short_of_memory or self._paused):
            return MEMORY
        return CPUS if self._busy >= self.cpus * _FULL else REMOTE if self._remote else ORDER

    @property
    def running(self) -> int:
        return sum(bool(job.computing_phases) or job.is_busy_itself for job in self.jobs.values())

    @property
    def waiting(self) -> int:
        others = (job for job in self.jobs.values() if not job.runs_sub_build)
        return sum(not (job.computing_phases or job.is_busy_itself) for job in others)

    @property
    def cpu_seconds(self) -> float | None:
        """Of the whole build, if we know it."""
        finish = self.finish
        if finish is None:
            return self.measured_cpu_seconds
        if finish.governed_cpu_seconds is None:  # release 0.1 lost count at an interruption
            return None if finish.interrupted else finish.cpu_seconds
        # The total misses compiles under a daemon that predates the build. The two parts have them.
        return max(finish.cpu_seconds, finish.governed_cpu_seconds + finish.ungoverned_cpu_seconds)

    def add(self, now: float, event: events.Event) -> None:
        self.now = max(self.now, now)
        # Nearly every event is one of these four, and `match` would take longer than they do.
        if isinstance(event, events.Started):
            self._start(event.id)
        elif isinstance(event, events.Ended):
            self._end(event)
        elif isinstance(event, events.PhaseArrived):
            self._add_phase(event)
        elif isinstance(event, events.JobArrived):
            self._add_job(event)
        else:
            self._add_other(event)

    def _add_other(self, event: events.Event) -> None:
        match event:
            case events.MemoryRead():
                self._read_memory(event)
            case events.RemoteStarted(name, job, source):
                self._add_phase(events.PhaseArrived(name, job, REMOTE, source, "", False, 0, 0))
                self._start(name)
            case events.NinjaStarted() | events.ClientStarted():
                self._add_sub_build(event)
            case events.Paused() if phase := self.phases.get(event.id):
                self.pauses += 1
                self._move(phase, PAUSED)
            case events.Requeued() if phase := self.phases.get(event.id):
                self._requeue(phase)
            case events.GivenUp() if phase := self.phases.get(event.id):
                phase.too_large, phase.peak = True, max(phase.peak, event.bytes)
            case events.RunBegan():
                self.header, self.cpus = event, event.cpus
                self.limit = self.budget = event.memory_bytes
            case events.RunFinished():
                self.finish, self.peak = event, max(self.peak, event.ungoverned_peak_bytes)
                # We cannot see how an ungated compile ends, so assume the largest was killed.
                if event.status and event.oom_kills and (killed := self._largest_ungated):
                    killed.too_large = True
                    self._note_peak(killed.name, killed.peak, is_lower_bound=True)

    def _read_memory(self, reading: events.MemoryRead) -> None:
        self.used, self.budget, self.limit = reading.held, reading.budget, reading.limit
        self.limit_source, self.cpus = reading.source, reading.cpus
        self.short_of_memory = reading.short
        self.rest = reading.rest or 0.0
        self.peak = max(self.peak, self.used + self.rest)
        for name, size in reading.phases.items():
            if phase := self.phases.get(name):
                phase.size, phase.peak = size, max(phase.peak, size)
                phase.rest = max(phase.rest, self.rest)

    def _add_sub_build(self, event: events.NinjaStarted | events.ClientStarted) -> None:
        if isinstance(event, events.NinjaStarted) and is_probe(None, event.folder):
            self._probing_ninjas.add(event.id)
        if (phase := self._phase_around(event.job)) and phase.tool in LINKERS:
            live = {k: p for k, p in self._links.items() if p.state != ENDED}
            self._links = live | {event.id: phase}
        elif job := self.jobs.get(event.job):
            self._busy -= job.is_busy_itself
            job.runs_sub_build = True

    def _phase_around(self, slot: str) -> RecordedPhase | None:
        return self.phases.get(slot) or self._links.get(slot.partition(".")[0])

    def _add_job(self, event: events.JobArrived) -> None:
        job = RecordedJob(self.now, event.source, event.program, announced=True)
        job.key, job.ninja, job.position = event.id, event.ninja, event.position
        job.is_probe = event.ninja in self._probing_ninjas if event.probe is None else event.probe
        self.any_work, self.jobs[event.id] = True, job
        self.note_job(job)

    def _add_phase(self, event: events.PhaseArrived) -> None:
        above = self._phase_around(event.job)
        job = above.job if above else self.jobs.get(event.job)
        if job is None and event.source:
            job = self._job_known_by(event)
        phase = self.phases[event.id] = RecordedPhase(self.now, event, job)
        phase.above = above if above and above.tool != REMOTE else None
        if job:
            self._busy -= job.is_busy_itself
            job.live_phases += 1
            job.has_phases = True
            job.label = job.label or event.label
            job.only_scanned &= event.tool == PREPROCESSOR
        self.note_phase(phase)

    def _job_known_by(self, phase: events.PhaseArrived) -> RecordedJob:
        """Find or make the job of a phase that no ninja's job encloses."""
        key = f"{phase.job} {phase.source} {phase.label}"
        job = self.jobs.get(key)
        if job is None:
            job = self._between_phases.pop(key, None)
            if job and (phase.job or self.now - job.since < _LONGEST_GAP):
                self.done -= job.counts_as_done
                job.state = RUNNING
            else:
                job = RecordedJob(self.now, phase.source, phase.tool, announced=False)
                job.key, job.of_make = key, bool(phase.job)
                job.is_probe = is_probe(phase.probe, phase.source)
                self.note_job(job)
        self.any_work, self.jobs[key] = True, job
        return job

    def _start(self, name: str) -> None:
        if phase := self.phases.get(name):
            self._move(phase, RUNNING)
        elif (job := self.jobs.get(name)) and job.state == WAITING:
            job.move(RUNNING, self.now)
            self._busy += job.is_busy_itself

    def _requeue(self, phase: RecordedPhase) -> None:
        self._move(phase, WAITING)
        self.restarts += 1
        self.redone_seconds += phase.ran
        phase.spans = [(LOST if s == RUNNING else s, start, end) for s, start, end in phase.spans]
        phase.restarts += 1
        phase.ran = phase.size = 0.0

    def _end(self, event: events.Ended) -> None:
        if phase := self.phases.pop(event.id, None):
            self._end_phase(phase, event)
        elif (job := self.jobs.get(event.id)) and job.announced:
            job.conclude(event)
            self._end_job(job)

    def _end_phase(self, phase: RecordedPhase, event: events.Ended) -> None:
        self._move(phase, ENDED)
        phase.conclude(event)
        phase.rest = max(phase.rest, self.rest)
        self.peak = max(self.peak, phase.peak + self.rest)
        if phase.interrupted and phase.ran:
            self.interrupted.append((self.now, phase.name or phase.tool, phase.ran))
        if phase.tool == REMOTE:
            self.remote_seconds += phase.ran
        if (job := phase.job) is None:
            return
        largest = self._largest_ungated
        if not phase.about.gated and phase.peak > (largest.peak if largest else self.limit / 4):
            self._largest_ungated = phase
        if not job.is_probe:
            self._note_peak(phase.name, phase.peak, phase.is_cut_short)
        job.phase_seconds += 0.0 if phase.above else phase.ran
        job.live_phases -= 1
        job.interrupted |= phase.interrupted
        self._busy += job.is_busy_itself
        if not job.announced:
            # A remote compile that fails is done again here, and only that one counts.
            job.status = job.status or (phase.tool != REMOTE and event.status) or 0
            if not job.live_phases:
                self._end_job(job)
                self._between_phases[job.key] = job
                if len(self._between_phases) > _MOST_BETWEEN_PHASES:
                    self._between_phases.popitem(last=False)

    def _end_job(self, job: RecordedJob) -> None:
        self.jobs.pop(job.key, None)
        self._busy -= job.is_busy_itself
        had_begun = job.state == RUNNING
        job.move(ENDED, self.now)
        if had_begun:
            self.done += job.counts_as_done
            self.note_done(job)
            if job.interrupted and not (job.has_phases or job.runs_sub_build):
                self.interrupted.append((self.now, job.name, job.ran))
            if job.status and job.counts_as_done and not job.runs_sub_build:
                self.failure = job
            elif self.failure and job.arrived > self.failure.since + _SECONDS_TO_STOP:
                self.failure = None

    def _move(self, phase: RecordedPhase, state: str) -> None:
        change = (state == RUNNING) - (phase.state == RUNNING)
        if phase.tool == REMOTE:
            self._remote += change
        elif above := phase.above:  # the first one takes the CPU of the phase that waits for it
            self._busy += max(1, above.running_below + change) - max(1, above.running_below)
            above.running_below += change
        else:
            self._busy += change
        self._paused += (state == PAUSED) - (phase.state == PAUSED)
        if phase.job:
            phase.job.computing_phases += change
        phase.move(state, self.now)

    def _note_peak(self, name: str, size: float, is_lower_bound: bool) -> None:
        """Add the file to `heaviest` if it is among them."""
        heaviest = self.heaviest
        is_full = len(heaviest) == _MOST_HEAVIEST
        if size > heaviest.get(name, min(heaviest.values()) if is_full else 0):
            ranked = sorted({**heaviest, name: size}.items(), key=lambda entry: -entry[1])
            self.heaviest = dict(ranked[:_MOST_HEAVIEST])
        if is_lower_bound and name in self.heaviest:
            self.lower_bounds = {name, *self.lower_bounds} & self.heaviest.keys()
