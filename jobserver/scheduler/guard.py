"""For forecasts that were wrong: what to do when the leader has no room for its next step."""

import math
from collections.abc import Collection, Iterable
from enum import Enum
from typing import NamedTuple

from jobserver.scheduler import tuning
from jobserver.scheduler.budget import Room
from jobserver.scheduler.model import Kind, Phase, Standing, State
from jobserver.scheduler.plan import Claim, Plan


class Fault(Enum):
    """The evidence that a death was about memory. The values are those in the journal."""

    OUR_KILL = "us"
    KERNEL_KILL = "killed"  # SIGKILL, and the kernel's count of OOM kills rose
    GUARD = "guard"  # a signal from outside, to the largest phase, while memory was nearly full
    ALLOCATION = "allocation"  # the compiler said that it could not allocate


class Relief(NamedTuple):
    """What the guard adds to the plan."""

    stopped: Collection[Phase] = ()  # to pause
    victims: Collection[Phase] = ()  # to kill and queue again
    stuck: Phase | None = None  # it is out of memory, and no other phase can make room for it


def relieve(plan: Plan, room: Room, now: float) -> Relief:
    """Wait for another phase, else use the margin, else restart whatever has least to lose."""
    claims = [c for c in plan.claims.values() if not (c.phase.is_ending or c.phase.reserved)]
    eldest = max(claims, key=lambda c: (not c.phase.children, c.phase.head.age), default=None)
    leader = plan.leader or eldest
    if not leader or leader.step <= plan.free - _kept_for_steady(leader, claims, room):
        return Relief(victims=_to_thin_out(plan, now))
    phase, others = leader.phase, [claim.phase for claim in claims if claim is not leader]
    dying = sum(each.size + each.returning for each in plan.claims if each.is_ending)
    shortfall = leader.step - plan.free - dying
    victims = _cheapest(others, phase, max(shortfall, 1))
    loss = sum(victim.age for victim in victims)
    # No phase gets past the overdraft. If half of the rest is gone too, pausing has not helped.
    is_overrun = plan.free + dying < -(room.overdraft + room.margin) / 2
    wait = math.inf if is_overrun else _seconds_until_room(leader, plan, dying)
    is_short = wait * (len(plan.stopped) + 1) < loss * tuning.WASTE_WEIGHT
    is_worth_waiting = wait < math.inf and (is_short or not 0 < loss <= phase.head.age)
    if phase.may_pause and leader.step and (is_worth_waiting or (dying and shortfall <= 0)):
        return Relief([phase])
    if shortfall <= 0:
        return Relief()
    # In the margin every other phase has to pause, where a restart would have stopped only one.
    idle = leader.future.seconds * (len(others) - 1)
    fits_margin = others and leader.step <= plan.free + room.overdraft
    if fits_margin and (not victims or idle < loss * tuning.WASTE_WEIGHT):
        return Relief(others)
    growing = [claim.phase for claim in claims if claim.step and claim is not leader]
    if phase.head is not phase and loss > phase.head.age and (itself := making_way(phase)):
        return Relief(growing, [itself])  # or two links would restart each other in turn
    if victims:
        return Relief([phase, *growing], victims)
    strangers = (other for other in others if other.head is not phase.head)
    is_crowded = any(other.size > room.budget * tuning.NOTABLE for other in strangers)
    if is_crowded and (itself := making_way(phase)):
        return Relief(growing, [itself])
    return Relief(growing, stuck=None if dying else phase)


def _kept_for_steady(leader: Claim, claims: list[Claim], room: Room) -> float:
    """Those that have all but stopped growing still get the rest, and some room to be wrong."""
    steady = [claim for claim in claims if not claim.is_growing] if leader.is_growing else []
    eldest = max((claim.phase for claim in steady), key=lambda phase: phase.age, default=None)
    cushion = max(0.0, eldest.size * tuning.PEAK_ERROR - room.overdraft) if eldest else 0.0
    return cushion + sum(claim.need for claim in steady)


def _seconds_until_room(leader: Claim, plan: Plan, dying: float) -> float:
    """Until a phase that runs has freed what the leader needs to pass its peak, or has ended."""
    missing, times = leader.need - plan.free - dying, [math.inf]
    for phase, claim in plan.claims.items():
        goes_on = not (claim is leader or phase in plan.stopped or phase.is_ending)
        has_room = claim.need <= max(plan.free, 0.0) + dying
        # A step may never end, and a parent may be waiting for the leader.
        will_end = phase.kind in (Kind.COMPILE, Kind.LIGHT) and not phase.children
        if goes_on and has_room and will_end and not (claim.is_growing and phase.guessing):
            points = zip(claim.future.times, claim.future.sizes, strict=True)
            freeing = (time for time, size in points if size <= phase.size - missing)
            times.append(next(freeing, claim.future.seconds))
    return min(times)


def _to_thin_out(plan: Plan, now: float) -> list[Phase]:
    """A phase to restart, if so many are paused that only one at a time can pass its peak.

    That happens when like files of unknown size all start together, as in a first build.
    """
    paused = [phase for phase in plan.stopped if phase.state is State.PAUSED and phase.teaches]
    is_jammed = len(paused) >= max(tuning.LEAST_JAMMED, len(plan.claims) / 2)
    if not is_jammed or any(phase.is_ending for phase in plan.claims):
        return []
    idle = (p for p in paused if now - p.waiting_since > p.age / 2)
    unknown = [p for p in idle if not p.tries.count and (p.guessing or not p.remembered)]
    return _cheapest(sorted(unknown, key=lambda phase: phase.serial), None, shortfall=1)


def _cheapest(phases: Iterable[Phase], leader: Phase | None, shortfall: float) -> list[Phase]:
    """Those that lose the least work for the memory that they free."""
    candidates = [
        unit
        for unit in dict.fromkeys(_unit(phase, leader) for phase in phases)
        if unit.restartable and unit.total and not (leader and leader in unit.phases_below())
    ]
    candidates.sort(key=lambda phase: phase.age * (1 + phase.tries.count) / phase.total)
    victims = []
    for phase in candidates:
        if shortfall > 0:
            victims.append(phase)
            shortfall -= phase.total
    return victims


def _unit(phase: Phase, leader: Phase | None) -> Phase:
    """A link goes with its children: it would keep its memory while they waited."""
    head = phase.head
    return head if head.restartable and not (leader and leader.head is head) else phase


def making_way(phase: Phase) -> Phase | None:
    """What to restart, for it to try again later. A step that never ends must not keep it at it."""
    unit = _unit(phase, None)
    return unit if unit.restartable and unit.tries.count < 2 * tuning.MOST_RESTARTS else None


def is_hopeless(phase: Phase, room: Room) -> bool:
    """Whether the kernel is about to kill a compile that no other phase can make room for.

    Swap is never part of the budget, but a compile that would have finished in it still should.
    """
    if phase.state is not State.RUNNING or phase.kind is Kind.STEP or not phase.gated:
        return False
    reach = phase.trace.growth(tuning.REACTION) * tuning.SHORTEST_INTERVAL / 2  # until our kill
    is_large = phase.size > room.limit * tuning.NOTABLE
    return is_large and room.free < tuning.LAST_MARGIN + reach and not room.may_swap


def deserves_retry(phase: Phase, fault: Fault, limit: float) -> bool:
    if phase.state is State.GIVEN_UP or not phase.restartable:
        return False
    if fault is Fault.ALLOCATION:
        return phase.standing is not Standing.ALONE
    if fault is Fault.KERNEL_KILL:
        # Against the limit, not the budget: what others hold now may be free for the next try.
        had_it_all = not phase.had_company and phase.trace.peak > limit * (1 - tuning.MOST_MARGIN)
        return phase.tries.kernel_kills < tuning.MOST_KERNEL_KILLS and not had_it_all
    return True


def beyond_typed_width(phases: Iterable[Phase], typed_width: float, budget: float) -> set[Phase]:
    """The phases to pause while they are still small, since we could not take their memory back.

    Unless its history says how large it gets, only as many of those may grow large as the build
    would have run without us.
    """
    blind = (phase for phase in phases if phase.guessing or not phase.remembered)
    unknown = [phase for phase in blind if phase.teaches and not phase.restartable]
    if len(unknown) <= typed_width:
        return set()
    extra = sorted(unknown, key=lambda phase: -phase.trace.peak)[int(typed_width) :]
    soon = sum(p.size + p.trace.growth(tuning.RECENT) * tuning.REACTION for p in extra)
    return set(extra) if soon > budget * tuning.NOTABLE else set()
