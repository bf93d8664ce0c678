"""The scheduler's state, the events that change it, and the decision made from it."""

import itertools
import math
from collections.abc import Iterator

from jobserver.curve import Curve
from jobserver.scheduler.forecast import Forecaster
from jobserver.scheduler.nodes import Job, Node, Order, Phase, State
from jobserver.scheduler.outlook import Outlook
from jobserver.scheduler.relief import relieve
from jobserver.scheduler.slots import Slots

STALL_SECONDS = 2.0
_ASSESSED_PER_DECISION = 8
_MOST_CANDIDATES = 24  # phases tried against the outlook in one decision
_MOST_RESERVATIONS = 1
_OVERBOOK = 1.0
_BACKLOG = 0.25
_LEND = 2
_BLIND_SECONDS = 1.0
# How long a phase that does not fit waits for memory that outsiders hold and do not touch.
_PATIENCE = 30.0
_MOST_YIELDS = 8

Orders = list[tuple[Order, Node]]


class Scheduler:
    def __init__(self, cpus: int) -> None:
        self.cpus = cpus
        self.budget = math.inf  # bytes for all phases together
        self.slots = Slots()
        self.forecaster = Forecaster()
        # Dictionaries as ordered sets, so that decisions can be repeated.
        self.started: dict[Phase, None] = {}
        self.waiting_phases: dict[Phase, None] = {}
        self.waiting_jobs: dict[Job, None] = {}
        self.short_of_memory = False  # a CPU went unused, or to lighter work, for want of it
        self.cornered: Phase | None = None  # out of room, with nothing left that could make some
        self._serials = itertools.count(1)
        self._steady_budget = 0.0
        self._steady_since = 0.0
        self._changed_at = 0.0  # when something last arrived or started

    @property
    def most_lent(self) -> int:
        return _LEND * self.cpus + 2

    # Events

    def add(self, node: Node, parent: Node | None, now: float) -> None:
        node.serial = next(self._serials)
        node.waiting_since = self._changed_at = now
        node.position = node.position or (parent and parent.position) or node.serial
        self.slots.attach(node, parent)
        self.forecaster.meet(node)
        if isinstance(node, Phase):
            self.waiting_phases[node] = None
        elif isinstance(node, Job):
            self.waiting_jobs[node] = None
            self.forecaster.assess(node)

    def adopt(self, phase: Phase, now: float, age: float) -> None:
        """Watch a phase that started without asking."""
        self.add(phase, None, now)
        self._start(phase, now)
        phase.age = age

    def observe(self, phase: Phase, size: float, now: float, busy: bool = True) -> None:
        self._advance(phase, now)
        phase.size = size
        if phase.state is State.RUNNING:
            phase.trace.add(phase.age, size)
        if busy:
            phase.progressed_at = now

    def conclude(self, phase: Phase, now: float, peak: float = 0.0) -> Curve:
        """Learn from a phase that succeeded. `peak` is the kernel's figure, if there is one."""
        self._advance(phase, now)
        trace = phase.trace
        trace.add(max(phase.age, 1e-3), trace.sizes[-1] if trace.peak else peak)
        curve = trace.curve().simplified()
        if peak > curve.peak > 0:
            curve = Curve(curve.times, [peak if s == curve.peak else s for s in curve.sizes])
        if not (phase.light or phase.reserved):
            self.forecaster.learn(phase, curve)
        return curve

    def requeue(
        self, phase: Phase, now: float, alone: bool = False, more_room: bool = False
    ) -> None:
        """Queue a phase that was killed, remembering how far it got."""
        if phase.trace.peak >= phase.reached:
            phase.whole = None
            phase.earlier_try = self.forecaster.whole(phase)
            phase.reached = phase.trace.peak
            if more_room:  # it died of memory between two readings
                phase.reached *= 1.5
                phase.earlier_try = phase.earlier_try.scaled(1.5)
        self.forecaster.stop(phase)
        del self.started[phase]
        self.slots.move(phase, State.WAITING)
        self.waiting_phases[phase] = None
        phase.restarts += 1
        phase.alone |= alone
        phase.light = False
        phase.waiting_since = now
        phase.begin_try()

    def remove(self, node: Node) -> None:
        if node.state is State.ENDED:
            return
        if isinstance(node, Phase):
            self.forecaster.stop(node)
            self.started.pop(node, None)
            self.waiting_phases.pop(node, None)
        elif isinstance(node, Job) and node.state is State.WAITING:
            self._leave_queue(node)
        self.slots.remove(node)

    # The decision

    def decide(
        self, now: float, budget: float, slots: int, outsiders: bool = False, spare: int = 0
    ) -> Orders:
        """What to do now.

        `budget` is the memory for all phases together, and `slots` what the tree may fill: the
        cap less the tokens that clients hold. `outsiders` says that other processes hold enough
        memory to be worth waiting for. Phases may also use `spare` tokens of unknown clients.
        """
        self.budget = budget
        if abs(budget - self._steady_budget) > 0.1 * self._steady_budget:
            self._steady_budget, self._steady_since = budget, now
        orders = self._keep_inside_budget(now, slots + spare, outsiders)
        if self.waiting_phases:
            orders += self._admit_phases(now, slots + spare, outsiders)
            orders += self._break_stall(now)
        else:
            self.short_of_memory = False
        if self.waiting_jobs:
            orders += self._admit_jobs(now, slots)
        return orders

    def _has_cpu(self, slots: int) -> bool:
        return self.slots.load < slots and self.slots.computing < self.cpus

    def _keep_inside_budget(self, now: float, slots: int, outsiders: bool) -> Orders:
        phases = list(self.started)
        held = sum(phase.size for phase in phases)
        if held < self.budget / 4 and all(phase.state is State.RUNNING for phase in phases):
            return []
        stopped, victims, cornered = relieve(phases, self.budget, self.forecaster.future)
        orders: Orders = []
        if cornered and outsiders and cornered.restarts < _MOST_YIELDS:
            if not self._out_of_patience(cornered, now):
                if cornered.restartable and not cornered.children:
                    victims = [cornered]
                else:
                    stopped.add(cornered)
                cornered = None
        self.cornered = cornered
        for phase in victims:
            self._advance(phase, now)
            self.slots.move(phase, State.DYING)
            orders.append((Order.RESTART, phase))
        for phase in phases:
            if phase.state is State.RUNNING and phase in stopped:
                self._advance(phase, now)
                phase.paused_at = now
                self.slots.move(phase, State.PAUSED)
                orders.append((Order.PAUSE, phase))
        for phase in phases:
            if phase.state is State.PAUSED and phase not in stopped:
                if not phase.cpus or self._has_cpu(slots) or not self.slots.computing:
                    phase.clock = phase.progressed_at = now
                    self.slots.move(phase, State.RUNNING)
                    orders.append((Order.RESUME, phase))
        return orders

    def _out_of_patience(self, phase: Phase, now: float) -> bool:
        if phase.state is State.RUNNING:
            return phase.last_try
        since = phase.paused_at if phase.state is State.PAUSED else phase.waiting_since
        phase.last_try = now - max(since, self._steady_since) > _PATIENCE
        return phase.last_try

    def _admit_phases(self, now: float, slots: int, outsiders: bool) -> Orders:
        if not self._has_cpu(slots):
            return []
        orders: Orders = []
        outlook = None
        reservations = 0
        self.short_of_memory = False
        for phase, curve in itertools.islice(
            self._phases_in_turn(now), _MOST_CANDIDATES + self.cpus
        ):
            if not self._has_cpu(slots):
                break
            if not phase.light:
                outlook = outlook or Outlook(map(self._claimed, self.started))
                if not self._fits(phase, curve, outlook, now, outsiders):
                    self.short_of_memory = True
                    if phase.alone:
                        break
                    if reservations < _MOST_RESERVATIONS:
                        reservations += 1
                        outlook.add(curve, outlook.earliest_fit(curve, self.budget * _OVERBOOK))
                    continue
                outlook.add(curve)
            self._start(phase, now)
            orders.append((Order.START, phase))
        return orders

    def _phases_in_turn(self, now: float) -> Iterator[tuple[Phase, Curve]]:
        queue = []
        for phase in self.waiting_phases:
            if not phase.held:
                curve = self.forecaster.expect(phase) or self._blind_guess()
                phase.urgency = (
                    math.inf
                    if phase.light
                    else curve.seconds + _AGING * (now - phase.waiting_since)
                )
                queue.append((phase, curve))
        queue.sort(key=lambda entry: -entry[0].urgency)
        return iter(queue)

    def _blind_guess(self) -> Curve:
        return Curve.flat(min(self.budget, 2.0**60) / (2 * self.cpus), _BLIND_SECONDS)

    def _claimed(self, phase: Phase) -> Curve:
        if phase.state is State.DYING or phase.children:
            return Curve.flat(phase.size, _BLIND_SECONDS)
        if phase.alone:
            return Curve.flat(self.budget, 1e6)
        future = self.forecaster.future(phase)
        if phase.guessing and not phase.size and not future.peak and not phase.light:
            return self._blind_guess()
        return future

    def _fits(
        self, phase: Phase, curve: Curve, outlook: Outlook, now: float, outsiders: bool
    ) -> bool:
        if all(other.children or other.bystander for other in self.started):
            # One leaf can always run, unless it has just made way for another process.
            yielded = outsiders and phase.reached * 1.25 > self.budget
            return not yielded or self._out_of_patience(phase, now)
        return not phase.alone and outlook.fits(curve, self.budget * _OVERBOOK)

    def _break_stall(self, now: float) -> Orders:
        """Start the oldest phase if those that run can only be waiting for it."""
        oldest = next((phase for phase in self.waiting_phases if not phase.held), None)
        if oldest is None or now - oldest.waiting_since < STALL_SECONDS:
            return []
        leaves = [phase for phase in self.started if not (phase.children or phase.bystander)]
        if any(now - phase.progressed_at < STALL_SECONDS for phase in leaves):
            return []
        if leaves:
            readers = (phase for phase in self.waiting_phases if phase.streams and not phase.held)
            oldest = next(readers, None) if any(phase.streams for phase in leaves) else None
        if oldest is None or oldest.restarts and self.short_of_memory or oldest.reserved:
            return []
        self._start(oldest, now)
        return [(Order.START, oldest)]

    def _admit_jobs(self, now: float, slots: int) -> Orders:
        orders: Orders = []
        for job in list(itertools.islice(self.waiting_jobs, _ASSESSED_PER_DECISION)):
            self.forecaster.assess(job)
            self.waiting_jobs[job] = self.waiting_jobs.pop(job)
        for job in [job for job in self.waiting_jobs if job.eager]:
            stuck = not self.started and now - self._changed_at > _PATIENCE
            if not job.cpus or _is_heir(job) or stuck:
                self._start(job, now)
                orders.append((Order.START, job))
        while self.slots.load < slots and (chosen := self._next_job()):
            self._start(chosen, now)
            orders.append((Order.START, chosen))
        return orders

    def _next_job(self) -> Job | None:
        if self.slots.lent >= self.most_lent:
            candidates = [job for job in self.waiting_jobs if _is_heir(job)]
        else:
            candidates = list(self.waiting_jobs)
        too_heavy = self._peak_with_backlog()
        candidates = [job for job in candidates if not job.held and job.expected_peak < too_heavy]
        while candidates:
            best = max(candidates, key=lambda job: (_is_heir(job), job.urgency, -job.serial))
            promised = best.urgency
            self.forecaster.assess(best)
            if best.urgency >= promised:
                return best
        return None

    def _peak_with_backlog(self) -> float:
        """Jobs this heavy would only join the phases that already wait for memory."""
        enough = int(self.cpus * _BACKLOG) + 1
        if not self.short_of_memory or len(self.waiting_phases) < enough:
            return math.inf
        curves = (self.forecaster.expect(phase) for phase in self.waiting_phases if not phase.held)
        peaks = sorted(curve.peak for curve in curves if curve)
        return peaks[enough - 1] * 0.8 if len(peaks) >= enough else math.inf

    def _start(self, node: Node, now: float) -> None:
        self.slots.move(node, State.RUNNING)
        self._changed_at = now
        if isinstance(node, Phase):
            del self.waiting_phases[node]
            self.started[node] = None
            node.clock = node.progressed_at = now
            self.forecaster.start(node)
        elif isinstance(node, Job):
            self._leave_queue(node)

    def _leave_queue(self, job: Job) -> None:
        del self.waiting_jobs[job]
        self.forecaster.leave_queue(job)

    @staticmethod
    def _advance(phase: Phase, now: float) -> None:
        if phase.state is State.RUNNING:
            phase.age += now - phase.clock
        phase.clock = now


_AGING = 0.3


def _is_heir(job: Job) -> bool:
    """Whether it would run in its parent's slot, which nothing else is using."""
    return job.parent is not None and not job.parent.begun_children
