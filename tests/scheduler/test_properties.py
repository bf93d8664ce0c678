"""On random builds with random forecasts: the cap holds, and every job that fits ends."""

import random

import pytest

from jobserver.costs.curve import Curve
from jobserver.report.work import Step, Work
from jobserver.scheduler import State, core
from jobserver.scheduler.plan import Plan
from jobserver.scheduler.timeline import Timeline, spans_of
from tools.simulation import Simulation

LIMIT = 1 << 30
FILL_RATE = LIMIT  # slow enough to leave the least margin, of 2%


def random_curve(rng, highest):
    seconds, peak = rng.uniform(0.5, 6), highest * rng.random() ** 2
    count = rng.randint(1, 4)
    times = [0.0, *(seconds * (point + 1) / count for point in range(count))]
    return Curve(times, [0.0, *(peak * rng.uniform(0.2, 1) for _ in range(count))])


def random_work(rng, number):
    def lane():
        return [Step(rng.choice("xy"), random_curve(rng, 0.9 * LIMIT)) for _ in range(2)]

    stages = [[lane() for _ in range(rng.randint(1, 3))] for _ in range(rng.randint(1, 2))]
    source = f"{rng.choice('ab')}/f{number}.{rng.choice(['c', 'cu'])}"
    return Work(source, stages, threads=rng.randint(1, 3), after=rng.choice([0, 0, number // 2]))


def check_each_decision(scheduler, monkeypatch):
    def checked_plan(*arguments):
        plan = Plan(*arguments)
        assert not plan.leader or plan.leader.phase not in plan.stopped
        assert all(plan.claims[phase].is_growing for phase in plan.stopped)
        return plan

    def checked_decide(*arguments, decide=scheduler.decide):
        decision = decide(*arguments)
        assert {phase.state for phase in scheduler.started} != {State.PAUSED}
        return decision

    monkeypatch.setattr(core, "Plan", checked_plan)
    monkeypatch.setattr(scheduler, "decide", checked_decide)


@pytest.mark.parametrize("forecasts", ["none", "true", "wrong"])
@pytest.mark.parametrize("seed", range(12))
def test_random_builds(seed, forecasts, monkeypatch):
    rng = random.Random(seed)
    cpus = rng.randint(1, 8)
    works = [random_work(rng, number) for number in range(rng.randint(1, 10))]
    remembered = {
        "none": lambda work, step: None,
        "true": lambda work, step: step.curve,
        "wrong": lambda work, step: random_curve(rng, 2 * LIMIT),
    }[forecasts]
    one_by_one = sum(step.curve.seconds for work in works for step in work.steps())
    simulation = Simulation(
        works,
        cpus,
        LIMIT,
        remembered,
        fill_rate=FILL_RATE,
        busy_loops=seed % 3,
        under_make=seed % 2 == 1,
    )
    check_each_decision(simulation.scheduler, monkeypatch)
    outcome = simulation.run(until=3 * one_by_one * (1 + simulation.busy_loops))
    assert outcome.finished == len(works)
    assert outcome.most_computing <= cpus
    assert outcome.peak_bytes <= LIMIT
    slots = simulation.scheduler.slots
    assert (slots.load, slots.computing, slots.lent) == (1, 0, 0)


@pytest.mark.parametrize("seed", range(10))
def test_a_neighbour_that_grows_gets_its_room_in_time(seed):
    rng = random.Random(seed)
    cpus, begins, takes = rng.randint(2, 8), rng.uniform(0.1, 6), rng.uniform(0.3, 4)
    neighbour = Curve([0, begins, begins + takes, begins + takes + 3], [0, 0, 0.7 * LIMIT, 0])

    def plateau():
        knee, peak = rng.uniform(0.2, 3), LIMIT * rng.uniform(0.8, 1.4) / cpus
        return Curve([0.0, knee, knee + rng.uniform(1, 8)], [0.0, peak, peak])

    works = [Work(f"f{number}.cc", [[[Step("cc", plateau())]]]) for number in range(2 * cpus)]
    history = {work.source: plateau() for work in works if seed % 2}
    outcome = Simulation(
        works,
        cpus,
        LIMIT,
        lambda work, step: history.get(work.source),
        fill_rate=4 * LIMIT,
        neighbour=lambda now: neighbour.at(min(now, neighbour.seconds)),
    ).run(until=600)
    assert outcome.peak_bytes <= LIMIT
    assert outcome.finished == len(works)


@pytest.mark.parametrize("seed", range(12))
def test_true_peaks_need_no_restart_however_wrong_the_times(seed):
    rng = random.Random(seed)

    def climb(peak):
        knee = rng.uniform(1, 4)
        return Curve([0.0, knee, knee + rng.uniform(0.5, 3)], [0.0, peak * 0.95, peak])

    peaks = [LIMIT * rng.uniform(0.5, 0.65) for _ in range(6)]
    works = [Work(f"{peak}.cc", [[[Step("cc", climb(peak))]]]) for peak in peaks]
    history = {f"{peak}.cc": climb(peak) for peak in peaks}
    outcome = Simulation(works, 2, LIMIT, lambda work, step: history[work.source]).run()
    assert (outcome.finished, outcome.restarts) == (6, 0)
    assert outcome.seconds < sum(work.steps()[0].curve.seconds for work in works)


@pytest.mark.parametrize("seed", range(20))
def test_the_timeline_reserves_no_less_than_the_sum_of_the_curves(seed):
    rng = random.Random(seed)
    *running, new = shapes = [random_curve(rng, LIMIT) for _ in range(rng.randint(2, 8))]
    moments = [time for shape in shapes for time in shape.times if time <= new.seconds]
    highest = max(sum(shape.at(time) for shape in shapes) for time in moments)
    timeline = Timeline(map(spans_of, running))
    assert timeline.fits(spans_of(new), 0, highest * 1.25)
    assert not timeline.fits(spans_of(new), 0, highest * 0.99)


@pytest.mark.parametrize("seed", range(20))
def test_a_simplified_curve_keeps_its_peak_and_its_length(seed):
    rng = random.Random(seed)
    jagged = Curve([float(time) for time in range(200)], [rng.random() for _ in range(200)])
    simple = jagged.simplified()
    assert (simple.peak, simple.seconds) == (jagged.peak, jagged.seconds)
    assert len(simple.times) <= 12
