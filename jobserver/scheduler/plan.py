"""One timeline of memory reservations, in one order. A phase runs if its reservation is now.

The order is the phases that run, then those that are paused, each with the most work done first,
and then those that wait, as the queue has them. A phase may take any gap that delays no reservation
before it. The first that still grows is the leader, and its reservation is always now.

Of just two phases, the second needs no reservation. It runs for as long as it leaves room for the
first one's peak, since no third phase is there to make better use of that memory. If both
keep their memory until they end, the first is the one that ends sooner, so the other waits less.
"""

import functools
import math
from collections.abc import Collection

from jobserver.costs.curve import FOREVER, Curve
from jobserver.scheduler import tuning
from jobserver.scheduler.budget import Room
from jobserver.scheduler.forecast import Forecaster
from jobserver.scheduler.model import Kind, Phase, Standing, State
from jobserver.scheduler.timeline import Timeline, spans_of
from jobserver.system.limits import FILL_RATE


class Claim:
    """What a phase is expected to hold from now on."""

    __slots__ = ("future", "is_growing", "need", "phase", "step")

    def __init__(self, phase: Phase, future: Curve, free: float) -> None:
        self.phase, self.future, size = phase, future, phase.size
        growth = min(phase.trace.growth(tuning.RECENT), FILL_RATE) * tuning.REACTION
        grows_itself = not (phase.children or phase.is_ending or phase.reserved)
        self.need = max(0.0, future.peak - size) + growth * grows_itself  # to pass its peak
        if future.peak > size * (1 + tuning.PEAK_ERROR):
            growth = max(growth, future.at(min(tuning.REACTION, future.seconds)) - size)
        self.step = growth * grows_itself  # what it takes before we could stop it
        # However little it has left to climb, that counts if there is no room for it.
        self.is_growing = grows_itself and self.need > min(size * tuning.PEAK_ERROR, max(free, 0))

    def spans(self) -> list[float]:
        first, *later = spans_of(self.future)
        return [max(first, self.phase.size + self.step), *later]


class Plan:
    """Lasts for one decision. `held_back` are the phases that are paused whatever the memory."""

    def __init__(
        self,
        forecaster: Forecaster,
        started: Collection[Phase],
        held_back: set[Phase],
        room: Room,
        cpus: int,
    ) -> None:
        self._forecaster, self._room, self._cpus = forecaster, room, cpus
        self.free = room.budget - sum(phase.size for phase in started)
        self.claims = {phase: Claim(phase, self._future(phase), self.free) for phase in started}
        growing = [c for c in self.claims.values() if c.is_growing and c.phase not in held_back]
        growing.sort(key=lambda claim: (-claim.phase.head.age, -claim.phase.age))
        is_pair = len(self.claims) == 2
        if is_pair and growing[1:] and self._should_pass(growing[1].phase, growing[0].phase):
            growing.reverse()
        self.leader, followers = next(iter(growing), None), growing[1:]
        paused = [claim for claim in followers if claim.phase.state is State.PAUSED]
        self.stopped = held_back | {claim.phase for claim in paused}
        self.refused: list[float] = []  # the peaks of the phases whose reservations are later
        self._refused_curves: set[Curve] = set()  # like files share a curve, which is tried once
        self._budget = room.budget - self._cushion(followers)
        self._peaks = sum(claim.phase.size + claim.need for claim in self.claims.values())
        if is_pair and followers and self._may_run_second(followers[0]):
            self.stopped.discard(followers[0].phase)
            return
        if self.leader and followers and self._peaks > self._budget:
            self._give_way(self.leader, [claim for claim in followers if claim.phase.may_pause])
        for claim in paused:
            if self._peaks <= self._budget or self._reserve(claim.future, claim.phase.size, 1.0):
                self.stopped.remove(claim.phase)

    def admits(self, phase: Phase) -> bool:
        """Reserves memory for a phase that waits. True if that is from now on."""
        if phase.kind is Kind.LIGHT:
            return True
        curve = self._forecaster.expect(phase) or self._blind_guess()
        if phase.standing is Standing.ALONE:
            curve = Curve.flat(self._room.budget, FOREVER)
        is_second = len(self.claims) == 1 and phase.restartable and not phase.tries.count
        wanted = curve.peak * (tuning.HEAD_START if is_second else 1)
        is_roomy = not self.refused and self._peaks + wanted <= self._budget * tuning.PLANNED
        if is_roomy or self._has_no_rival(phase):
            vars(self).pop("_timeline", None)  # it is made again, with this claim, if need be
        elif curve in self._refused_curves or len(self._refused_curves) > tuning.MOST_REFUSALS:
            self.refused.append(curve.peak)
            return False
        elif not self._reserve(curve, 0.0, tuning.PLANNED):
            self._refused_curves.add(curve)
            return False
        self.claims[phase] = Claim(phase, curve, self.free)
        self._peaks += curve.peak
        return True

    def seconds_to_spare(self) -> float:
        """Until the others could have grown into the room for the leader's peak."""
        running = (claim for phase, claim in self.claims.items() if phase not in self.stopped)
        steps = sum(claim.step for claim in running if claim is not self.leader)
        return self._spare / steps * tuning.REACTION if steps else math.inf

    def _should_pass(self, younger: Phase, elder: Phase) -> bool:
        """By their histories: forecasts wobble, and each change of order could cost a restart."""
        short, long = younger.remembered, elder.remembered
        if not (short and long and younger.restartable) or short.release_time or long.release_time:
            return False
        is_as_known = younger.size <= short.peak * (1 + tuning.PEAK_ERROR)
        has_room = short.peak - younger.size <= self.free
        return is_as_known and has_room and short.seconds - younger.age < long.seconds - elder.age

    @property
    def _spare(self) -> float:
        """Bytes that are free, and that the leader will not need for its peak."""
        cushion = self._room.budget - self._budget
        return self.free - cushion - (self.leader.need if self.leader else 0)

    def _may_run_second(self, claim: Claim) -> bool:
        phase = claim.phase
        # A paused one waits for a little more, or each reading would stop or start it.
        extra = phase.size * tuning.PEAK_ERROR if phase.state is State.PAUSED else 0.0
        return phase.restartable and claim.step + extra < self._spare

    @functools.cached_property
    def _timeline(self) -> Timeline:
        """Made only if the peaks alone do not give the answer."""
        running = (claim for phase, claim in self.claims.items() if phase not in self.stopped)
        return Timeline(map(Claim.spans, running), sum(phase.size for phase in self.stopped))

    def _cushion(self, followers: list[Claim]) -> float:
        """Room for the leader to outgrow its forecast. Only a restart could make more later."""
        if not (leader := self.leader):
            return 0.0
        if leader.phase.guessing and followers and not any(c.phase.restartable for c in followers):
            return max(0.0, self._room.budget * tuning.BLIND_SHARE - leader.future.peak)
        return max(0.0, leader.future.peak * tuning.PEAK_ERROR - self._room.overdraft)

    def _give_way(self, leader: Claim, followers: list[Claim]) -> None:
        """Where forecasts have grown past the budget, the last in the order pause.

        Forecasts wobble, so they get some slack. But then the memory that is held, or about to be,
        must still leave room for the leader's peak.
        """
        timeline, leaders = self._timeline, leader.spans()
        running = {c: c.spans() for c in followers[::-1] if c.phase not in self.stopped}
        peak = leaders.index(highest := max(leaders))
        for span in range(len(timeline)):
            if timeline[span] <= (self._budget if span else self._room.budget):
                continue
            lasting = {claim: spans[span] for claim, spans in running.items() if span < len(spans)}
            adding = {claim: size for claim, size in lasting.items() if size > claim.phase.size}
            not_yet_taken = sum(max(0, size - c.phase.size - c.step) for c, size in adding.items())
            with_peak = timeline[span] - not_yet_taken + highest - leaders[min(span, peak)]
            takes_leaders_room = span <= peak and with_peak > self._budget
            most = self._budget * tuning.SLACK if span and not takes_leaders_room else self._budget
            for claim in adding:
                if timeline[span] > most:
                    timeline.cancel(running.pop(claim), claim.phase.size)
                    self.stopped.add(claim.phase)

    def _reserve(self, curve: Curve, held: float, share: float) -> bool:
        """Returns whether its reservation is now."""
        timeline, budget = self._timeline, self._budget * share
        if timeline.fits(spans_of(curve), held, budget):
            timeline.reserve(spans_of(curve), held)
            return True
        if len(self.refused) < tuning.MOST_RESERVED:
            timeline.reserve(timeline.earliest(curve, held, budget), held)
        self.refused.append(curve.peak)
        return False

    def _has_no_rival(self, phase: Phase) -> bool:
        """One phase can always run, and a link's own curve has made room for its first child."""
        head = phase.head
        if head is not phase and not phase.tries.count:
            return all(each.children or not each.has_begun for each in head.phases_below())
        # A step may never end, so what we could restart does not wait for one.
        passes_steps = phase.restartable and not phase.tries.count
        return all(
            (other.children and (head is not phase or other.kind is not Kind.COMPILE))
            or (passes_steps and other.kind in (Kind.STEP, Kind.WORKER))
            for other in self.claims
        )

    def _future(self, phase: Phase) -> Curve:
        if phase.is_ending:
            return Curve.flat(phase.size, tuning.REACTION)
        future = self._forecaster.future(phase)
        if phase.children:  # they claim what they hold now themselves
            more = max(0.0, future.peak - phase.total) if phase.kind is Kind.COMPILE else 0.0
            return Curve.flat(phase.size + more, max(future.seconds, tuning.BLIND_SECONDS))
        if phase.standing is Standing.ALONE:
            whole = max(self._room.budget, phase.size)
            return Curve((0.0, future.seconds, FOREVER), (phase.size, whole, whole))
        return future if future.peak or phase.kind is Kind.LIGHT else self._blind_guess()

    def _blind_guess(self) -> Curve:
        """With nothing to go on every CPU may start one, and the readings take it from there."""
        size = self._room.budget * tuning.BLIND_SHARE / self._cpus
        return Curve((0.0, tuning.BLIND_SECONDS / 2, tuning.BLIND_SECONDS), (0.0, size, size))
