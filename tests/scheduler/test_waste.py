"""No work is thrown away that need not be."""

import pytest

from jobserver.costs.curve import Curve
from jobserver.scheduler import Kind, MemoryReading, Order, State
from jobserver.scheduler.budget import room_for
from jobserver.system.limits import FILL_RATE
from tests.scheduler.timeline import MIB, Timeline, curve

CLIMB = curve((2, 230), (4, 365), (7, 378))  # as cc1plus does


def test_a_phase_that_has_almost_stopped_growing_keeps_its_room():
    timeline, hasty = Timeline(cpus=2, budget=600), curve((2, 230), (4, 365), (4.5, 378))
    for name in ("old.cc", "young.cc"):
        timeline.phase(name, CLIMB, hasty)
    assert timeline.run(15) <= 600
    assert set(timeline.sources(Order.PAUSE)) == {"young.cc"}
    assert not timeline.sources(Order.RESTART) and not timeline.scheduler.started


def test_a_long_pause_is_no_reason_to_restart():
    timeline, long = Timeline(cpus=2, budget=600), curve((4, 365), (60, 378))
    timeline.phase("old.cc", long, CLIMB)
    timeline.phase("young.cc", CLIMB, CLIMB)
    timeline.run(70, tick=0.04)
    assert timeline.times(Order.PAUSE, "young.cc")[0] < 20
    assert not timeline.sources(Order.RESTART) and not timeline.scheduler.started


@pytest.mark.parametrize(("overdraft", "restarted"), [(0, ["young.cc"]), (50, [])])
def test_a_phase_that_runs_alone_may_use_some_of_the_margin(overdraft, restarted):
    timeline = Timeline(cpus=2, budget=600)
    timeline.overdraft = overdraft
    timeline.phase("old.cc", curve((2, 230), (4, 365), (7, 378), (9, 378), (10, 420)), CLIMB)
    timeline.phase("young.cc", CLIMB, CLIMB)
    assert timeline.run(20) <= 600 + overdraft
    assert timeline.sources(Order.RESTART) == restarted


def test_the_margin_is_kept_whole_while_an_outside_process_grows():
    timeline, flat = Timeline(cpus=2, budget=1000), curve((0.2, 300), (30, 300))
    timeline.overdraft = 50
    for name in "ab":
        timeline.phase(name, flat, flat)
    timeline.run(5)
    timeline.budget = 580
    assert timeline.run(0.1) <= 580


CICC = curve((3, 570), (19, 2640), (28, 3320), (28.5, 815), (37, 460), (56, 280))


@pytest.mark.parametrize(("taken", "growth"), [(0, 1.0), (0, 1.03), (40, 1.01), (80, 1.01)])
def test_a_preprocessor_in_a_paused_kernels_slot_does_not_cost_it_its_work(taken, growth):
    timeline = Timeline(cpus=2, budget=5300)
    timeline.phase("old.cu", CICC.scaled(growth), CICC)
    timeline.run(9, tick=0.05)
    timeline.phase("young.cu", CICC, CICC)
    timeline.run(14.5, tick=0.05)
    assert set(timeline.sources(Order.PAUSE)) == {"young.cu"}
    timeline.phase("next.cu", curve((0.5, 130), (1, 130)), kind=Kind.LIGHT)
    timeline.budget -= taken  # as by the drivers of the next jobs
    assert timeline.run(14, tick=0.04) <= timeline.budget
    assert "young.cu" not in timeline.sources(Order.RESTART)


def test_a_jam_of_paused_phases_is_thinned_out():
    timeline, kernel = Timeline(cpus=12, budget=1500), curve((1, 120), (4, 400), (4.2, 50), (8, 50))
    phases = [timeline.phase(f"k{number}.cu", kernel) for number in range(12)]
    assert timeline.run(7) <= 1500
    assert sum(phase.state is State.RUNNING for phase in phases) >= 6
    assert timeline.run(14) <= 1500
    restarted = timeline.sources(Order.RESTART)
    assert len(restarted) == len(set(restarted)) and not timeline.scheduler.started


def step_beside_a_compile_that_needs_its_memory(seconds):
    timeline, large = Timeline(cpus=2, budget=450), curve((2, 300), (7, 435))
    timeline.phase("init.cc", large, large)
    timeline.run(1)
    timeline.found_step("as", curve((0.02, 30), (0.2, 45), (seconds, 45)))
    return timeline


def test_a_brief_step_ends_before_the_compile_that_needs_its_memory():
    timeline = step_beside_a_compile_that_needs_its_memory(0.3)
    assert timeline.run(8) <= 450
    assert not timeline.sources(Order.RESTART) and not timeline.scheduler.started


def test_a_step_that_goes_on_does_not_keep_that_compile_waiting():
    timeline = step_beside_a_compile_that_needs_its_memory(60)
    compiler, _ = timeline.scheduler.started
    timeline.run(3)
    assert compiler.state is State.RUNNING and compiler.age > 2.5


def let_exit(timeline, phase, seconds):
    """A process has no size once it exits, some time before the kernel has freed its memory."""
    scheduler, mib = timeline.scheduler, phase.size / MIB
    scheduler.observe_ended(phase)
    timeline.budget -= mib
    timeline.decide()
    timeline.now += seconds
    timeline.budget += mib
    scheduler.remove(phase, timeline.now)


@pytest.mark.parametrize("budget", [600, 670, 760])
def test_a_phase_that_is_exiting_asks_for_no_room(budget):
    timeline = Timeline(cpus=2, budget=budget)
    old = timeline.phase("old.cc", CLIMB, CLIMB)
    timeline.run(4)
    timeline.phase("young.cc", CLIMB, CLIMB)
    timeline.run(2.9)
    timeline.log.clear()
    let_exit(timeline, old, 0.04)
    timeline.run(10)
    assert "old.cc" not in timeline.sources(Order.PAUSE)
    assert not timeline.sources(Order.RESTART) and not timeline.scheduler.started


def test_a_phase_that_is_exiting_is_not_taken_for_an_outside_process():
    timeline, flat = Timeline(cpus=3, budget=600), curve((1, 100), (30, 100))
    timeline.overdraft = 50
    timeline.phase("old.cc", curve((2, 230), (4, 365), (7, 378), (9, 378), (10, 420)), CLIMB)
    exits = timeline.phase("exits.cc", flat, flat)
    timeline.run(7.9)
    let_exit(timeline, exits, 0.04)
    quick = curve((0.8, 200), (30, 200))
    timeline.phase("young.cc", quick, quick)
    assert timeline.run(3) > 600  # in the margin, which is kept whole while outsiders grow
    assert not timeline.sources(Order.RESTART)


def test_the_margin_left_to_a_lone_phase_still_covers_one_cpu():
    room = room_for(MemoryReading(700 * MIB, 700 * MIB, 2 * FILL_RATE, code=10 * MIB), held=0)
    margin = 700 * MIB - room.budget
    assert room.overdraft == pytest.approx(margin / 2)
    assert room_for(MemoryReading(700 * MIB, 700 * MIB, FILL_RATE), held=0).overdraft == 0


def test_tiny_files_are_not_restarted_by_the_dozen_beside_a_large_one():
    timeline, tiny = Timeline(cpus=2, budget=900), curve((0.6, 25))
    timeline.phase("large.cc", curve((5, 700), (25, 895)), curve((5, 700), (8, 730)))
    for number in range(60):
        timeline.phase(f"{number}.c", tiny, tiny)
    assert timeline.run(50) <= 900
    assert len(timeline.sources(Order.RESTART)) <= 2 and not timeline.scheduler.started


def test_a_phase_that_is_nearly_done_ends_before_the_next_needs_its_memory():
    kernel = curve((3, 700), (30, 3900), (34, 4254), (34.5, 330), (44, 300))
    slower = Curve([time * 1.08 for time in kernel.times], kernel.sizes)
    timeline = Timeline(cpus=2, budget=4516)
    timeline.phase("first.cu", slower, kernel)
    timeline.phase("second.cu", kernel, kernel)
    assert timeline.run(100, tick=0.04) <= 4516
    assert "first.cu" not in timeline.sources(Order.PAUSE)
    assert not timeline.sources(Order.RESTART) and not timeline.scheduler.started


def test_the_second_of_two_phases_climbs_into_the_room_that_the_first_will_not_need():
    timeline = Timeline(cpus=2, budget=600)
    old, young = (timeline.phase(name, CLIMB, CLIMB) for name in ("old.cc", "young.cc"))
    assert timeline.run(3) <= 600
    assert old.state is State.RUNNING and young.state is State.PAUSED
    assert 150 < young.size / MIB <= 600 - 378
    assert timeline.run(11) <= 600
    assert not timeline.sources(Order.RESTART) and not timeline.scheduler.started


def test_of_two_phases_that_keep_their_memory_the_shorter_ends_first():
    timeline, long = Timeline(cpus=2, budget=750), curve((2, 300), (4, 380), (20, 435))
    timeline.phase("long.cc", long, long)
    timeline.run(0.1)
    timeline.phase("short.cc", CLIMB, CLIMB)
    assert timeline.run(7.2) <= 750
    assert [phase.source for phase in timeline.scheduler.started] == ["long.cc"]
    assert timeline.run(18) <= 750
    assert not timeline.sources(Order.RESTART) and not timeline.scheduler.started


def test_a_shorter_phase_that_outgrows_its_history_does_not_cost_the_longer_its_work():
    timeline, long = Timeline(cpus=2, budget=750), curve((2, 300), (4, 380), (40, 435))
    timeline.phase("long.cc", long, long)
    timeline.run(15)
    timeline.phase("short.cc", curve((2, 230), (7, 600)), curve((2, 230), (4, 300)))
    assert timeline.run(45) <= 750
    assert "long.cc" not in timeline.sources(Order.RESTART) and not timeline.scheduler.started
