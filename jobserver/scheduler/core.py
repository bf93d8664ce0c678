"""The scheduler's state, the events that change it, and the decision made from it."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jobserver.costs.curve import Curve
from jobserver.scheduler import tuning
from jobserver.scheduler.admission import Admission, reuses_parent_slot
from jobserver.scheduler.budget import Room, is_hopeless
from jobserver.scheduler.forecast import Forecaster
from jobserver.scheduler.nodes import DYING, Job, Kind, Node, Order, Phase, Place, State
from jobserver.scheduler.outsiders import Outsiders
from jobserver.scheduler.pacing import seconds_to_next_reading
from jobserver.scheduler.relief import last_victim, relieve, to_thin_out
from jobserver.scheduler.retries import Fault, deserves_retry
from jobserver.scheduler.slots import Slots
from jobserver.scheduler.stalls import Activity, StallClock, longest_awaited
from jobserver.scheduler.turns import Turns
from jobserver.scheduler.waste import Waste
from jobserver.scheduler.widening import beyond_typed_width

Orders = list[tuple[Order, Node]]


class Demand(NamedTuple):
    """What the build's tree uses and wants, for whoever hands out the slots."""

    load: int  # slots in use, without the tokens that clients hold
    waiting_jobs: int
    waiting_phases: int
    paused: int
    short_of_memory: bool  # a CPU went unused, or to lighter work, for want of it
    most_lent: int  # how many tokens of jobs that wait for memory may go to other jobs now
    extra_token: bool  # offer one above the cap, to end a stall
    stalls_broken: int  # by starting or resuming something
    holds_up_jobs: bool  # jobs that have slots may be idle, behind a phase that has none

    @property
    def wanted(self) -> int:
        return self.waiting_jobs + self.waiting_phases + self.paused


class Scheduler:
    """`most_jobs` bounds the jobs under way, running or not, where processes or room are scarce."""

    def __init__(self, cpus: int, seed: int = 0, most_jobs: float = math.inf) -> None:
        self.cpus = cpus
        self.slots = Slots()
        self.forecaster = Forecaster()
        self.turns = Turns()
        # Dictionaries as ordered sets, so that decisions can be repeated.
        self.started: dict[Phase, None] = {}
        self.waiting_phases: dict[Phase, None] = {}
        self.waiting_jobs: dict[Job, None] = {}
        self.alone_and_out_of_memory: Phase | None = None
        self.cluster_is_full = False  # then jobs that would compile through sccache wait
        self.most_jobs = most_jobs
        self._typed_width = math.inf
        self.room = Room(math.inf)
        self._outsiders = Outsiders(seed)
        self._waste = Waste()
        self._stall = StallClock()
        self._stalls_broken = 0
        self._make_wants_token = False
        self._extra_token = False
        self._heaviest_refused = 0.0  # the peak of a phase that waits for memory
        self._stopping: dict[Phase, float] = {}  # until when each may not have had our signal yet
        self._serials = itertools.count(1)
        self._has_news = False  # a reading since relief was last considered
        self._assess_due = 0.0

    # Events

    def set_widths(self, cpus: int, typed_width: float) -> None:
        """`typed_width` is how many jobs the build would run at once without us."""
        self.cpus, self._typed_width = cpus, typed_width

    def learn_from_history(self, source: str, tool: str, curve: Curve) -> None:
        self.forecaster.learn_from_history(source, tool, curve)

    def add(self, node: Node, parent: Node | None, now: float) -> None:
        node.serial = next(self._serials)
        node.waiting_since = now
        node.position = node.position or (parent and parent.position) or node.serial
        self.slots.attach(node, parent)
        self.forecaster.meet(node)
        self._enqueue(node)
        if isinstance(node, Job):
            self.turns.join(node)

    def place(self, job: Job, place: Place) -> None:
        """Its build tool's own order has become known."""
        job.place = place
        self.turns.join(job)

    def adopt(self, phase: Phase, now: float, age: float) -> None:
        """Watch a phase that started without asking."""
        self.add(phase, None, now)
        self._start(phase, now)
        phase.age = age

    def hold(self, node: Node) -> None:
        """Do not start this node, if it is still at the gate, until it is released."""
        if node.state is State.WAITING:
            self._dequeue(node)
            self.slots.move(node, State.HELD)

    def release(self, jobs: Sequence[Node]) -> None:
        """`jobs` are held, and in the order that their build tool wanted them."""
        for job, serial in zip(jobs, sorted(job.serial for job in jobs), strict=True):
            job.position = serial if job.position == job.serial else job.position
            job.serial = serial
            self.slots.move(job, State.WAITING)
            self._enqueue(job)

    def observe(self, phase: Phase, size: float, now: float, starved: float = 0.0) -> None:
        """`starved` is how long the phase has waited for a CPU since it was last observed."""
        self._advance(phase, now, starved)
        phase.size, phase.returning = size, 0.0
        phase.had_company |= len(self.started) > 1
        self._has_news = True
        if phase.state is State.RUNNING:
            phase.trace.add(phase.age, phase.total)

    def observe_ended(self, phase: Phase) -> None:
        """Its processes have exited. Their memory, and word of how they ended, come a bit later."""
        phase.size, phase.returning = 0.0, phase.returning or phase.size

    def observe_threads(self, phase: Phase, cpus_wanted: float) -> None:
        if phase.gated:
            self.slots.charge(phase, max(1, min(self.cpus, round(cpus_wanted))))

    def observe_activity(self, activity: Activity, make_wants_token: bool, now: float) -> None:
        """`make_wants_token`: a make runs fewer jobs than its own -j, and the pool is empty."""
        self._stall.observe(activity, now)
        self._make_wants_token = make_wants_token
        self._extra_token = False

    def cannot_restart(self, phase: Phase) -> None:
        """It has consumed input that it could not read again. If we meant to, it is now paused."""
        phase.restartable = False
        self._has_news = True
        if phase.state is State.RESTARTING:
            self.slots.move(phase, State.PAUSED)

    def conclude(self, phase: Phase, now: float, peak: float = 0.0) -> Curve:
        """Learn from a phase that succeeded. `peak` is the kernel's figure, if there is one."""
        self._advance(phase, now)
        self._waste.keep(phase.age)
        trace = phase.trace
        trace.add(max(phase.age, 1e-3), trace.sizes[-1] if trace.peak else peak)
        curve = trace.curve().simplified()
        if peak > curve.peak > 0:
            curve = Curve(curve.times, [peak if s == curve.peak else s for s in curve.sizes])
        if phase.teaches:
            self.forecaster.learn(phase, curve)
        return curve

    def retry(self, phase: Phase, fault: Fault, now: float) -> bool:
        """A phase has died for want of memory. Returns whether it now waits for another try."""
        if not deserves_retry(phase, fault, self.room.limit):
            return False
        tries = phase.tries
        if tries.count or not tries.thinned_out:
            self._waste.lose(phase.age, self.room.budget)
        if phase.trace.peak >= tries.reached:
            growth = 1.0 if fault is Fault.OUR_KILL else tuning.GROWTH_UNSEEN
            phase.whole = None
            tries.curve = self.forecaster.whole(phase).scaled(growth)
            tries.reached = phase.trace.peak * growth
        tries.count += 1
        tries.kernel_kills += fault is Fault.KERNEL_KILL
        tries.alone |= fault is Fault.ALLOCATION or tries.kernel_kills == tuning.MOST_KERNEL_KILLS
        tries.alone |= tries.count >= tuning.MOST_RESTARTS and not phase.yielding
        self.forecaster.stop(phase)
        del self.started[phase]
        self.slots.move(phase, State.WAITING)
        self.slots.charge(phase, 1)
        self._enqueue(phase)
        phase.kind = Kind.COMPILE  # even a preprocessor has now shown that it needs room
        phase.waiting_since = now
        phase.begin_try()
        return True

    def remove(self, node: Node, now: float) -> None:
        if node.state is State.ENDED:
            return
        self._dequeue(node)
        if isinstance(node, Phase):
            self.forecaster.stop(node)
            self.started.pop(node, None)
        elif isinstance(node, Job):
            self.turns.leave(node)
            if not node.has_begun:
                self.forecaster.leave_queue(node)
        self.slots.remove(node)
        self._stall.note_progress(now)

    # Questions

    @property
    def root(self) -> Node:
        """The command's own slot."""
        return self.slots.root

    @property
    def most_lent(self) -> int:
        """How many jobs may wait for memory, while other jobs use their slots."""
        wanted = tuning.LENT_PER_CPU * self.cpus + tuning.LEAST_LENT
        return int(max(0, min(wanted, self.most_jobs - self.cpus)))

    def demand(self) -> Demand:
        paused = [phase for phase in self.started if phase.state is State.PAUSED]
        lends = not self.turns.step_under_way and self._lighter_work_would_fit(paused)
        return Demand(
            self.slots.load,
            len(self.waiting_jobs),
            len(self.waiting_phases),
            len(paused),
            bool(self._heaviest_refused),
            self.most_lent if lends else 0,
            self._extra_token,
            self._stalls_broken,
            any(phase.holds_up_jobs for phase in itertools.chain(self.waiting_phases, paused)),
        )

    def phases_beside_a_sibling(self, waiting_too: bool) -> int:
        """How many phases share a parent with an earlier one."""
        phases = [*self.started, *(self.waiting_phases if waiting_too else ())]
        parents = [phase.parent for phase in phases if phase.parent]
        return len(parents) - len(set(parents))

    def expected(self, phase: Phase) -> Curve | None:
        """The whole curve of a phase, as far as anything is known."""
        return self.forecaster.whole(phase) if phase.trace.peak else self.forecaster.expect(phase)

    def peaks_ahead(self) -> list[float]:
        return [self.forecaster.future(phase).peak for phase in self.started]

    def next_reading(self, fill_rate: float = 0.0, has_unwatched_jobs: bool = False) -> float:
        """Seconds until memory should be read again. `fill_rate` is the fastest it could go."""
        room = self.room
        interval = seconds_to_next_reading(self.started, room.budget)
        if self._stopping:
            interval = min(interval, tuning.STOPPING_INTERVAL)
        if fill_rate:
            interval = min(interval, room.free / fill_rate / tuning.READINGS_AT_FULL_SPEED)
            if has_unwatched_jobs and self._typed_width < self.cpus:
                # One of them may be a heavy step, which has to be found while it is small.
                interval = min(interval, room.budget * tuning.UNRECOVERABLE_SHARE / fill_rate)
        if self.alone_and_out_of_memory and room.free < fill_rate * tuning.LAST_STRETCH:
            return tuning.LAST_INTERVAL
        return max(interval, tuning.SHORTEST_INTERVAL)

    def next_look_at_activity(self) -> float:
        """The time at which `observe_activity` is next worth its cost."""
        return self._stall.next_look

    # The decision

    def decide(self, now: float, room: Room, slots: int, spare: int = 0) -> Orders:
        """What to do now.

        `slots` is what the tree may fill: the cap less the tokens that clients hold. Phases may
        also use `spare` slots, whose holders are waiting for them.
        """
        if room.budget != self.room.budget:
            self._has_news = True
            # The budget dips while a phase's memory is on its way back. That is no outside process.
            if not any(phase.returning for phase in self.started):
                self._outsiders.note_budget(room.budget, now)
        self.room = room._replace(overdraft=0.0) if self._outsiders.are_moving(now) else room
        self._stopping = {phase: until for phase, until in self._stopping.items() if until > now}
        reserve = self._waste.reserve(self.started, room.budget)
        admission = Admission(self.forecaster, self.started, room, reserve, self.cpus)
        orders = self._keep_inside_budget(admission, reserve, now, slots + spare)
        if now >= self._assess_due:
            self._assess_due = now + tuning.ASSESS_SECONDS
            self._reassess_some()
        started = [*self._start_eager_jobs(now), *self._admit(admission, now, slots, spare)]
        return [*orders, *((Order.START, node) for node in started), *self._break_stall(now)]

    def _lighter_work_would_fit(self, paused: Sequence[Phase]) -> bool:
        """A make cannot take a job back, so it gets a lent token only if that may be of use."""
        peaks = (self.forecaster.future(phase).peak for phase in paused)
        lightest = self.forecaster.lightest_peak
        if lightest >= max([self._heaviest_refused, *peaks]) * tuning.AS_HEAVY:
            return False
        return lightest + sum(phase.size for phase in self.started) <= self.room.budget

    def _has_cpu(self, phase: Phase, slots: int) -> bool:
        lingering = len(self._stopping) - (phase in self._stopping)
        return self.slots.load < slots and self.slots.computing + lingering < self.cpus

    def _keep_inside_budget(
        self, admission: Admission, reserve: float, now: float, slots: int
    ) -> Orders:
        phases, room = list(self.started), self.room
        has_news, self._has_news = self._has_news, False
        too_wide = beyond_typed_width(phases, self._typed_width, room.budget)
        all_run = all(phase.state is State.RUNNING for phase in phases)
        is_tight = (
            has_news and sum(phase.size for phase in phases) >= room.budget * tuning.WORTH_A_LOOK
        )
        if all_run and not (is_tight or too_wide or self.alone_and_out_of_memory):
            return []
        stopped, victims, alone = relieve(
            phases, too_wide, room, reserve, self.forecaster.future, admission.outlook
        )
        if not victims:
            victims = to_thin_out(stopped - too_wide, phases, now)
            for phase in victims:
                phase.tries.thinned_out = True
        if alone and room.outside_pressure and self._outsiders.make_way(alone, room.budget, now):
            victims = [alone] if alone.restartable and not alone.children else []
        stopped.update(p for p in phases if self._outsiders.still_yields(p, room.budget, now))
        # A phase with gated children waits for them, and stopping it would stop them too.
        stopped = {
            phase for phase in stopped if not (phase.awaited or phase.children or phase.has_workers)
        }
        self.alone_and_out_of_memory = alone = None if alone in stopped else alone
        orders: Orders = []
        if alone and not victims and is_hopeless(alone, room):
            if victim := last_victim(alone, phases):
                victims = [victim]
            else:
                self._stop(alone, State.GIVEN_UP, now)
                orders.append((Order.GIVE_UP, alone))
        for phase in victims:
            self._stop(phase, State.RESTARTING, now)
            orders.append((Order.RESTART, phase))
        for phase in phases:
            if phase.state is State.RUNNING and phase in stopped:
                self._stop(phase, State.PAUSED, now)
                orders.append((Order.PAUSE, phase))
        for phase in phases:
            needs_cpu = phase.cpus and self.slots.computing and not phase.children
            may_run = not needs_cpu or self._has_cpu(phase, slots)
            if phase.state is State.PAUSED and phase not in stopped and may_run:
                self._resume(phase, now)
                orders.append((Order.RESUME, phase))
        return orders

    def _reassess_some(self) -> None:
        """A few at a time, so that a decision's cost is bounded."""
        for job in list(itertools.islice(self.waiting_jobs, tuning.ASSESSED_AT_ONCE)):
            if not job.remembered:
                self.forecaster.assess(job)
            self.waiting_jobs[job] = self.waiting_jobs.pop(job)

    def _start_eager_jobs(self, now: float) -> Iterator[Node]:
        for job in [job for job in self.waiting_jobs if job.eager]:
            if not job.cpus or reuses_parent_slot(job):
                self._start(job, now)
                yield job

    def _admit(self, admission: Admission, now: float, slots: int, spare: int) -> Iterator[Node]:
        if not self.waiting_phases:
            self._heaviest_refused = 0.0
        if self.slots.load >= slots + spare or not (self.waiting_phases or self.waiting_jobs):
            return
        waiting = admission.in_turn(self.waiting_phases, self.waiting_jobs, self.turns.allows, now)
        for node in waiting:
            if isinstance(node, Phase):
                admitted = (
                    self._has_cpu(node, slots + spare)
                    and not self._outsiders.still_yields(node, self.room.budget, now)
                    and admission.admits_phase(node)
                )
            else:
                assert isinstance(node, Job)
                may_lend = reuses_parent_slot(node) or self._may_lend_to(node, slots)
                may_lend &= not (self.cluster_is_full and node.cached)
                admitted = self.slots.load < slots and may_lend and admission.admits_job(node)
            if admitted:
                self._start(node, now)
                yield node
                if self.slots.load >= slots + spare:
                    break
        self._heaviest_refused = max(admission.backlog, default=0.0)

    def _may_lend_to(self, job: Job, slots: int) -> bool:
        """In a slot that an earlier job has lent, a job gets ahead of its turn."""
        if job.spawner and self.turns.step_under_way:
            paused = sum(phase.state is State.PAUSED for phase in self.started)
            return self.slots.load + self.slots.lent + paused < slots
        return self.slots.lent <= self.most_lent

    def _break_stall(self, now: float) -> Orders:
        if not self._stall.is_stalled or any(phase.state in DYING for phase in self.started):
            return []
        paused = (phase for phase in self.started if phase.state is State.PAUSED)
        node = longest_awaited(paused, [*self.waiting_phases, *self.waiting_jobs])
        orders: Orders = []
        if isinstance(node, Phase) and node.state is State.PAUSED:
            node.awaited = True
            self._resume(node, now)
            orders.append((Order.RESUME, node))
        elif node:
            self._start(node, now)
            orders.append((Order.START, node))
        elif self._make_wants_token:
            self._extra_token = True
        else:
            self._stall.note_progress(now)  # it is not waiting for us
            return []
        self._stalls_broken += len(orders)
        self._stall.note_broken(now)
        return orders

    def _enqueue(self, node: Node) -> None:
        if isinstance(node, Phase):
            self.waiting_phases[node] = None
        elif isinstance(node, Job):
            self.waiting_jobs[node] = None
            self.forecaster.assess(node)

    def _dequeue(self, node: Node) -> None:
        if isinstance(node, Phase):
            self.waiting_phases.pop(node, None)
        elif isinstance(node, Job):
            self.waiting_jobs.pop(node, None)

    def _start(self, node: Node, now: float) -> None:
        self._dequeue(node)
        if isinstance(node, Job):
            self.turns.note_start(node)
        self.slots.move(node, State.RUNNING)
        self._stall.note_progress(now)
        if isinstance(node, Phase):
            self._stopping.pop(node, None)
            self.started[node] = None
            node.clock = now
            self.forecaster.start(node)
        elif isinstance(node, Job):
            self.forecaster.leave_queue(node)

    def _resume(self, phase: Phase, now: float) -> None:
        phase.clock = now
        self._stopping.pop(phase, None)
        self.slots.move(phase, State.RUNNING)

    def _stop(self, phase: Phase, state: State, now: float) -> None:
        self._advance(phase, now)
        phase.waiting_since = now
        if phase.state is State.RUNNING and phase.cpus:
            self._stopping[phase] = now + tuning.REACTION
        self.slots.move(phase, state)

    @staticmethod
    def _advance(phase: Phase, now: float, starved: float = 0.0) -> None:
        if phase.state is State.RUNNING:
            phase.age += max(0.0, now - phase.clock - starved)
        phase.clock = now
