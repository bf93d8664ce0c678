"""The time of a plan that knows every true curve beforehand, after a search over orders.

It has no margin, no start-up and no delay between phases. Unlike the floor, it is a real schedule.
"""

import random
from collections.abc import Sequence

from jobserver.report.planner import Planner
from jobserver.report.work import Work

_PLANNED_JOBS = 20_000  # in all the orders that we try together


def best_seconds(works: Sequence[Work], cpus: int, budget: float) -> float:
    """Begins with the longest first, and keeps each move of one job that does no harm."""
    rng = random.Random(0)
    order = sorted(works, key=lambda w: (w.after, -sum(step.curve.seconds for step in w.steps())))
    best = Planner(order).seconds(cpus, budget)
    for _ in range(min(300, _PLANNED_JOBS // len(order))):
        tried = list(order)
        tried.insert(rng.randrange(len(order)), tried.pop(rng.randrange(len(order))))
        tried.sort(key=lambda work: work.after)
        if (seconds := Planner(tried).seconds(cpus, budget)) <= best:
            order, best = tried, seconds
    return best
