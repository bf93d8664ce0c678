"""The rest of a running phase, from its trace and the curve of a like one."""

import pytest

from jobserver.scheduler import Phase
from jobserver.scheduler.projection import extrapolate, project
from tests.scheduler.timeline import MIB, curve

CLIMB = curve((10, 400))
SPIKE = curve((10, 1000), (11, 200), (30, 300))


def running(*points):
    """A phase that has held these (seconds, MiB) so far."""
    phase = Phase("cc")
    for phase.age, mib in points:
        phase.size = mib * MIB
        phase.trace.add(phase.age, phase.size)
    return phase


def test_a_phase_on_its_model_follows_the_rest_of_it():
    future = project(running((4, 400)), SPIKE)
    assert future.times == pytest.approx([0, 6, 7, 26])
    assert future.sizes == pytest.approx([mib * MIB for mib in (400, 1000, 200, 300)])


@pytest.mark.parametrize("pace", [0.7, 1.4])
def test_another_pace_moves_the_peak_but_does_not_change_it(pace):
    future = project(running((8 / pace, 320)), CLIMB)
    assert (future.seconds, future.peak) == pytest.approx((2 / pace, 400 * MIB))


def test_on_a_plateau_a_phase_is_placed_by_its_age():
    future = project(running((1, 400), (8, 400)), curve((1, 400), (10, 400)))
    assert future.seconds == pytest.approx(2)


def test_a_phase_just_beyond_its_model_is_expected_to_grow_a_little_more():
    future = project(running((11, 440)), CLIMB)
    assert 440 * MIB < future.peak < 480 * MIB and 0 < future.seconds < 2


def test_a_phase_that_has_given_its_peak_back_does_not_climb_to_it_again():
    future = project(running((12, 1100), (13.2, 220)), SPIKE)
    assert (future.seconds, future.peak) == pytest.approx((19 * 1.2, 330 * MIB))


@pytest.mark.parametrize(
    ("points", "model"),
    [
        pytest.param([(5, 200)], None, id="no model"),
        pytest.param([(9, 600)], CLIMB, id="far larger"),
        pytest.param([(30, 390)], CLIMB, id="far longer"),
        pytest.param([(8, 350), (9, 100)], CLIMB, id="it fell where the model never does"),
        pytest.param([(10, 1000), (11, 200), (45, 300)], SPIKE, id="long past the model's end"),
    ],
)
def test_a_model_that_does_not_explain_the_phase_is_dropped(points, model):
    assert project(running(*points), model) is None


def test_with_no_model_only_recent_growth_goes_on():
    assert extrapolate(running((5, 200), (10, 400))).peak > 600 * MIB
    assert extrapolate(running((5, 400), (10, 400))).peak == 400 * MIB
