"""The split of compiles between shards."""

from __future__ import annotations

import random

import pytest

from jobserver.costs.split import split


def test_trades_mend_what_longest_first_leaves_uneven() -> None:
    loads = [0.0, 0.0]
    shares = split(list(zip("abcde", [3.0, 3.0, 2.0, 2.0, 2.0], strict=True)), loads)
    assert sorted(shares) == [[0, 1], [2, 3, 4]]
    assert loads == [6, 6]


def test_equal_costs_are_dealt_by_name() -> None:
    assert split([(name, 1.0) for name in "dcba"], [0.0] * 3) == [[0, 3], [2], [1]]


def test_earlier_loads_count() -> None:
    loads = [10.0, 0.0]
    assert split([("a", 4.0), ("b", 5.0)], loads) == [[], [0, 1]]
    assert split([], loads) == [[], []]
    assert loads == [10, 9]


@pytest.mark.parametrize("shards", [1, 3, 16, 200])
def test_each_file_has_one_shard_whatever_order_the_files_come_in(shards: int) -> None:
    chance = random.Random(shards)
    costs = [(f"{n}.o", chance.randint(1, 40) * 1.7) for n in range(100)]
    outcomes = []
    for _ in range(2):
        chance.shuffle(costs)
        loads = [0.0] * shards
        shares = split(costs, loads)
        assert sorted(index for share in shares for index in share) == list(range(100))
        assert loads == pytest.approx([sum(costs[i][1] for i in share) for share in shares])
        outcomes.append([sorted(costs[index] for index in share) for share in shares])
    assert outcomes[0] == outcomes[1]
