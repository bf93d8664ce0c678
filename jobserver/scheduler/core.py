"""The scheduler's state, the events that change it, and the decision made from it."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jobserver.costs.curve import Curve
from jobserver.scheduler import guard, sharing, tuning
from jobserver.scheduler.budget import Room, seconds_to_next_reading
from jobserver.scheduler.forecast import Forecaster
from jobserver.scheduler.guard import Fault
from jobserver.scheduler.model import DYING, Job, Kind, Node, Order, Phase, Place, Standing, State
from jobserver.scheduler.outsiders import Outsiders
from jobserver.scheduler.plan import Plan
from jobserver.scheduler.queue import Queue
from jobserver.scheduler.sharing import Share
from jobserver.scheduler.slots import Slots, Supply
from jobserver.scheduler.stalls import StallClock, longest_awaited
from jobserver.scheduler.turns import Turns


class Decision(NamedTuple):
    """What the wrapper is to do now."""

    orders: list[tuple[Order, Node]]
    tokens: int  # to have on offer
    load: int  # slots in use, without the tokens that clients hold
    cap: int  # slots that may be in use, with them
    wants_slot: bool  # something could start, if it had one
    short_of_memory: bool  # a CPU went unused, or to lighter work, for want of it
    is_tight: bool  # whatever waits should hold as little memory as it can
    exceeds_cap: bool  # to end a stall
    share: Share  # for the other builds of a named pool


class Scheduler:
    def __init__(self, seed: int = 0) -> None:
        self.slots = Slots()
        self.forecaster = Forecaster()
        self.queue = Queue(self.forecaster)
        self.turns = Turns()
        self.stall = StallClock()
        self.started: dict[Phase, None] = {}  # an ordered set, so that decisions can be repeated
        self.deferred: dict[Node, None] = {}
        self.room = Room(math.inf)
        self.stuck: Phase | None = None  # it is out of memory, and no other phase can make room
        self._outsiders = Outsiders(seed)
        self._refused: list[float] = []  # the peaks of the phases that wait for memory
        self._serials = itertools.count(1)
        self._assess_due = 0.0
        self._seconds_to_spare = math.inf

    # Events

    def add(self, node: Node, parent: Node | None, now: float) -> None:
        node.serial = next(self._serials)
        node.waiting_since = now
        self.slots.attach(node, parent)
        self.forecaster.meet(node)
        self.queue.add(node)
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

    def hold(self, node: Node, unless_stalled: bool = False) -> None:
        """Do not start this node, if it is still at the gate, until it is released."""
        if not node.has_begun:
            self._dequeue(node)
            self.slots.move(node, State.HELD)
            if unless_stalled:
                self.deferred[node] = None

    def release(self, nodes: Sequence[Node]) -> None:
        """They are held, and in the order that their build tool wanted them."""
        for node, serial in zip(nodes, sorted(node.serial for node in nodes), strict=True):
            node.serial = serial
            self._dequeue(node)
            self.slots.move(node, State.WAITING)
            self.queue.add(node)

    def observe(self, phase: Phase, size: float, now: float, starved: float = 0.0) -> None:
        """`starved` is how long the phase has waited for a CPU since it was last observed."""
        phase.advance(now, starved)
        phase.size, phase.returning = size, 0.0
        phase.had_company |= len(self.started) > 1
        if phase.state is State.RUNNING:
            phase.trace.add(phase.age, phase.total)

    def observe_ended(self, phase: Phase) -> None:
        """Its processes have exited. Their memory, and word of how they ended, come a bit later."""
        phase.size, phase.returning = 0.0, phase.returning or phase.size

    def observe_threads(self, phase: Phase, cpus_wanted: float) -> None:
        if phase.gated:
            self.slots.charge(phase, max(1, min(self.slots.supply.cpus, round(cpus_wanted))))

    def cannot_restart(self, phase: Phase) -> None:
        """It has consumed input that it could not read again. If we meant to, it is now paused."""
        phase.restartable = False
        if phase.state is State.RESTARTING:
            self.slots.move(phase, State.PAUSED)

    def conclude(self, phase: Phase, now: float, peak: float = 0.0) -> Curve:
        """Learn from a phase that succeeded. `peak` is the kernel's figure, if there is one."""
        phase.advance(now)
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
        if not guard.deserves_retry(phase, fault, self.room.limit):
            return False
        tries = phase.tries
        self.forecaster.note_cut_short(phase, was_seen=fault is Fault.OUR_KILL)
        tries.count += 1
        tries.kernel_kills += fault is Fault.KERNEL_KILL
        is_worn = tries.count >= tuning.MOST_RESTARTS and not self._outsiders.has_made_way(phase)
        if is_worn or fault is Fault.ALLOCATION or tries.kernel_kills == tuning.MOST_KERNEL_KILLS:
            phase.standing = Standing.ALONE
        del self.started[phase]
        self.slots.move(phase, State.WAITING)
        self.slots.charge(phase, 1)
        self.queue.add(phase)
        phase.kind = Kind.COMPILE  # even a preprocessor has now shown that it needs room
        phase.waiting_since = now
        phase.begin_try()
        return True

    def remove(self, node: Node, now: float) -> None:
        if node.state is State.ENDED:
            return
        self._dequeue(node)
        self.forecaster.part(node)
        if isinstance(node, Phase):
            self.started.pop(node, None)
        elif isinstance(node, Job):
            self.turns.leave(node)
        self.slots.remove(node)
        self.stall.note_progress(now)

    # Questions

    @property
    def waiting(self) -> int:
        """How many jobs and phases want a slot."""
        return len(self.queue.jobs) + len(self.queue.phases) + len(self._paused())

    def next_reading(self, fill_rate: float = 0.0, has_unwatched_jobs: bool = False) -> float:
        """Seconds until memory should be read again. `fill_rate` is the fastest it could go."""
        if self.stuck and self.room.free < fill_rate * tuning.REACTION:
            return tuning.LAST_INTERVAL
        supply = self.slots.supply
        has_unwatched_extras = has_unwatched_jobs and supply.typed_width < supply.cpus
        seconds = seconds_to_next_reading(self.started, self.room, fill_rate, has_unwatched_extras)
        if self.slots.stopping:  # its CPU is about to come free
            return min(seconds, tuning.REACTION / 2)
        return min(seconds, max(self._seconds_to_spare, tuning.REACTION))

    # The decision

    def decide(self, now: float, room: Room, supply: Supply) -> Decision:
        self.turns.step_under_way = supply.step_under_way
        cap, budget = self._share_of_pool(supply, room.budget)
        self.room = room = self._outsiders.follow(room._replace(budget=budget), self.started, now)
        self.slots.open(supply, cap, room.budget, [*self.started, *self.queue.phases], now)
        held_back = guard.beyond_typed_width(self.started, supply.typed_width, room.budget)
        held_back.update(p for p in self.started if self._outsiders.still_yields(p, budget, now))
        held_back = {phase for phase in held_back if phase.may_pause}
        plan = Plan(self.forecaster, self.started, held_back, room, supply.cpus)
        orders = [*self._follow(plan, now), *((Order.START, n) for n in self._admit(plan, now))]
        self._seconds_to_spare = plan.seconds_to_spare()
        ends_stall = list(self._break_stall(now))
        paused = self._paused()
        lends = not self.turns.step_under_way and self._lighter_work_would_fit(plan)
        tokens = self.slots.tokens_to_offer(lends, self.stall.wants_extra_token)
        return Decision(
            orders + ends_stall,
            tokens,
            self.slots.own_load,
            self.slots.cap,
            wants_slot=bool(self.waiting and not (self._refused or paused)),
            short_of_memory=bool(self._refused),
            is_tight=bool(self._refused or paused or self.stuck),
            exceeds_cap=bool(ends_stall) or self.slots.has_given_extra_token,
            share=self._describe(supply, tokens),
        )

    def _follow(self, plan: Plan, now: float) -> Iterator[tuple[Order, Node]]:
        """The orders for the phases that have begun."""
        room = self.room
        also_stopped, victims, stuck = guard.relieve(plan, room, now)
        stopped = {*plan.stopped, *also_stopped}
        if stuck and room.outside_pressure and self._outsiders.make_way(stuck, room.budget, now):
            victims = [stuck] if stuck.restartable and not stuck.children else []
            stopped.add(stuck)
        self.stuck = stuck = None if stuck in stopped and stuck and stuck.may_pause else stuck
        if stuck and not victims and guard.is_hopeless(stuck, room):
            has_company = any(p.size and p.head is not stuck.head for p in self.started)
            if has_company and (itself := guard.making_way(stuck)):
                victims = [itself]
            else:
                yield self._stop(stuck, Order.GIVE_UP, now)
        for phase in victims:
            yield self._stop(phase, Order.RESTART, now)
        for phase in self.started:
            if phase.state is State.RUNNING and phase in stopped and phase.may_pause:
                yield self._stop(phase, Order.PAUSE, now)
        for phase in self._paused():
            needs_cpu = phase.cpus and self.slots.computing and not phase.children
            may_run = not needs_cpu or self.slots.has_room_for(phase)
            if may_run and not (phase in stopped and phase.may_pause):
                yield self._resume(phase, now)

    def _admit(self, plan: Plan, now: float) -> Iterator[Node]:
        if now >= self._assess_due:
            self._assess_due = now + tuning.REACTION
            self.queue.reassess_some()
        for job in [job for job in self.queue.jobs if job.eager]:
            if not job.cpus or job.reuses_parent_slot:
                yield self._start(job, now)
        if self.slots.is_full and self.queue.phases:
            return
        # Temporaries on tmpfs go only when their job ends, so those jobs must end first.
        is_cluttered = self.room.temporaries > self.room.budget * tuning.TEMPORARIES_SHARE
        paused, refused = len(self._paused()), len(plan.refused)

        def may_start(job: Job) -> bool:
            # One that would only join the phases that wait would take memory from them.
            ahead = sum(
                peak * tuning.LIGHTER < job.expected_peak for peak in plan.refused[refused:]
            )
            is_in_turn = self.turns.step_under_way and bool(job.spawner)
            has_slot = self.slots.has_room_for_job(job, paused, own_slot_only=is_in_turn)
            return (
                has_slot and ahead <= max(2, self.slots.supply.cpus / 4) and self.turns.allows(job)
            )

        for node in () if self.slots.is_full else self.queue.in_order(may_start):
            if isinstance(node, Phase) and not (
                self.slots.has_room_for(node)
                and not self._outsiders.still_yields(node, self.room.budget, now)
                and not (is_cluttered and not node.has_temporaries and self._can_declutter())
                and plan.admits(node)
            ):
                continue
            yield self._start(node, now)
            if self.slots.is_full:
                break
        self._refused = plan.refused[refused:]

    def _can_declutter(self) -> bool:
        return bool(self.started) or any(phase.has_temporaries for phase in self.queue.phases)

    def _lighter_work_would_fit(self, plan: Plan) -> bool:
        """A make cannot take a job back, so it gets a lent token only if that may be of use."""
        paused = (plan.claims[phase].future.peak for phase in self._paused())
        heaviest, lightest = max([0.0, *self._refused, *paused]), self.forecaster.lightest_peak
        return lightest < heaviest * tuning.LIGHTER and lightest <= plan.free

    def _break_stall(self, now: float) -> Iterator[tuple[Order, Node]]:
        if not self.stall.is_stalled or any(phase.state in DYING for phase in self.started):
            return
        nodes = (*self._paused(), *self.queue.phases, *self.queue.jobs, *self.deferred)
        node = longest_awaited(node for node in nodes if not self._outsiders.has_made_way(node))
        if isinstance(node, Phase) and node.state is State.PAUSED:
            node.standing = Standing.AWAITED
            yield self._resume(node, now)
        elif node:
            yield Order.START, self._start(node, now)
        self.stall.note_broken(now, by_an_order=node is not None)

    def _share_of_pool(self, supply: Supply, budget: float) -> tuple[int, float]:
        before, after = supply.other_builds
        if not (before or after):
            return supply.cpus, budget
        ours = sharing.divide(before, self._describe(supply, supply.tokens_offered), after, budget)
        # Fairness holds back further phases; it never takes the room of the largest one.
        largest = max((self.forecaster.future(phase).peak for phase in self.started), default=0)
        return ours.slots, min(budget, max(ours.memory, 2 * largest))

    def _describe(self, supply: Supply, offered: int) -> Share:
        used = self.slots.own_load + supply.tokens_out
        waiting = self.waiting - len(self.queue.phases) * bool(self._refused)
        waiting += supply.has_token_client and not offered  # it has taken all, and may want more
        peaks = sum(phase.future.peak if phase.future else phase.size for phase in self.started)
        held = sum(phase.size for phase in self.started)
        wanted = sharing.UNBOUNDED if self._refused else round(peaks)
        return Share(
            supply.cpus, max(0, used + offered), max(1, used + waiting), round(held), wanted
        )

    def _paused(self) -> list[Phase]:
        return [phase for phase in self.started if phase.state is State.PAUSED]

    def _dequeue(self, node: Node) -> None:
        self.queue.discard(node)
        self.deferred.pop(node, None)

    def _start(self, node: Node, now: float) -> Node:
        self._dequeue(node)
        if isinstance(node, Job):
            self.turns.note_start(node)
        elif isinstance(node, Phase):
            self.started[node] = None
            node.clock = now
        self.forecaster.start(node)
        self.slots.move(node, State.RUNNING)
        self.stall.note_progress(now)
        return node

    def _resume(self, phase: Phase, now: float) -> tuple[Order, Node]:
        phase.clock = now
        self.slots.move(phase, State.RUNNING)
        return Order.RESUME, phase

    def _stop(self, phase: Phase, order: Order, now: float) -> tuple[Order, Node]:
        phase.advance(now)
        phase.waiting_since = now
        after = {Order.PAUSE: State.PAUSED, Order.RESTART: State.RESTARTING}
        self.slots.stop(phase, after.get(order, State.GIVEN_UP), now)
        return order, phase
