"""How far ahead the scheduler looks, and how often it needs a reading."""

from jobserver.scheduler.core import Scheduler
from jobserver.scheduler.nodes import State

SHORTEST_INTERVAL = 0.008
LONGEST_INTERVAL = 0.5


def look_ahead(cpus: int) -> int:
    """How many of a ninja's jobs may exist at once, begun or waiting."""
    return 4 * cpus + 64


def next_reading(scheduler: Scheduler) -> float:
    """Seconds until the phases should be measured again, if they grow as they have been."""
    interval = 2 * SHORTEST_INTERVAL if scheduler.stopping else LONGEST_INTERVAL
    free, growth = scheduler.budget, 0.0
    for phase in scheduler.started:
        free -= phase.size
        if phase.state is State.RUNNING:
            # A young phase may be a short one, and its curve needs points too.
            interval = min(interval, max(phase.age / 8, 4 * SHORTEST_INTERVAL))
            growth += phase.trace.growth(LONGEST_INTERVAL)
    if growth:
        interval = min(interval, free / growth / 4)
    return max(interval, SHORTEST_INTERVAL)
