"""Group jobs into pools, and choose depths at which all pools together fit the memory.

A pool of depth d can at worst run its d largest jobs at once, so that sum is what it costs.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from jobserver.ninja import POOL_PREFIX
from jobserver.ninja.jobs import SizedEdge

USABLE_SHARE = 0.9  # the rest is for ninja, the steps with no pool, and estimates that are low

_NAMES = {1: ["all"], 2: ["large", "small"], 3: ["large", "medium", "small"]}
_BANDS_PER_DOUBLING = 2
_TINY = 16 << 20  # all smaller jobs share one band
_WORTH_A_POOL = 0.97  # one more pool must cut the estimated time to this share


class NinjaPool(NamedTuple):
    """A ninja pool, with the memory that it takes when it runs its largest jobs at once."""

    name: str
    depth: int  # 0 is no limit
    jobs: list[SizedEdge]
    worst_bytes: int
    kept: bool  # the project made it, so we leave it as it is


class PoolPlan(NamedTuple):
    """All pools of a build, and the memory that they should fit in together."""

    pools: list[NinjaPool]
    budget_bytes: int

    @property
    def worst_bytes(self) -> int:
        return sum(pool.worst_bytes for pool in self.pools)


class _Group(NamedTuple):
    """Jobs that could share a pool, reduced to what choosing a depth needs."""

    bands: list[list[SizedEdge]]  # each has jobs of about one size
    largest: list[int]  # the sizes of as many jobs as could run at once, the largest first
    seconds: float
    cpu_seconds: float


def plan_pools(
    jobs: list[SizedEdge], existing: Mapping[str, int], cpus: int, memory: int
) -> PoolPlan:
    budget = int(memory * USABLE_SHARE)
    by_pool: dict[str, list[SizedEdge]] = defaultdict(list)
    free = []
    for job in jobs:
        if job.may_change_pool:
            free.append(job)
        elif job.edge.pool:
            by_pool[job.edge.pool].append(job)
    kept = []
    for name, members in by_pool.items():
        depth = 1 if name == "console" else existing[name]
        worst = sum(sorted((job.size for job in members), reverse=True)[: depth or cpus])
        kept.append(NinjaPool(name, depth, members, worst, kept=True))
    left = budget - sum(pool.worst_bytes for pool in kept)
    return PoolPlan(_new_pools(free, cpus, left) + kept, budget)


def _new_pools(jobs: list[SizedEdge], cpus: int, budget: int) -> list[NinjaPool]:
    if not jobs:
        return []
    best_seconds, best = math.inf, None
    for groups in _partitions(_bands(jobs, cpus), cpus):
        if best and sum(group.largest[0] for group in groups) > budget:
            continue
        depths = _depths(groups, cpus, budget)
        seconds = max(
            sum(group.cpu_seconds for group in groups) / cpus,
            *(group.seconds / depth for group, depth in zip(groups, depths, strict=True)),
        )
        if not best or seconds < best_seconds * (_WORTH_A_POOL if len(groups) > len(best) else 1):
            best_seconds, best = seconds, list(zip(groups, depths, strict=True))
    assert best
    return [
        NinjaPool(
            POOL_PREFIX + name,
            depth,
            [job for band in group.bands for job in band],
            sum(group.largest[:depth]),
            kept=False,
        )
        for name, (group, depth) in zip(_NAMES[len(best)], best, strict=True)
    ]


def _bands(jobs: list[SizedEdge], cpus: int) -> list[_Group]:
    """Jobs of about the same size, the largest band first."""
    bands: dict[int, list[SizedEdge]] = defaultdict(list)
    band_of = functools.cache(lambda size: int(math.log2(max(size, _TINY)) * _BANDS_PER_DOUBLING))
    for job in jobs:
        bands[band_of(job.size)].append(job)
    return [
        _Group(
            [band],
            sorted((job.size for job in band), reverse=True)[:cpus],
            sum(job.seconds for job in band),
            sum(job.seconds * job.threads for job in band),
        )
        for _, band in sorted(bands.items(), reverse=True)
    ]


def _partitions(bands: list[_Group], cpus: int) -> Iterator[list[_Group]]:
    """Each way to divide the bands among one, two or three pools, keeping neighbours together."""
    for count in _NAMES:
        for cuts in itertools.combinations(range(1, len(bands)), count - 1):
            runs = (bands[start:end] for start, end in itertools.pairwise((0, *cuts, len(bands))))
            yield [
                _Group(
                    [jobs for band in run for jobs in band.bands],
                    [size for band in run for size in band.largest][:cpus],
                    sum(band.seconds for band in run),
                    sum(band.cpu_seconds for band in run),
                )
                for run in runs
            ]


def _depths(groups: list[_Group], cpus: int, budget: int) -> list[int]:
    """Give each next slot to the pool that would finish last, of those whose next job fits."""
    depths = [1] * len(groups)
    budget -= sum(group.largest[0] for group in groups)
    while growable := [
        index
        for index, (group, depth) in enumerate(zip(groups, depths, strict=True))
        if depth < len(group.largest)
        and group.largest[depth] <= budget
        and depth * group.cpu_seconds < cpus * group.seconds  # nvcc's threads take CPUs too
    ]:
        index = max(growable, key=lambda index: groups[index].seconds / depths[index])
        budget -= groups[index].largest[depths[index]]
        depths[index] += 1
    return depths
