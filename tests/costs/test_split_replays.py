"""The split of the replays' ninja builds, against the best that any split could be."""

import itertools
from collections import Counter

import pytest

from jobserver.costs.split import split
from tools.replay.workloads import WORKLOADS

NINJA_BUILDS = ["flash-attn", "pytorch", "nameless", "wide", "large", "shuffled", "llama"]


def costs_of(name):
    workload, costs = WORKLOADS[name], Counter()
    for source in workload.tree(workload.machine, seed=1).sources:
        unit = "nccl" if source.path.startswith("nccl/") else source.path  # one sub-build
        costs[unit] += sum(run.seconds for run in source.runs()) * workload.machine.time_scale
    return list(costs.items())


def lower_bound(costs, shards):
    """The mean; and of the longest k * shards + 1 files, some shard must get k + 1."""
    sums = [0, *itertools.accumulate(sorted((seconds for _, seconds in costs), reverse=True))]
    crowded = (sums[n + 1] - sums[n - n // shards] for n in range(0, len(costs), shards))
    return max(sums[-1] / shards, *crowded)


def best_split(times, loads, best):
    """The longest shard of the best split, by trying all that could beat `best`."""
    if not times:
        return max(loads)
    for load in sorted(set(loads)):
        if max(load + times[0], *loads) < best:
            added = [*loads, load + times[0]]
            added.remove(load)
            best = best_split(times[1:], added, best)
    return best


def excess(name, shards):
    costs = costs_of(name)
    longest = max(sum(costs[i][1] for i in share) for share in split(costs, [0.0] * shards))
    if len(costs) <= 16:  # with so few files the bound is far below any real split
        times = sorted((seconds for _, seconds in costs), reverse=True)
        return longest / best_split(times, [0.0] * shards, longest) - 1
    return longest / lower_bound(costs, shards) - 1


@pytest.mark.parametrize("shards", [4, 8, 16])
@pytest.mark.parametrize("name", NINJA_BUILDS)
def test_the_longest_shard_is_within_a_tenth_of_the_best(name, shards):
    assert -1e-9 <= excess(name, shards) <= 0.1
