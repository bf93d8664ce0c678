"""Under the wrapper, records name their project, and a project's shipped costs are used."""

import json

import pytest

from jobserver.costs.curve import Curve
from jobserver.costs.exchange import export_lines
from jobserver.costs.keys import SHIPPED_COSTS
from jobserver.costs.records import Record, Variant


def ship(project, curves):
    records = (Record(source, "cc1plus", Variant(), curve) for source, curve in curves.items())
    project.write(SHIPPED_COSTS, "".join(export_lines(records)))


def test_a_first_build_starts_with_the_file_that_the_project_says_is_long(project):
    sources = project.sources(6, "to 5 0.05")
    project.ninja_file(sources)
    project.write("pyproject.toml", '[project]\nname = "demo"\n')
    ship(project, {s: Curve.flat(1 << 20, 90 if s == sources[3] else 1) for s in sources})
    assert (
        project.wrap("-v", "--cpus", 1, "ninja").count(f"using the project's {SHIPPED_COSTS}") == 1
    )
    assert project.starts()[0] == sources[3]
    assert "used for 6 files" in project.wrap("report")
    costs = json.loads(project.wrap("history", "--json"))
    assert {(cost["project"], cost["seconds"] < 90) for cost in costs} == {("demo", True)}


@pytest.mark.parametrize("size", [0, 2**59])
@pytest.mark.parametrize("seconds", [0.0001, 2**59])
def test_absurd_costs_do_not_break_a_build(project, size, seconds):
    sources = project.sources(4, "to 5 0.05")
    project.ninja_file(sources)
    ship(project, dict.fromkeys(sources[:3], Curve.flat(size, seconds)))
    project.wrap("--cpus", 2, "ninja")
    project.assert_built(sources)


def test_bad_costs_get_one_warning_in_a_whole_build(project):
    sources = project.sources(80, "")
    project.ninja_file(sources)
    project.write(SHIPPED_COSTS, "<<<<<<< HEAD\n")
    assert project.wrap("-v", "--cpus", 2, "ninja").count(SHIPPED_COSTS) == 1
    project.assert_built(sources)
