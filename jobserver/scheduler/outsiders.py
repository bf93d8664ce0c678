"""Makes way for processes outside the build, when they have taken the memory that a phase needs."""

from collections.abc import Iterable
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakSet

from jobserver.scheduler import tuning
from jobserver.scheduler.budget import Room
from jobserver.scheduler.model import Node, Phase, State


class _Yield(NamedTuple):
    too_little: float  # the budget at which the phase made way
    not_before: float  # the earliest time for it to go on


class Outsiders:
    """Decides when a phase yields to them, and when it goes on. `seed` differs by wrapper."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._steady_budget = self._steady_since = 0.0
        self._yields: WeakKeyDictionary[Node, _Yield] = WeakKeyDictionary()
        self._out_of_patience: WeakSet[Phase] = WeakSet()

    def follow(self, room: Room, started: Iterable[Phase], now: float) -> Room:
        """The room to plan in. The whole margin is kept while they take or free much memory."""
        # The budget dips while a phase's memory is on its way back. That is no outside process.
        has_moved = (
            abs(room.budget - self._steady_budget) > self._steady_budget * tuning.OUTSIDE_SHARE
        )
        if has_moved and not any(phase.returning for phase in started):
            self._steady_budget, self._steady_since = room.budget, now
        is_settled = now - self._steady_since >= tuning.SETTLE_SECONDS
        return room if is_settled else room._replace(overdraft=0.0)

    def make_way(self, phase: Phase, budget: float, now: float) -> bool:
        """Have the phase yield, unless it has done so for long enough."""
        count = phase.tries.count
        if phase in self._out_of_patience or count >= 3 * tuning.MOST_RESTARTS:
            return False
        # The other process may be another wrapper, which would come back at the same moment.
        chance = hash((self._seed, phase.serial, count)) % 1009 / 1009
        self._yields[phase] = _Yield(max(budget, phase.size), now + 2 * phase.age * count * chance)
        return True

    def has_made_way(self, node: Node) -> bool:
        return bool(self._yields) and node in self._yields

    def still_yields(self, phase: Phase, budget: float, now: float) -> bool:
        """A phase yields until memory is freed, or until it is plain that none will be."""
        if self.has_made_way(phase) and phase.state is not State.RUNNING:
            too_little, not_before = self._yields[phase]
            if now - max(phase.waiting_since, self._steady_since) > tuning.PATIENCE:
                self._out_of_patience.add(phase)
            has_room = too_little * tuning.ROOM_TO_RETRY < budget
            if (has_room or phase in self._out_of_patience) and now >= not_before:
                del self._yields[phase]
        return self.has_made_way(phase)
