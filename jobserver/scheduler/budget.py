"""Turns a reading of the machine's memory into the budget for all phases together."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from jobserver.scheduler import tuning
from jobserver.scheduler.model import Phase, State
from jobserver.system.limits import FILL_RATE


class MemoryReading(NamedTuple):
    """Bytes, under the tightest limit."""

    free: float
    limit: float
    fill_rate: float  # bytes a second that the build's CPUs can allocate together
    code: float = 0.0  # of the running compilers; it counts as free, since it is page cache
    outside: float = 0.0  # held by processes that are no part of the build
    swap: float = 0.0  # free, and open to the build
    temporaries: float = 0.0  # on tmpfs, left by the earlier phases of unfinished jobs
    ceiling: float = math.inf  # for all phases together, under a guard such as earlyoom


class Room(NamedTuple):
    """What a decision needs to know about memory."""

    budget: float
    free: float = math.inf
    limit: float = math.inf
    outside_pressure: bool = False  # memory is nearly gone, and other processes hold much of it
    may_swap: bool = False
    temporaries: float = 0.0
    margin: float = 0.0  # between the budget and the limit
    overdraft: float = 0.0  # the part of the margin that a phase may use while no other runs


def room_for(reading: MemoryReading, held: float) -> Room:
    """`held` is what the phases have now. The budget is that, plus what is free, less a margin."""
    free, limit = reading.free, reading.limit
    margin = _margin(reading, reading.fill_rate)
    # A daemon in another cgroup may run our phases, and they must still fit in this one.
    budget = min(held + free, limit) - margin
    overdraft = margin - _margin(reading, min(reading.fill_rate, FILL_RATE))
    return Room(
        max(0.0, min(budget, reading.ceiling)),
        free,
        limit,
        outside_pressure=reading.outside > limit * tuning.OUTSIDE_SHARE and free < margin / 2,
        may_swap=reading.swap > limit * tuning.MOST_MARGIN,
        temporaries=reading.temporaries,
        margin=margin,
        overdraft=min(overdraft, max(0.0, reading.ceiling - budget)),
    )


def _margin(reading: MemoryReading, fill_rate: float) -> float:
    """Room for a sudden allocation, or for the compilers' code if that takes more.

    They can share it, since the kernel evicts code before it kills, and a burst is soon dealt with.
    """
    limit = reading.limit
    sudden = min(fill_rate * 2 * tuning.SHORTEST_INTERVAL, limit * tuning.MOST_MARGIN)
    return max(sudden, limit * tuning.LEAST_MARGIN + min(reading.code, limit * tuning.NOTABLE))


def seconds_to_next_reading(
    started: Iterable[Phase], room: Room, fill_rate: float, has_unwatched_extras: bool
) -> float:
    """Soon enough for the growth that we have seen, and for the fastest that there could be."""
    youngest, free, growth = math.inf, room.budget, 0.0
    for phase in started:
        free -= phase.size
        if phase.state is State.RUNNING:
            youngest = min(youngest, phase.age)
            growth += phase.trace.growth(tuning.LONGEST_INTERVAL)
    # A young phase may be a short one, whose curve needs points too. But not too many.
    for_its_curve = max(youngest * tuning.INTERVAL_PER_AGE, 4 * tuning.SHORTEST_INTERVAL)
    intervals = [tuning.LONGEST_INTERVAL, for_its_curve]
    if growth:
        intervals.append(free / growth / 4)  # it may double twice
    if fill_rate:
        intervals.append(room.free / fill_rate / 2)
    if fill_rate and has_unwatched_extras:  # a heavy step has to be found while it is small
        intervals.append(room.budget * tuning.NOTABLE / fill_rate)
    return max(min(intervals), tuning.SHORTEST_INTERVAL)
