"""The one sum of a file's cost, and the one guess from files like it."""

import contextlib

from jobserver.costs.alike import guesser
from jobserver.costs.curve import Curve
from jobserver.costs.history import History
from jobserver.costs.records import Cost, Record, Variant
from jobserver.progress.survey import guessed_costs


def test_a_compile_counts_each_tool_once_for_each_architecture(tmp_path):
    with contextlib.closing(History(str(tmp_path / "history"))) as history:
        for variant, peak, seconds in (
            (Variant("sm_80", "-O0"), 9, 40),
            (Variant("sm_80", "-O3"), 2, 30),
            (Variant("sm_90", "-O3"), 4, 20),
        ):
            history.add(Record("a.cu", "cicc", variant, Curve.flat(peak, seconds), width=2))
        history.save()
        cost = history.cost_of("a.cu")
        assert history.costliest(1) == [cost]
    assert cost.as_job() == Cost(seconds=50, span=30, byte_seconds=140, peak_bytes=9)
    assert cost.as_job(width=1).span == 50


def test_a_guess_comes_from_the_closest_family_that_is_large_enough():
    seconds = {"k/fwd_a.cu": 2, "k/fwd_b.cu": 4, "k/bwd_a.cu": 30, "other/x.cu": 4}
    known = {source: Cost(n, n, n, n) for source, n in seconds.items()}
    asked = ("k/fwd_c.cu", "k/bwd_b.cu", "k/new.cu", "far/new.hip")
    assert [guesser(known)(source).seconds for source in asked] == [3, 30, 12, 10]
    assert guesser(known, fewest=3)("k/fwd_c.cu") == Cost(12, 12, 12, peak_bytes=30)


def test_a_forecast_scales_the_time_of_another_class():
    assert guessed_costs(["a.cpp"], {"a.c": Cost(1, 1, 1, 1)}) == {"a.cpp": Cost(10, 10, 10, 1)}
    assert guessed_costs(["a.cpp"], {}) == {}
