"""`jobserver report --runners` and `--deadline`."""

import json

import pytest

from jobserver.cli import main
from tests.journal.scripted import Script


@pytest.fixture
def report(tmp_path, capsys):
    def run(script, *options, status=0):
        assert main(["report", script.save(tmp_path), *map(str, options)]) == status
        printed = "".join(capsys.readouterr())
        return json.loads(printed) if "--json" in options else printed

    return run


def project():
    """5 s of configuring, a generator of 20, 32 compiles of 10, a link of 30 and 7 of packing."""
    script = Script(cpus=2)
    script.job(5, 5, 25)
    end = script.compiles([10] * 32, begin=25)
    script.compile(end, end, end + 30, "library.so", tool="ld")
    return script.finish(end + 37)


@pytest.mark.parametrize(("options", "compiling"), [([], 40), (["--cpus", 4], 20)])
def test_each_runner_configures_and_generates_and_only_the_last_links(report, options, compiling):
    one, four = report(project(), "--json", "--runners", 4, *options)["runners"]
    assert one["seconds"] == pytest.approx(25 + 4 * compiling + 37, rel=0.02)
    expected = {"runners": 4, "shard_seconds": 25 + compiling, "last_job_seconds": 25 + 37}
    assert four == pytest.approx({**expected, "seconds": 87 + compiling}, rel=0.02)


@pytest.mark.parametrize(
    ("deadline", "fewest"), [("4m", 1), ("170s", 2), ("130s", 4), ("100s", 16), ("90s", None)]
)
def test_the_fewest_runners_for_a_deadline(report, deadline, fewest):
    facts = report(project(), "--json", "--deadline", deadline)
    assert facts["fewest_runners"] == fewest
    assert facts["runners"][-1]["runners"] == (fewest or 32)
    assert f": {fewest or 'none is enough'}. " in report(project(), "--deadline", deadline)


def test_the_table_is_in_each_form_only_when_asked_for(report, tmp_path):
    page, title = tmp_path / "page.html", "On several runners"
    assert title not in report(project(), "--html", page, "--markdown") + page.read_text()
    rows = report(project(), "--runners", 4, "--html", page).split(title)[1].splitlines()
    assert " ".join(rows[3].split()) == "4 2m 07s 1m 05s 1m 02s"
    assert title in page.read_text()


def test_a_sub_build_goes_to_one_shard(report):
    script = Script(cpus=2)
    step = script.job(0, 0, 80)
    script.add(0, "client", id="make", job=step)
    for index in range(8):
        script.phase(f"make.{index}", index * 10, index * 10, index * 10 + 10, f"sub{index}.c")
    script.compiles([10] * 8, at_once=1)
    [_, eight] = report(script.finish(80), "--json", "--runners", 8)["runners"]
    assert eight["shard_seconds"] == pytest.approx(40, rel=0.02)


def test_a_build_without_ninja_is_refused(report):
    script = Script()
    script.phase("1.1", 0, 0, 10, "made.c")
    assert "cannot split it" in report(script.finish(10), "--runners", 2, status=2)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--runners", "0"], "--runners: '0' is not a whole number"),
        (["--deadline", "6"], "--deadline: '6' is ambiguous"),
        (["--runners", "2", "--memory", "512M"], "give more --memory"),
        (["--runners", "2", "--compare", "1"], "--runners describes one run"),
    ],
)
def test_bad_options(report, options, complaint):
    assert complaint in report(project(), *options, status=2)
