"""Job counts for a build without the gate, where nothing can be held back or restarted."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jobserver.costs.history import History
from jobserver.costs.records import FileCost

_MOST_FILES = 256
# With no history: a large C++ file or an ordinary CUDA one.
_UNKNOWN_PEAK = 2 << 30
# What flash-attn allows for a job when MAX_JOBS is not set. It also uses only half the CPUs.
_GUARDED_PEAK = 9 << 30


class SafeCounts(NamedTuple):
    tokens: int
    max_jobs: int
    basis: str


def safe_counts(history: History, cpus: int, memory: int) -> SafeCounts:
    if costs := history.costliest(_MOST_FILES, folder=os.getcwd()):
        jobs = _count_that_fits(costs, cpus, memory)
        return SafeCounts(jobs, jobs, "the history")
    # Setting MAX_JOBS switches off a build's own guard, so ours must be no bolder.
    return SafeCounts(
        max(1, min(cpus, memory // _UNKNOWN_PEAK)),
        max(1, min(cpus // 2, memory // _GUARDED_PEAK)),
        "a guess of 9 GiB a job",
    )


def _count_that_fits(costs: list[FileCost], cpus: int, memory: int) -> int:
    heaviest = sorted(costs, key=lambda cost: -cost.peak_bytes * cost.width)
    heaviest += [heaviest[-1]] * (cpus - len(heaviest))
    held = threads = 0
    for count, cost in enumerate(heaviest):
        held += cost.peak_bytes * cost.width
        threads += cost.width
        if held > memory or threads > cpus:
            return max(1, count)
    return len(heaviest)


def load_limit(cpus: int) -> str:
    """A make that has its own -j still obeys -l."""
    # The load is the whole host's, so a limit of `cpus` would idle a container on a busy machine.
    return f"-l{cpus + math.ceil(os.getloadavg()[0])}"


def builds_with_ninja(command: Sequence[str], environment: Mapping[str, str]) -> bool:
    """Only then may CMake be given a job count: it would turn a plain make into `make -j`."""
    if "--build" in command[:-1]:
        return os.path.exists(os.path.join(command[command.index("--build") + 1], "build.ninja"))
    return environment.get("CMAKE_GENERATOR", "").startswith("Ninja")
