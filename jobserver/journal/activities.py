"""The state and the timings of one job or phase, built up from a journal's events."""

import re
from collections.abc import Sequence

from jobserver.journal.events import Ended, PhaseArrived

WAITING, RUNNING, PAUSED, ENDED = "waiting", "running", "paused", "ended"
LOST = "lost"  # the state of a span that ran, and was then killed and done again

REMOTE = "remote"  # the tool of a compile on another machine

# The statuses after SIGHUP, SIGINT, SIGQUIT or SIGTERM, seen directly or through a shell.
_SIGNALLED = {status for number in (1, 2, 3, 15) for status in (-number, 128 + number)}
_KILLED = (-9, 128 + 9)
# For the journals of release 0.1, which did not mark configure tests.
_PROBE_PATH = re.compile(
    r"(^|/)(conftest\b|cmTC_|CMakeTmp\b|CMakeScratch/|CompilerId|CMake\w+Compiler(Id|ABI)\.)"
    r"|(^|/)(meson-private/|sanitycheck|testfile\.|cg\w{6}/dummy\.c)|^(Check[A-Z]\w+|src)\.(c|cxx)$"
)


Span = tuple[str, float, float]  # a state, with its start and its end


class Recorded:
    """What jobs and phases share: a state, and the spans of time spent in earlier states."""

    def __init__(self, now: float, state: str) -> None:
        self.arrived = now
        self.state = state
        self.since = now  # the time of its last change of state, or of its end
        self.spans: list[Span] = []
        self.ran = 0.0  # seconds in RUNNING before `since`, without tries that were lost
        self.status: int | None = None
        self.interrupted = False

    def move(self, state: str, now: float) -> None:
        if self.state == RUNNING:
            self.ran += now - self.since
        if self.state != ENDED:
            self.spans.append((self.state, self.since, now))
        self.state, self.since = state, now

    def conclude(self, end: Ended) -> None:
        self.status = end.status
        self.interrupted |= end.interrupted or end.status in _SIGNALLED

    def age(self, now: float) -> float:
        return self.ran + (now - self.since if self.state == RUNNING else 0.0)

    @property
    def has_run(self) -> bool:
        return any(state != WAITING for state, _, _ in self.spans)


class RecordedJob(Recorded):
    """One step of the build.

    A ninja's job is announced by an event of its own. A make's job is known only by its phases,
    so it seems to end whenever none of them is left.
    """

    def __init__(self, now: float, source: str, program: str, announced: bool) -> None:
        super().__init__(now, WAITING if announced else RUNNING)
        self.source = source
        self.program = program
        self.announced = announced
        self.key = ""  # what the journal calls it
        self.label = ""
        self.ninja = ""
        self.position = 0.0
        self.is_probe = False
        self.of_make = False  # a make or another token client runs it
        self.runs_sub_build = False
        self.only_scanned = not (announced and source)  # no phase did more than preprocess
        self.has_phases = False
        self.live_phases = self.computing_phases = 0
        self.phase_seconds = 0.0  # of its phases that have ended
        self.phases: list[RecordedPhase] = []  # only a Recording keeps them

    @property
    def name(self) -> str:
        named = self.label or self.source
        return named or next((phase.source for phase in self.phases if phase.source), self.program)

    @property
    def is_scan(self) -> bool:
        return self.only_scanned and self.phase_seconds > 0 and not self.announced

    @property
    def compiled(self) -> str:
        """The file whose cost this job shows, or "" if it shows none."""
        return "" if self.is_scan or self.is_probe else self.source

    @property
    def counts_as_done(self) -> bool:
        return self.state == ENDED and not (self.is_probe or self.interrupted)

    @property
    def is_busy_itself(self) -> bool:
        """It takes a CPU for something other than a phase or a sub-build."""
        return (
            self.announced
            and self.state == RUNNING
            and not (self.live_phases or self.runs_sub_build)
        )

    @property
    def began(self) -> float:
        """When it got its slot. A make's job has one as soon as we hear of it."""
        return self.spans[0][2] if self.announced else self.arrived

    @property
    def peak(self) -> float:
        return max([0.0, *[phase.peak for phase in self.phases]])

    @property
    def own_seconds(self) -> float:
        """Spent outside its phases, as in a compiler's driver or a script."""
        if not self.announced or self.runs_sub_build:
            return 0.0
        if any(phase.about.by_daemon for phase in self.phases):
            return 0.0  # the rest of its time was spent in the daemon's queue
        return max(0.0, self.ran - covered([(p.arrived, p.since) for p in self.phases]))


class RecordedPhase(Recorded):
    """One run of a compiler or a linker, with all its tries."""

    def __init__(self, now: float, about: PhaseArrived, job: RecordedJob | None) -> None:
        super().__init__(now, WAITING)
        self.about = about
        self.tool = about.tool
        self.source = about.source
        self.job = job
        self.size = self.peak = 0.0  # bytes; the peak includes the phases below it
        self.rest = 0.0  # the most that the build's other processes held beside it
        self.restarts = 0
        self.too_large = False
        self.above: RecordedPhase | None = None  # the local phase that runs it, as ld runs lto1
        self.running_below = 0
        self.below: list[RecordedPhase] = []  # only a Recording keeps them
        self.times: Sequence[float] = ()  # its curve, once it has ended
        self.sizes: Sequence[float] = ()
        self.starved_seconds: float | None = None  # of `ran`, for which it waited for a CPU

    @property
    def name(self) -> str:
        return self.about.label or self.source or (self.job.name if self.job else "")

    @property
    def own_seconds(self) -> float:
        """Of `ran`, the time in which it did not wait for a phase below it."""
        if not self.below:
            return self.ran
        return max(0.0, self.ran - covered([(p.arrived, p.since) for p in self.below]))

    @property
    def is_cut_short(self) -> bool:
        """Then its peak and its time are only lower bounds."""
        return self.too_large or self.interrupted or self.state != ENDED or self.status in _KILLED

    def conclude(self, end: Ended) -> None:
        super().conclude(end)
        if end.curve:
            self.times, self.sizes = zip(*end.curve, strict=True)
            self.peak = max(self.peak, *self.sizes)
        if end.starved_seconds is not None:
            # Threads wait side by side, so their sum can exceed the time that was lost.
            not_computing = max(0.0, self.ran - (end.cpu_seconds or 0.0))
            self.starved_seconds = min(end.starved_seconds, not_computing)


def is_probe(marked: bool | None, path: str) -> bool:
    """Whether it is a configure test: as the journal marks it, or else as its path suggests."""
    return _PROBE_PATH.search(path) is not None if marked is None else marked


def covered(intervals: Sequence[tuple[float, float]]) -> float:
    """The time that lies inside at least one of the intervals."""
    if len(intervals) == 1:
        return intervals[0][1] - intervals[0][0]
    total = reached = 0.0
    for start, end in sorted(intervals):
        if end > reached:
            total += end - max(start, reached)
            reached = end
    return total
