"""Runs a described build through the real scheduler on a pretend machine."""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from jobserver.costs.curve import Curve
from jobserver.costs.records import Variant
from jobserver.report.work import Step, Work
from jobserver.scheduler import Fault, Job, Node, Order, Phase, Place, Scheduler, State, Supply
from jobserver.scheduler.budget import MemoryReading, room_for
from jobserver.scheduler.slots import look_ahead


@dataclass
class Outcome:
    """What a simulated build took."""

    seconds: float = 0.0
    finished: int = 0  # jobs
    peak_bytes: float = 0.0
    most_computing: int = 0
    redone_seconds: float = 0.0
    restarts: int = 0
    pauses: int = 0
    decisions: int = 0
    too_large: list[str] = field(default_factory=list)  # sources that did not fit even alone


@dataclass
class _JobRun:
    """How far a job has got."""

    work: Work
    node: Node
    stages: deque[Sequence[Sequence[Step]]]
    lanes: deque[deque[Step]] = field(default_factory=deque)  # of this stage, not yet begun
    lanes_running: int = 0


@dataclass
class _PhaseRun:
    """How far a phase has got in its present try."""

    job: _JobRun
    lane: deque[Step]  # the steps that follow it
    curve: Curve
    worked: float = 0.0  # seconds
    starved: float = 0.0  # seconds without a CPU since the last reading


@dataclass
class Simulation:
    """One build. The scheduler gets the events and readings that the wrapper would send it."""

    works: Sequence[Work]
    cpus: int
    limit: float  # bytes
    remembered: Callable[[Work, Step], Curve | None] = lambda _work, _step: None  # the history
    handover: float = 0.0  # seconds to start a process
    fill_rate: float = 0.0  # as in MemoryReading, and so is `code`
    code: float = 0.0
    other_bytes: float = 0.0  # held by the build tools and the wrapper
    job_bytes: float = 0.0  # and by each job's shell and driver, begun or not
    busy_loops: int = 0  # outside processes that compete for the CPUs
    neighbour: Callable[[float], float] = lambda _now: 0.0  # bytes that outside processes hold
    under_make: bool = False  # a job appears only when it gets a token, and starts at once

    def __post_init__(self) -> None:
        self.scheduler = Scheduler()
        self._tokens = 0
        self.outcome = Outcome()
        self._now = 0.0
        self._reading_due = math.inf
        self._unseen = deque(self.works)
        self._jobs: dict[Node, _JobRun] = {}
        self._phases: dict[Node, _PhaseRun] = {}
        self._soon: list[tuple[float, int, Callable[[], None]]] = []
        self._serials = itertools.count()

    def run(self, until: float = math.inf) -> Outcome:
        while (self._unseen or self._jobs) and self._now < until and not self.outcome.too_large:
            if self.under_make:
                self._decide()
                self._offer_tokens()
            else:
                self._show_look_ahead()
                self._decide()
            self._pass_time()
        self.outcome.seconds = self._now
        return self.outcome

    def _has_ready_work(self) -> bool:
        return bool(self._unseen) and (
            not self._jobs or self._unseen[0].after <= self.outcome.finished
        )

    def _show_look_ahead(self) -> None:
        while self._has_ready_work() and len(self._jobs) < look_ahead(self.cpus):
            work = self._unseen.popleft()
            place = Place(int(work.position))
            job = Job(source=work.source, spawner="ninja", place=place)
            for step in work.steps():
                if curve := self.remembered(work, step):
                    job.remembered[step.tool] = curve
            self._jobs[job] = _JobRun(work, job, deque(work.stages))
            self.scheduler.add(job, self.scheduler.slots.root, self._now)

    @property
    def _tokens_out(self) -> int:
        """A make runs its first job without a token."""
        return max(0, len(self._jobs) - 1) if self.under_make else 0

    def _offer_tokens(self) -> None:
        """As the wrapper's pool does."""
        most_jobs = self._tokens_out + self._tokens + 1
        while self._has_ready_work() and len(self._jobs) < most_jobs:
            work, node = self._unseen.popleft(), Node()
            node.make, node.state = self.scheduler.slots.root, State.RUNNING
            self._jobs[node] = _JobRun(work, node, deque(work.stages))
            self.scheduler.add(node, None, self._now)
            self._later(self._advance, self._jobs[node])

    def _decide(self) -> None:
        scheduler, outcome = self.scheduler, self.outcome
        outcome.decisions += 1
        held = sum(phase.size for phase in scheduler.started)
        outside = self.neighbour(self._now)
        free = self.limit - self.other_bytes - self.job_bytes * len(self._jobs) - held - outside
        room = room_for(MemoryReading(free, self.limit, self.fill_rate, self.code, outside), held)
        supply = Supply(self.cpus, self._tokens_out, has_token_client=self.under_make)
        decision = scheduler.decide(self._now, room, supply)
        self._tokens = decision.tokens
        for order, node in decision.orders:
            if order is Order.START and isinstance(node, Job):
                self._later(self._advance, self._jobs[node])
            elif order is Order.RESTART and isinstance(node, Phase):
                outcome.restarts += 1
                outcome.redone_seconds += self._phases[node].worked
                self._phases[node].worked = self._phases[node].starved = 0.0
                scheduler.retry(node, Fault.OUR_KILL, self._now)
                self._later(lambda: None)  # its death wakes the wrapper
            elif order is Order.GIVE_UP:
                outcome.too_large.append(node.source)
            outcome.pauses += order is Order.PAUSE
        outcome.most_computing = max(outcome.most_computing, scheduler.slots.computing)

    def _pass_time(self) -> None:
        """Go on to the next reading, the end of a phase or the start of a process."""
        scheduler = self.scheduler
        runs = {p: self._phases[p] for p in scheduler.started if p.state is State.RUNNING}
        pace = min(1.0, self.cpus / (len(runs) + self.busy_loops)) if runs else 1.0
        next_reading = self._now + scheduler.next_reading(self.fill_rate)
        self._reading_due = min(self._reading_due, next_reading)
        ends = ((run.curve.seconds - run.worked) / pace for run in runs.values())
        interval = min([self._reading_due - self._now, *ends])
        if self._soon:
            interval = min(interval, self._soon[0][0] - self._now)
        self._now += interval
        is_reading = self._now >= self._reading_due - 1e-9
        for phase, run in runs.items():
            run.worked += interval * pace
            run.starved += interval * (1 - pace)
            if run.worked >= run.curve.seconds - 1e-9:
                del self._phases[phase]
                scheduler.conclude(phase, self._now, run.curve.peak)
                scheduler.remove(phase, self._now)
                self._later(self._next_step, run.job, run.lane)
            elif is_reading:
                scheduler.observe(phase, run.curve.at(run.worked), self._now, run.starved)
                run.starved = 0.0
        if is_reading:
            self._reading_due = math.inf
        # What they really hold, which is more than the last reading says.
        held = sum(run.curve.at(run.worked) for run in self._phases.values() if run.worked)
        in_all = held + self.other_bytes + self.neighbour(self._now)
        self.outcome.peak_bytes = max(self.outcome.peak_bytes, in_all)
        while self._soon and self._soon[0][0] <= self._now + 1e-9:
            heapq.heappop(self._soon)[2]()

    def _later(self, action: Callable[..., None], *arguments: object) -> None:
        due = self._now + self.handover
        heapq.heappush(self._soon, (due, next(self._serials), lambda: action(*arguments)))

    def _advance(self, job: _JobRun) -> None:
        """Begin the job's next lanes, or end it."""
        while not (job.lanes or job.lanes_running):
            if not job.stages:
                self.scheduler.remove(job.node, self._now)
                del self._jobs[job.node]
                self.outcome.finished += 1
                return
            job.lanes = deque(deque(lane) for lane in job.stages.popleft() if lane)
        while job.lanes and job.lanes_running < job.work.threads:
            job.lanes_running += 1
            self._next_step(job, job.lanes.popleft())

    def _next_step(self, job: _JobRun, lane: deque[Step]) -> None:
        if not lane:
            job.lanes_running -= 1
            self._advance(job)
            return
        step = lane.popleft()
        variant = Variant(step.architecture)
        phase = Phase(step.tool, job.work.source, variant, restartable=step.restartable)
        phase.remembered = self.remembered(job.work, step)
        self._phases[phase] = _PhaseRun(job, lane, step.curve)
        self.scheduler.add(phase, job.node, self._now)
