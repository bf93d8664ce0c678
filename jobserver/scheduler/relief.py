"""Keeps the phases that have started inside the budget when their forecasts turn out wrong.

A pause loses no work but frees nothing, and passing a peak is what frees memory. So the growing
phase that is nearest to its peak leads, and the others may grow only into room that it will not
need. A restart is for when no phase can go on, or when waiting would cost more than it loses.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from jobserver.costs.curve import Curve
from jobserver.scheduler import tuning
from jobserver.scheduler.budget import Room
from jobserver.scheduler.nodes import Kind, Phase, State
from jobserver.scheduler.outlook import Outlook
from jobserver.system.limits import FILL_RATE


class Relief(NamedTuple):
    """What to do about the phases that have started."""

    stopped: set[Phase]  # those that should be paused now; the rest may run
    victims: list[Phase]  # to kill and queue again
    alone_and_out_of_memory: Phase | None = None  # no other phase can make room for it


class _Claim:
    """How many more bytes a phase wants."""

    __slots__ = ("future", "is_growing", "need", "phase", "progress", "step")

    def __init__(self, phase: Phase, future: Curve) -> None:
        size = phase.size
        # What a link grows by while it waits is its children's, and they claim it themselves.
        future = Curve.flat(size, future.seconds) if phase.children else future
        self.phase, self.future = phase, future
        growth = 0.0 if phase.children else phase.trace.growth(tuning.RECENT)
        step = min(growth, FILL_RATE) * tuning.REACTION
        need = future.peak - size
        if need > size * tuning.GROWING:
            step = max(step, future.at(min(tuning.REACTION, future.seconds)) - size)
        self.step = step  # before we could stop it
        self.need = need + step  # to pass its peak, where it will still look as if it grew
        self.is_growing = max(need, step) > size * tuning.GROWING
        self.progress = size / (size + self.need + 1)

    def seconds_to_free(self, amount: float) -> float:
        enough = self.phase.size - amount
        points = zip(self.future.times, self.future.sizes, strict=True)
        return next((time for time, size in points if size <= enough), self.future.seconds)


def relieve(
    phases: Sequence[Phase],
    too_wide: set[Phase],
    room: Room,
    reserve: float,
    future_of: Callable[[Phase], Curve],
    outlook: Callable[[], Outlook],
) -> Relief:
    """`too_wide` are paused whatever the memory. Only the leader may use the `reserve`."""
    dying = sum(p.size + p.returning for p in phases if p.is_ending)
    free = room.budget - sum(phase.size for phase in phases)
    claims = [
        _Claim(phase, future_of(phase))
        for phase in phases
        if not (phase.is_ending or phase.reserved or phase in too_wide)
    ]
    if not claims:
        return Relief(set(too_wide), [])
    leader = _leader(claims, free)
    leader = _step_in_the_way(leader, claims, room) or leader
    others = [claim for claim in claims if claim is not leader]
    steady = [claim for claim in others if not claim.is_growing]
    followers = sorted((c for c in others if c.is_growing), key=lambda claim: -claim.progress)

    stopped = set(too_wide)
    # In a pair, keeping the leader's room says it all. A preprocessor is too small to count.
    is_pair = sum(claim.phase.kind is not Kind.LIGHT for claim in claims) == 2
    if followers and not (is_pair or outlook().stays_under(room.budget * tuning.SLACK_TO_RESUME)):
        stopped |= _overbooked([leader, *steady], followers, room.budget)
    followers = [claim for claim in followers if claim.phase not in stopped]
    ahead, behind, spare = _line_up(leader, steady, followers, free)
    if is_pair:  # with no third phase to free memory, a peak just above its forecast is a restart
        elder = max(claims, key=lambda claim: claim.phase.age)
        cushion = max(0.0, elder.future.peak * tuning.PEAK_ERROR - room.overdraft)
        if elder is leader:
            reserve = max(reserve, cushion)
        elif not elder.is_growing:
            spare -= cushion
    if leader.phase.guessing and not any(_can_restart(claim.phase) for claim in followers):
        reserve = max(reserve, room.budget * tuning.BLIND_SHARE - leader.phase.size - leader.need)
    stopped |= _out_of_room(leader, ahead, behind, spare, reserve)
    if spare >= leader.step:
        return Relief(stopped, [])
    if dying and free + dying >= leader.step:
        return Relief({*stopped, leader.phase}, [])
    return _make_room(leader, others, stopped, free, dying, room)


def to_thin_out(stopped: Collection[Phase], started: Collection[Phase], now: float) -> list[Phase]:
    """A paused phase to restart, if so many are paused that only one at a time can pass its peak.

    That happens when like files of unknown size all start together, as in a first build.
    """
    heavy = [phase for phase in started if phase in stopped and phase.teaches]
    is_jammed = len(heavy) >= max(tuning.LEAST_JAMMED, len(started) * tuning.JAMMED_SHARE)
    if not is_jammed or any(phase.is_ending for phase in started):
        return []
    idle = [
        phase
        for phase in heavy
        if phase.state is State.PAUSED
        and now - phase.waiting_since > phase.age * tuning.IDLE_PER_AGE
        and not phase.tries.count
        and (phase.guessing or not phase.remembered)
    ]
    return _choose_victims(idle, None, shortfall=1)


def _leader(claims: Sequence[_Claim], free: float) -> _Claim:
    """The nearest to its peak, or the largest if that peak is only a guess."""
    # However little a phase has left to climb, it still counts if there is no room for that.
    growing = [claim for claim in claims if claim.is_growing or claim.need > max(free, 0.0)]
    if not growing:
        return max(claims, key=lambda claim: (not claim.phase.children, claim.phase.age))
    leader = max(growing, key=lambda claim: claim.progress)
    return max(growing, key=lambda claim: claim.phase.size) if leader.phase.guessing else leader


def _step_in_the_way(leader: _Claim, claims: Sequence[_Claim], room: Room) -> _Claim | None:
    """A young step, such as `as`, whose memory the leader needs. Paused, it would keep that."""
    stuck = [claim for claim in claims if claim is not leader and not _can_restart(claim.phase)]
    peak = leader.future.peak + sum(claim.phase.size for claim in stuck)
    if peak <= room.budget + room.overdraft or not _can_restart(leader.phase):
        return None
    young = (c for c in stuck if c.phase.kind is Kind.STEP and c.phase.age < tuning.BRIEF_STEP)
    return max(young, key=lambda claim: claim.phase.size, default=None)


def _overbooked(sure: Sequence[_Claim], followers: Sequence[_Claim], budget: float) -> set[Phase]:
    """Those that would not be admitted on what is known now. Paused early, they hold little."""
    stopped = set()
    outlook = Outlook(claim.future for claim in sure)
    for claim in followers:
        is_paused = claim.phase.state is State.PAUSED
        slack = tuning.SLACK_TO_RESUME if is_paused else tuning.SLACK_TO_GO_ON
        if outlook.fits(claim.future, budget * slack):
            outlook.add(claim.future)
        else:
            stopped.add(claim.phase)
    return stopped


def _line_up(
    leader: _Claim, steady: Sequence[_Claim], followers: Sequence[_Claim], free: float
) -> tuple[list[_Claim], list[_Claim], float]:
    """Those ahead of the leader, those behind it, and the bytes that those ahead leave free.

    A phase is ahead if it is at its peak, or if it has room to end before the leader's peak.
    """
    ahead, behind = list(steady), []
    free -= sum(claim.need for claim in steady)
    for claim in followers:
        end = claim.future.seconds
        is_brief = end < leader.future.peak_time and not claim.phase.guessing
        if is_brief and claim.need + leader.future.at(end) - leader.phase.size <= free:
            ahead.append(claim)
            free -= claim.need
        else:
            behind.append(claim)
    return ahead, behind, free


def _out_of_room(
    leader: _Claim, ahead: Sequence[_Claim], behind: Sequence[_Claim], free: float, reserve: float
) -> set[Phase]:
    """Those `behind` that would grow into room which the leader needs for its peak."""
    stopped: set[Phase] = set()
    if not behind:
        return stopped
    when = leader.future.peak_time
    released = sum(claim.phase.size + claim.need - claim.future.at(when) for claim in ahead)
    room = free - max(leader.step, leader.need + reserve - released)
    for claim in behind:
        if claim.step * (tuning.STEPS_TO_RESUME if claim.phase.state is State.PAUSED else 1) > room:
            stopped.add(claim.phase)
        else:
            room -= claim.step
    return stopped


def _make_room(
    leader: _Claim,
    others: Sequence[_Claim],
    stopped: set[Phase],
    free: float,
    dying: float,
    room: Room,
) -> Relief:
    """The leader cannot go on. Wait for another phase, else use the margin, else restart some."""
    shortfall = leader.step - free - dying
    victims = _choose_victims([claim.phase for claim in others], leader.phase, shortfall)
    loss = sum(victim.age for victim in victims)
    if not leader.phase.awaited:  # or waiting is no use: the others are blocked on the leader
        first, seconds = _first_to_free(others, leader.need, free + dying)
        if first and (not victims or seconds * (len(stopped) + 1) < loss * tuning.WASTE_WEIGHT):
            growing = {claim.phase for claim in others if claim.is_growing}
            return Relief({*stopped, *growing, leader.phase} - {first}, [])
        elders = [claim for claim in others if claim.phase in victims and not claim.phase.children]
        if elders and loss > leader.phase.age and _can_restart(leader.phase):
            # The leader has less to lose than its victims, so the oldest of them takes its place.
            elder = max(elders, key=lambda claim: claim.phase.age)
            stopped = {*stopped, leader.phase} - {elder.phase}
            leader, others = elder, [leader, *(claim for claim in others if claim is not elder)]
            shortfall = leader.step - free - dying
            victims = _choose_victims([claim.phase for claim in others], leader.phase, shortfall)
    if free >= leader.step:
        return Relief(stopped, [])
    if others and leader.step <= free + room.overdraft:
        # Every other phase has to be paused, where a restart would have stopped only one.
        idle_seconds = leader.seconds_to_free(leader.step - free) * (len(others) - 1)
        if not victims or idle_seconds < loss * tuning.WASTE_WEIGHT:
            return Relief(stopped | {claim.phase for claim in others}, [])
    if free < 0:
        stopped = stopped | {claim.phase for claim in others if claim.step > 0}
    if victims:
        return Relief({*stopped, leader.phase}, victims)
    strangers = (claim.phase for claim in others if claim.phase.head is not leader.phase.head)
    is_crowded = any(phase.size > room.budget * tuning.NOTABLE for phase in strangers)
    if is_crowded and (itself := _making_way(leader.phase)):
        return Relief(stopped, [itself])
    return Relief(stopped, [], None if dying else leader.phase)


def last_victim(alone: Phase, phases: Sequence[Phase]) -> Phase | None:
    """The kernel is about to kill `alone`. It gets another try if other phases hold any memory."""
    has_company = any(phase.size and phase.head is not alone.head for phase in phases)
    return _making_way(alone) if has_company else None


def _making_way(phase: Phase) -> Phase | None:
    """What to restart when the others cannot be. A step that never ends must not keep it at it."""
    unit = _unit(phase, None)
    return unit if unit.restartable and unit.tries.count < 2 * tuning.MOST_RESTARTS else None


def _first_to_free(
    claims: Sequence[_Claim], need: float, free: float
) -> tuple[Phase | None, float]:
    """The phase that can go on with what is `free` and soonest makes it `need`, and in how long.

    `need` is all the way to a peak. A leader that waited only for its next step would crawl.
    """
    seconds = {
        claim.phase: claim.seconds_to_free(max(need - free, 0.0))
        for claim in claims
        if claim.need <= free
        and not (claim.is_growing and claim.phase.guessing)
        # A step may never end, and a parent may be waiting for the leader.
        and not (claim.phase.kind in (Kind.STEP, Kind.WORKER) or claim.phase.children)
    }
    return min(seconds.items(), key=lambda item: item[1], default=(None, 0.0))


def _can_restart(phase: Phase) -> bool:
    return phase.restartable and not phase.children and phase.tries.count < tuning.MOST_RESTARTS


def _unit(phase: Phase, leader: Phase | None) -> Phase:
    """A link goes with its children: it would keep its memory while they waited."""
    head = phase.head
    return head if head.restartable and not (leader and leader.head is head) else phase


def _choose_victims(phases: Sequence[Phase], leader: Phase | None, shortfall: float) -> list[Phase]:
    """Those that lose the least work for the memory they free."""
    candidates = [
        unit
        for unit in dict.fromkeys(_unit(phase, leader) for phase in phases)
        if unit.restartable and unit.total and not (leader and leader in unit.phases_below())
    ]
    candidates.sort(key=lambda phase: phase.age * (1 + phase.tries.count) / phase.total)
    victims = []
    for phase in candidates:
        if shortfall <= 0:
            break
        victims.append(phase)
        shortfall -= phase.total
    return victims
