"""Stalls, retries, and parallelism that the build did not ask for, on scripted timelines."""

import pytest

from jobserver.scheduler import Activity, Fault, Kind, Order, Room, Standing, State
from jobserver.scheduler.tuning import POLLING_SECONDS, STALL_SECONDS
from tests.scheduler.timeline import MIB, Timeline, curve

HOG = curve((1, 800), (1.3, 800))
IDLE = curve((0.1, 5), (600, 5))


def test_blocked_jobs_get_their_peers_up_to_the_builds_own_count():
    timeline = Timeline(cpus=1, budget=1000)
    jobs = [timeline.job(spawner="ninja", typed_width=4) for _ in range(9)]
    timeline.run(STALL_SECONDS - 0.1, Activity.BLOCKED)
    assert len(timeline.sources(Order.START)) == 1
    timeline.run(2, Activity.BLOCKED)
    assert [job.has_begun for job in jobs] == [True] * 4 + [False] * 5
    timeline.run(60, Activity.BLOCKED)
    assert len(timeline.sources(Order.START)) == 4


def test_jobs_that_poll_get_a_peer_only_after_a_long_time():
    timeline = Timeline(cpus=1, budget=1000)
    timeline.job(), timeline.job()
    timeline.run(POLLING_SECONDS - 1, Activity.POLLING, tick=0.1)
    assert len(timeline.sources(Order.START)) == 1
    timeline.run(2, Activity.POLLING, tick=0.1)
    assert len(timeline.sources(Order.START)) == 2


def test_a_stalled_make_is_offered_a_token_until_it_works_again():
    timeline = Timeline(cpus=1, budget=1000)

    def is_offered_one(activity, wants_token):
        offers = []
        for _ in range(200):
            timeline.run(0.02, activity, wants_token=wants_token)
            offers.append(timeline.decision.tokens)
        return any(offers[20:])

    assert not is_offered_one(Activity.BLOCKED, wants_token=False)
    assert is_offered_one(Activity.BLOCKED, wants_token=True)
    assert not is_offered_one(Activity.WORKING, wants_token=True)


def test_a_paused_step_that_the_others_wait_for_is_resumed_for_good():
    timeline = Timeline(cpus=2, budget=1000)
    timeline.supply = timeline.supply._replace(typed_width=1)
    flat = curve((0.1, 200), (60, 200))
    steps = [timeline.phase(name, flat, restartable=False, kind=Kind.STEP) for name in "ab"]
    timeline.run(5)
    assert {step.state for step in steps} == {State.RUNNING, State.PAUSED}
    timeline.run(3, Activity.BLOCKED)
    timeline.run(3)
    assert {step.state for step in steps} == {State.RUNNING}


def test_steps_that_cannot_be_restarted_grow_no_wider_than_typed():
    timeline = Timeline(cpus=4, budget=1000)
    timeline.supply = timeline.supply._replace(typed_width=1)
    for name in "abcd":
        timeline.phase(name, HOG, restartable=False, kind=Kind.STEP, gated=False)
    assert timeline.run(8, tick=0.01) <= 900
    assert not timeline.scheduler.started


@pytest.mark.parametrize(("typed_width", "known"), [(2, False), (1, True)])
def test_steps_overlap_if_the_build_asked_for_it_or_their_history_allows(typed_width, known):
    timeline, shape = Timeline(cpus=2, budget=1000), curve((1, 200), (2, 200))
    timeline.supply = timeline.supply._replace(typed_width=typed_width)
    for name in "ab":
        timeline.phase(name, shape, shape if known else None, restartable=False, kind=Kind.STEP)
    assert timeline.run(3) == 400


def test_jobs_with_temporaries_on_tmpfs_finish_before_more_begin():
    timeline = Timeline(cpus=4, budget=1000)
    timeline.temporaries = 400
    timeline.phase("new.cu", IDLE, IDLE)
    timeline.phase("old.cu", IDLE, IDLE, has_temporaries=True)
    assert timeline.decide() == ["old.cu"]
    timeline.temporaries = 0
    assert timeline.decide() == ["new.cu"]


def test_a_phase_with_many_threads_is_charged_for_them():
    timeline = Timeline(cpus=4, budget=1000)
    link = timeline.phase("a.so", IDLE)
    timeline.decide()
    timeline.scheduler.observe_threads(link, 2.8)
    for name in "bcd":
        timeline.phase(name, IDLE)
    assert len(timeline.decide()) == 1
    timeline.scheduler.observe_threads(link, 0.2)
    assert len(timeline.decide()) == 2


def test_time_spent_waiting_for_a_cpu_is_no_progress():
    timeline = Timeline(cpus=1, budget=1000)
    phase = timeline.phase("a.cu", HOG)
    timeline.decide()
    timeline.scheduler.observe(phase, 100 * MIB, now=4.0, starved=3.0)
    assert phase.age == 1.0


def test_the_file_that_failed_last_time_goes_first():
    timeline = Timeline(cpus=1, budget=1000)
    timeline.job("long.c", remembered=IDLE)
    timeline.job("broken.c", remembered=HOG, failed_last_time=True)
    assert timeline.decide() == ["broken.c"]


@pytest.mark.parametrize(("fault", "retries"), [(Fault.KERNEL_KILL, 2), (Fault.ALLOCATION, 1)])
def test_retries_are_bounded_and_the_last_is_alone(fault, retries):
    timeline = Timeline(cpus=2, budget=1000)
    phase = timeline.phase("a.cu", HOG)
    for _ in range(retries):
        timeline.run(0.2)
        assert timeline.scheduler.retry(phase, fault, timeline.now)
    timeline.run(0.2)
    assert phase.standing is Standing.ALONE
    assert not timeline.scheduler.retry(phase, fault, timeline.now)


def test_a_phase_that_has_consumed_its_input_is_not_retried():
    timeline = Timeline(cpus=1, budget=1000)
    phase = timeline.phase("a.cu", HOG)
    timeline.run(0.2)
    timeline.scheduler.cannot_restart(phase)
    assert not timeline.scheduler.retry(phase, Fault.KERNEL_KILL, timeline.now)


@pytest.mark.parametrize(
    ("kind", "may_swap", "given_up"),
    [(Kind.COMPILE, False, True), (Kind.COMPILE, True, False), (Kind.STEP, False, False)],
)
def test_only_a_compile_with_no_swap_is_given_up(kind, may_swap, given_up):
    timeline = Timeline(cpus=1, budget=1000)
    phase = timeline.phase("a.cu", curve((2, 3000)), kind=kind)
    timeline.run(0.7)
    room = Room(1000 * MIB, free=MIB, limit=1050 * MIB, may_swap=may_swap)
    orders = timeline.scheduler.decide(timeline.now, room, timeline.supply).orders
    assert ((Order.GIVE_UP, phase) in orders) == given_up
