"""Each decision of the scheduler, on a scripted timeline."""

import pytest

from jobserver.scheduler import Activity, Kind, Node, Order, Phase, State
from jobserver.scheduler.tuning import STALL_SECONDS
from tests.scheduler.timeline import MIB, Timeline, curve

SPIKE = curve((4, 700), (4.1, 100), (12, 100))
PLATEAU = curve((0.5, 700), (10, 700))
LIGHT = curve((0.1, 50), (1, 50))


def test_exactly_the_cap_runs():
    timeline = Timeline(cpus=3, budget=1000)
    jobs = [timeline.job() for _ in range(5)]
    assert len(timeline.decide()) == 3 and timeline.decide() == []
    timeline.scheduler.remove(jobs[0], timeline.now)
    assert len(timeline.decide()) == 1


def test_a_sub_build_hands_its_slot_down():
    timeline = Timeline(cpus=2, budget=1000)
    sub_build = timeline.job()
    timeline.decide()
    for name in "abc":
        timeline.job(f"{name}.c", parent=sub_build)
    assert len(timeline.decide()) == 2


def test_a_script_keeps_its_slot_for_a_compiler_that_fits():
    timeline = Timeline(cpus=1, budget=1000)
    script = timeline.job()
    timeline.decide()
    timeline.job()
    timeline.phase("a.c", LIGHT, LIGHT, parent=script)
    assert timeline.decide() == ["a.c"]


def test_the_longest_job_starts_first():
    timeline = Timeline(cpus=1, budget=1000)
    timeline.job("short.c", remembered=LIGHT)
    timeline.job("long.c", remembered=SPIKE)
    assert timeline.decide() == ["long.c"]


def test_with_no_history_each_kind_of_file_is_tried_early():
    timeline = Timeline(cpus=2, budget=1000)
    for name in ("cpu/a.cpp", "cpu/b.cpp", "cpu/c.cpp", "gpu/a.cu", "gpu/b.cu"):
        timeline.job(name)
    assert sorted(timeline.decide()) == ["cpu/a.cpp", "gpu/a.cu"]


def test_peaks_are_staggered_rather_than_kept_apart():
    timeline = Timeline(cpus=2, budget=1000)
    for name in ("a.cu", "b.cu"):
        timeline.phase(name, SPIKE, SPIKE)
    assert timeline.run(20) <= 1000
    (second,) = timeline.times(Order.START, "b.cu")
    assert 1 < second < SPIKE.peak_time
    assert not timeline.sources(Order.RESTART) and not timeline.scheduler.started


def test_a_light_phase_passes_a_heavy_one_that_waits():
    timeline = Timeline(cpus=2, budget=1000)
    for name, shape in (("a.cu", PLATEAU), ("b.cu", PLATEAU), ("c.c", LIGHT)):
        timeline.phase(name, shape, shape)
    assert timeline.decide() == ["a.cu", "c.c"]


@pytest.mark.parametrize(
    ("known_mib", "lends"), [(0, False), (700, False), (400, False), (50, True)]
)
def test_a_make_is_lent_tokens_only_if_lighter_work_would_fit(known_mib, lends):
    timeline = Timeline(cpus=2, budget=1000)
    if known_mib:
        timeline.scheduler.forecaster.learn_from_history("other.c", "cc", curve((1, known_mib)))
    timeline.supply = timeline.supply._replace(tokens_out=1, has_token_client=True)
    for name in ("a.cu", "b.cu"):
        job = Node()
        job.make, job.state = timeline.scheduler.slots.root, State.RUNNING
        timeline.scheduler.add(job, None, timeline.now)
        timeline.phase(name, PLATEAU, PLATEAU, parent=job)
        timeline.run(1)
    assert timeline.decision.tokens == lends


def test_a_stream_of_lighter_phases_does_not_starve_a_heavy_one():
    timeline, middling = Timeline(cpus=4, budget=1000), curve((0.1, 300), (3, 300))
    for second in range(12):
        timeline.phase(f"m{second}.c", middling, middling)
        if second == 3:
            timeline.phase("heavy.cu", PLATEAU, PLATEAU)
        timeline.run(1)
    assert timeline.times(Order.START, "heavy.cu")[0] < 3 + middling.seconds


def test_what_one_file_reached_informs_the_next():
    timeline = Timeline(cpus=2, budget=1000)
    timeline.phase("k/a.cu", PLATEAU)
    timeline.run(3)
    second = timeline.phase("k/b.cu", PLATEAU)
    assert timeline.scheduler.forecaster.expect(second).peak >= 700 * MIB
    assert timeline.decide() == []


def test_a_wrong_forecast_is_met_with_a_pause():
    timeline, actual = Timeline(cpus=2, budget=1000), curve((2, 560), (2.1, 50), (3, 50))
    for name in ("a.cu", "b.cu"):
        timeline.phase(name, actual, LIGHT)
    assert timeline.run(8) <= 1000
    assert timeline.sources(Order.PAUSE) and not timeline.scheduler.started


def test_the_phase_with_least_to_lose_is_restarted():
    timeline = Timeline(cpus=2, budget=1000)
    timeline.phase("old.cu", curve((1, 400), (6, 400), (8, 900), (9, 900)), LIGHT)
    timeline.run(5)
    young = timeline.phase("young.c", curve((0.2, 300), (20, 300)), curve((0.2, 300), (20, 300)))
    assert timeline.run(5) <= 1000
    assert timeline.sources(Order.RESTART) == ["young.c"]
    assert young.tries.reached >= 300 * MIB


def test_what_cannot_be_repeated_is_never_restarted():
    timeline = Timeline(cpus=2, budget=1000)
    for name in ("a", "b"):
        timeline.phase(name, curve((2, 800), (3, 800)), restartable=False)
    timeline.run(10)
    assert timeline.sources(Order.PAUSE) and not timeline.sources(Order.RESTART)


def test_a_budget_that_shrinks_and_grows_again():
    timeline, flat = Timeline(cpus=4, budget=1000), curve((0.2, 200), (30, 200))
    phases = [timeline.phase(f"{number}.c", flat, flat) for number in range(4)]
    timeline.run(1)
    timeline.budget = 500
    assert timeline.run(1) <= 500
    timeline.budget = 1000
    timeline.run(1)
    assert all(phase.state is State.RUNNING for phase in phases)


def test_a_phase_too_large_for_the_budget_runs_alone_and_is_named():
    timeline, huge = Timeline(cpus=2, budget=1000), curve((2, 3000), (3, 3000))
    phase = timeline.phase("huge.cu", huge, huge)
    timeline.phase("other.cu", PLATEAU, curve((0.5, 700), (2, 700)))
    timeline.run(1)
    assert timeline.sources(Order.START) == ["huge.cu"]
    assert timeline.scheduler.stuck is phase


def test_the_reader_of_a_stalled_pipe_is_let_in():
    timeline, idle = Timeline(cpus=1, budget=1000), curve((0.1, 5), (60, 5))
    for name in ("writer", "reader"):
        timeline.phase(name, idle)
    timeline.run(2 * STALL_SECONDS)
    assert timeline.sources(Order.START) == ["writer"]
    timeline.run(STALL_SECONDS + 0.6, Activity.BLOCKED)
    assert timeline.sources(Order.START) == ["writer", "reader"]


def test_jobs_that_sleep_do_not_lift_the_cap_on_other_jobs():
    timeline = Timeline(cpus=1, budget=1000)
    timeline.job(), timeline.job()
    timeline.run(100 * STALL_SECONDS, Activity.SLEEPING, tick=0.5)
    assert len(timeline.sources(Order.START)) == 1


def test_an_idle_compiler_that_escaped_the_gate_blocks_nothing_for_good():
    timeline = Timeline(cpus=1, budget=1000)
    timeline.phase("escaped.c", curve((0.1, 500), (60, 500)), PLATEAU, gated=False)
    timeline.run(1)
    timeline.phase("heavy.cu", PLATEAU, PLATEAU)
    timeline.run(1)
    assert timeline.sources(Order.START) == ["escaped.c"]
    timeline.run(STALL_SECONDS + 0.6, Activity.BLOCKED)
    assert timeline.sources(Order.START)[:2] == ["escaped.c", "heavy.cu"]


def test_a_phase_does_not_wait_for_a_step_to_free_memory():
    timeline = Timeline(cpus=1, budget=1000)
    idle = curve((0.1, 1), (600, 1))
    timeline.phase("", idle, restartable=False, kind=Kind.STEP, gated=False)
    phase = timeline.phase("a.cu", curve((1, 990), (2, 990)), curve((1, 990), (1.02, 3000)))
    timeline.run(5)
    assert phase.state is State.ENDED


def test_a_phase_yields_to_an_outsider_and_comes_back_when_it_has_gone():
    timeline = Timeline(cpus=1, budget=1000)
    phase = timeline.phase("a.cu", PLATEAU)
    timeline.run(1)
    timeline.budget, timeline.outside_pressure = 600, True
    timeline.run(5)
    assert timeline.sources(Order.RESTART) == ["a.cu"] and phase.state is State.WAITING
    timeline.budget, timeline.outside_pressure = 1000, False
    assert timeline.decide() == ["a.cu"]


def test_a_tool_that_has_never_run_does_not_pass_a_far_longer_phase():
    timeline, long = Timeline(cpus=1, budget=1000), curve((0.5, 100), (30, 100))
    job = timeline.job("a.cu")
    timeline.phase("a.cu", LIGHT, parent=job)
    timeline.run(1.1)
    timeline.scheduler.add(Phase("ptxas", "a.cu"), job, timeline.now)
    timeline.phase("b.cu", long, long, parent=job)
    assert timeline.decide() == ["b.cu"]


def test_one_phase_of_an_untried_family_goes_before_those_that_are_known():
    timeline = Timeline(cpus=2, budget=1000)
    timeline.phase("k/fwd_a.cu", SPIKE)
    timeline.run(0.2)
    for name in ("fwd_b", "fwd_c", "bwd_a", "bwd_b"):
        timeline.phase(f"k/{name}.cu", SPIKE)
    assert timeline.decide() == ["k/bwd_a.cu"]
