"""Splits compiles between the shards of a build, the same way on every machine."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence

# Smaller gains are below the error of any estimate, and rounding could make them endless.
_LEAST_GAIN = 0.01


def split(costs: Sequence[tuple[str, float]], loads: list[float]) -> list[list[int]]:
    """Each shard's indices into `costs`, which holds (name, seconds) pairs.

    `loads` holds the seconds that each shard has already, and is added to.
    """
    order = sorted(range(len(costs)), key=lambda index: (-costs[index][1], costs[index][0]))
    # A file goes by its place in `order`, so that the order of `costs` decides nothing.
    shares: list[list[tuple[float, int]]] = [[] for _ in loads]
    for place, index in enumerate(order):
        lightest = loads.index(min(loads))
        shares[lightest].append((costs[index][1], place))
        loads[lightest] += costs[index][1]
    while _swap(shares, loads):
        pass
    return [sorted(order[place] for _, place in share) for share in shares]


def _swap(shares: list[list[tuple[float, int]]], loads: list[float]) -> bool:
    """Trades a file of the longest shard for a shorter one, if that helps."""
    longest = loads.index(max(loads))
    best, trade = _LEAST_GAIN, None
    for other, share in enumerate(shares):
        gap = loads[longest] - loads[other]
        share.sort()
        for given in shares[longest] if gap > 2 * best else ():
            # The best trade moves half of the gap.
            near = bisect_left(share, (given[0] - gap / 2, 0))
            for taken in share[max(near - 1, 0) : near + 1]:
                moved = given[0] - taken[0]
                if min(moved, gap - moved) > best:
                    best, trade = min(moved, gap - moved), (other, given, taken)
    if trade is None:
        return False
    other, given, taken = trade
    for shard, old, new in ((longest, given, taken), (other, taken, given)):
        shares[shard][shares[shard].index(old)] = new
        loads[shard] += new[0] - old[0]
    return True
