import contextlib
import itertools
import random
import re

import pytest

from jobserver.costs.history import History
from jobserver.costs.records import Cost
from jobserver.journal.reader import open_journal
from jobserver.journal.recording import Recording
from jobserver.progress.backlog import Backlog, Overview
from jobserver.progress.board import rows_of
from jobserver.progress.deadline import deadline_warning
from jobserver.progress.forecast import Estimate, Forecast
from jobserver.progress.screen import full_screen
from jobserver.progress.status import status_parts
from jobserver.progress.survey import survey
from tests.e2e.harness import JOBSERVER, wait_until
from tests.journal.scripted import GIB, Script

DURATIONS = [random.Random(index).uniform(5, 60) for index in range(120)]
DATES = itertools.count(1.6e9)
SHAPES = {"CPUs": {}, "memory": {"size": 2.4 * GIB, "at_once": 3}}


def build(durations=DURATIONS, deadline=None, **shape):
    script = Script(cpus=8, deadline=deadline, started=next(DATES))
    return script.finish(script.compiles(durations, **{"size": GIB // 4, **shape}))


def forecast_at(share, script, earlier, folder):
    """Surveyed early with `earlier` runs, newest first, then followed to `share` of its time."""
    whole, forecast = script.in_order()[-1][0], Forecast()
    path, journals = script.save(folder), [run.save(folder, str(id(run))) for run in earlier]
    with contextlib.closing(open_journal(path)) as reader:
        for event in reader.events():
            forecast.add(*event)
            if event[0] > whole * 0.05 and not forecast.backlog:
                forecast.begin_survey()
                with contextlib.closing(open_journal(path)) as again:
                    run = Recording(again, reader.offset)
                history = History(str(folder / "none"))
                forecast.end_survey(Backlog(survey(run, history, journals, False)))
            if event[0] >= whole * share:
                break
        offset = reader.offset

    def so_far():
        with contextlib.closing(open_journal(path)) as again:
            return Recording(again, offset)

    return forecast, whole, so_far


@pytest.mark.parametrize("share", [0.25, 0.5, 0.9])
@pytest.mark.parametrize("shape", SHAPES.values(), ids=list(SHAPES))
def test_the_forecast(tmp_path, share, shape):
    forecast, whole, _ = forecast_at(share, build(**shape), [build(**shape)], tmp_path)
    estimate = forecast.estimate()
    assert forecast.now + estimate.seconds_left == pytest.approx(whole, rel=0.1)
    assert estimate.total == len(DURATIONS)
    assert status_parts(forecast, 0)[1].endswith(" left")


def test_a_slower_machine_is_noticed(tmp_path):
    slower = build([seconds * 2 for seconds in DURATIONS])
    forecast, whole, _ = forecast_at(0.25, slower, [build()], tmp_path)
    assert forecast.now + forecast.estimate().seconds_left == pytest.approx(whole, rel=0.15)


def test_the_time_left_is_the_plans_where_memory_fits_only_whole_jobs(tmp_path):
    """8 GiB holds 1.9 of these, but only one can run."""
    this, earlier = (build(size=4.2 * GIB, at_once=1) for _ in range(2))
    forecast, whole, _ = forecast_at(0.25, this, [earlier], tmp_path)
    assert forecast.now + forecast.estimate().seconds_left == pytest.approx(whole, rel=0.02)


@pytest.mark.parametrize("cpus", [8, 192])
@pytest.mark.parametrize("byte_seconds", [0, GIB / 4, 2 * GIB])
def test_a_large_backlog_is_planned_as_a_few_jobs_with_all_its_time(byte_seconds, cpus):
    jobs = [(f"f{index}.c", Cost(2, 2, byte_seconds, GIB)) for index in range(20_000)]
    forecast = Script(cpus, memory=cpus * GIB / 2).tally(Forecast)
    forecast.end_survey(backlog := Backlog(Backlog.pack(jobs, Overview())))
    costs = forecast.to_plan(backlog, backlog.remaining())
    assert len(costs) <= 600 and sum(cost.seconds for cost in costs) == 40_000
    shortest = max(40_000 / cpus, 20_000 * byte_seconds / forecast.budget)
    # The planner samples memory, so it may come out a little under the true floor.
    assert 0.98 * shortest <= forecast.estimate().seconds_left <= 1.15 * shortest


def test_a_few_changed_files_are_not_taken_for_the_full_build(tmp_path):
    few = Script(cpus=8)
    for index in range(10, 120, 15):
        few.compile(0, 0, index, f"src/f{index}.cpp")
    forecast, *_ = forecast_at(0.25, few.finish(120), [build()], tmp_path)
    assert forecast.estimate() == Estimate()


@pytest.mark.parametrize("cause", SHAPES)
def test_the_deadline_warning_names_what_the_report_will(tmp_path, cause):
    script = build(deadline=300, **SHAPES[cause])
    script.reading(0, short=cause == "memory")
    forecast, _, so_far = forecast_at(0.1, script, [build(**SHAPES[cause])], tmp_path)
    warning = deadline_warning(forecast, forecast.now, so_far)
    assert re.match(r"warning: the build will take about .*, past its deadline of 5m 00s", warning)
    ((named, percent),) = re.findall(r"by (\w+): .*? would save about .*? \((\d+)%\)", warning)
    cause_in_report, share = next(iter(script.facts(tmp_path)["held_back"].items()))
    assert named == cause and cause_in_report == cause.lower()
    assert int(percent) / 100 == pytest.approx(share, abs=0.06)


def test_a_deadline_that_will_be_met_is_quiet_until_it_passes(tmp_path):
    forecast, _, so_far = forecast_at(0.5, build(deadline=3600), [build()], tmp_path)
    assert deadline_warning(forecast, forecast.now, so_far) is None
    assert "has passed its deadline" in deadline_warning(forecast, 3601, so_far)


@pytest.mark.parametrize(
    ("done", "deadline", "warning"),
    [(1, 100, None), (4, 1000, None), (4, 100, "will take at least 5m 10s")],
)
def test_a_guess_is_not_shown_and_warns_only_when_far_over(tmp_path, done, deadline, warning):
    script = Script(cpus=1, deadline=deadline)
    script.compiles([10] * done)
    forecast = script.tally(Forecast)
    forecast.estimate = lambda: Estimate(10, 1080, is_guess=True)
    assert not [part for part in status_parts(forecast, 0) if "left" in part]
    found = deadline_warning(forecast, forecast.now, lambda: script.recording(tmp_path))
    assert warning in found and "So far it is held back by CPUs" in found if warning else not found


def made(indexes, status=0, cpus=1, deadline=None):
    """A make's run that compiles these files in turn, in ten seconds each."""
    script = Script(cpus, command="make", deadline=deadline, started=next(DATES))
    for at, index in enumerate(indexes):
        script.phase(f"1.{index}", at * 10, at * 10, at * 10 + 10, f"f{index}.c")
    return script.finish(len(indexes) * 10, status)


@pytest.mark.parametrize(
    ("this", "earlier"),
    [
        (range(100, 200), [(range(100), -2), (range(200), 0)]),
        (range(100, 200), [(range(60, 100), 2), (range(60), -2), (range(200), 0)]),
        (range(200), [(range(100, 200), 0), (range(100), -2)]),
        (range(200), [(range(100), -2), (range(200), 0)]),
    ],
    ids=["resumed", "resumed twice", "after a resumed one", "cleaned since"],
)
def test_a_make_that_was_interrupted_and_resumed_is_one_build(tmp_path, this, earlier):
    runs = [made(*run) for run in earlier]
    forecast, whole, _ = forecast_at(0.25, made(this), runs, tmp_path)
    estimate = forecast.estimate()
    assert estimate.total == len(this) and not estimate.is_guess
    assert forecast.now + estimate.seconds_left == pytest.approx(whole, rel=0.1)


def test_a_serial_make_is_not_forecast_to_use_every_cpu(tmp_path):
    this, earlier = made(range(100), cpus=8, deadline=500), made(range(100), cpus=8)
    forecast, whole, so_far = forecast_at(0.1, this, [earlier], tmp_path)
    assert forecast.now + forecast.estimate().seconds_left == pytest.approx(whole, rel=0.05)
    warning = deadline_warning(forecast, forecast.now, so_far)
    assert re.search(
        r"It is held back by the build itself: it is serial for .* \((9\d|100)%", warning
    )


def test_a_make_that_was_never_finished_gives_a_floor(tmp_path):
    forecast, *_ = forecast_at(0.25, made(range(200)), [made(range(100), -2)], tmp_path)
    assert re.match(r"50/100\+ jobs, over 8m", ", ".join(status_parts(forecast, 0)))
    forecast, *_ = forecast_at(0.75, made(range(200)), [made(range(100), -2)], tmp_path)
    assert forecast.estimate() == Estimate()


def test_a_backlog_hands_out_each_job_once():
    rng = random.Random(3)
    jobs = [(rng.choice(["", "a.c", f"f{i}.c"]), Cost(i, i, 2 * i, 2)) for i in range(1, 200)]
    backlog = Backlog(Backlog.pack(jobs, Overview()))
    left = [cost for _, cost in jobs]
    for source, _ in rng.sample(jobs, len(jobs)):
        assert list(backlog.remaining()) == left
        others = [cost for cost in left if cost != backlog.cost(source)]
        assert list(backlog.remaining(begun=[source])) == others
        left.remove(backlog.take(source))
        assert backlog.seconds == sum(cost.seconds for cost in left)
    assert backlog.take("a.c") is None


def test_top_says_why_each_file_waits(capsys, monkeypatch):
    script = Script(cpus=2)
    running = script.phase("1.1", 0, 0, None, "running.cu")
    script.add(1, "pause", id=script.phase("1.2", 0, 0, None, "paused.cu"))
    script.phase("1.3", 1, None, None, "waiting.cu")
    script.job(1, None, None, "queued.cu")
    script.reading(2, short=True, phases={running: 2 * GIB})
    rows = rows_of(script.tally(), 2)
    assert rows[0].cells[:4] == ("running.cu", "cc1plus", "2 GiB", "1 GiB") and rows[0].outgrown
    states = ["running", "paused for memory", "waits for memory", "queued for memory"]
    assert [row.cells[-1] for row in rows] == states
    for name, value in {"COLUMNS": "100", "LINES": "6", "NO_COLOR": ""}.items():
        monkeypatch.setenv(name, value)
    with full_screen() as draw:
        draw(["heading"], rows)
    drawn = capsys.readouterr().out
    assert re.search(r"\[31mrunning\.cu.*\n.\[33mpaused\.cu.*\nand 2 more", drawn)
    script.phase("1.4", 2, 2, None, "second.cu")
    states = ["waits for a CPU", "queued for a CPU"]
    assert [row.cells[-1] for row in rows_of(script.tally(), 2)[-2:]] == states


def test_a_first_compiles_early_phases_are_not_taken_for_all_of_it(project):
    project.write("a.cpp", "to 5 0.1")
    project.write("later/a.cpp", "until go")
    phases = f"{project.bin}/cc1plus -c a.cpp && {project.bin}/cicc later/a.cpp"
    project.ninja_file([], extra=f"build a.o: run\n  line = {phases}\n")
    build = project.start(*JOBSERVER, "ninja")
    wait_until(lambda: len(project.journal("phase")) == 2, "its second phase runs")
    wait_until(lambda: "a.cpp" in project.wrap("history"), "its first is in the history")
    wait_until(lambda: "0/1 jobs" in project.wrap("top", "--once"), "the build is surveyed")
    assert " left" not in project.wrap("top", "--once")
    project.write("go", "")
    project.finish(build)
