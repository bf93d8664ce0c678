"""The CPUs and memory that a program may size its workers by."""

import contextlib
import os

from jobserver.errors import JobserverError
from jobserver.system.limits import memory_limit
from jobserver.system.limits.chosen import choose_cpus, choose_memory
from jobserver.units import parse_count


def cpu_count(maximum: int | None = None) -> int:
    """How many jobs may run at once: at least 1, and at most `maximum`.

    Under the wrapper this is its cap. Elsewhere it is what `jobserver info` shows.
    """
    if maximum is not None and maximum < 1:
        raise ValueError(f"maximum must be at least 1, not {maximum}")
    try:
        count = parse_count(os.environ.get("JOBSERVER_CAP", ""))
    except JobserverError:
        count = choose_cpus(None).count
    return count if maximum is None else min(count, maximum)


def available_memory() -> int:
    """The bytes that a build may use now: what the tightest limit leaves, within the user's cap."""
    free = memory_limit().free_bytes
    with contextlib.suppress(KeyError, ValueError):
        return max(0, min(free, int(os.environ["JOBSERVER_BUDGET"])))
    return min(free, choose_memory(None).cap_bytes or free)
