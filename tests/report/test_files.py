"""What the report says of each file, each pause, and what escaped the gate."""

import html
import re

import pytest

from jobserver.report.forms import FORMS
from tests.journal.scripted import GIB, HOSTILE, Script, eventful, facts_from


def shown(script, folder, form="text"):
    recording = script.recording(folder)
    return FORMS[form](recording, facts_from(recording))


def results(script, folder):
    return [(file["name"], file["result"]) for file in script.facts(folder)["files"]]


@pytest.mark.parametrize("marked", [{"probe": True}, {}], ids=["marked", "by name"])
def test_probes_are_one_row_and_no_failures(tmp_path, marked):
    script = Script()
    for at, source in enumerate(("conftest.c", "conftest", "conftest.cpp", "conftest.c")):
        script.phase("", at * 9, at * 9, at * 9 + 1, source, end={"status": at % 2}, **marked)
    (file,) = script.finish(30, status=1).facts(tmp_path)["files"]
    assert (file["name"], file["result"], file["work_seconds"]) == ("configure tests", "done", 4)


def test_a_failure_that_the_build_ignored_is_not_unfinished(tmp_path):
    script = Script()
    script.phase("", 0, 0, 1, "has_feature.c", end={"status": 1})
    assert results(script.finish(2), tmp_path) == [("has_feature.c", "failure ignored")]
    assert "Not finished" not in shown(script, tmp_path)


@pytest.mark.parametrize("end", [{"status": 1, "interrupted": True}, {"status": -2}])
def test_what_a_signal_cut_off_is_interrupted(tmp_path, end):
    script = Script()
    script.phase("1.1", 0, 0, 1, "broken.c", end={"status": 1})
    script.phase("1.2", 0, 0, 5, "cut.c", end=end)
    script.finish(5, status=-2, interrupted=True)
    assert results(script, tmp_path) == [("broken.c", "failed"), ("cut.c", "interrupted")]


def test_the_longest_job_is_the_one_that_worked_longest(tmp_path):
    script = Script()
    script.phase("1.1", 0, 50, 55, "waited.c")
    script.phase("1.2", 0, 0, 20, "slow.c")
    assert re.search(r"Longest jobs\n.*\n  slow.c .* 20s ", shown(script.finish(55), tmp_path))


@pytest.mark.parametrize(("by_daemon", "work"), [(False, 60), (True, 10)])
def test_time_in_sccaches_queue_is_no_work(tmp_path, by_daemon, work):
    script = Script()
    script.phase(script.job(0, 0, 60, "a.cc"), 50, 50, 60, "a.cc", by_daemon=by_daemon)
    (file,) = script.finish(60).facts(tmp_path)["files"]
    assert file["work_seconds"] == work


def test_a_dependency_scan_joins_its_file(tmp_path):
    script = Script()
    script.phase("1.1", 0, 0, 1, "init.cc", GIB // 8, "preprocessor")
    script.phase("1.2", 5, 5, 15, "init.cc")
    (file,) = script.finish(15).facts(tmp_path)["files"]
    assert (file["start"], file["work_seconds"], file["peak_tool"]) == (5, 11, "cc1plus")


def test_a_crate_goes_by_its_name_and_its_linker_is_not_counted_twice(tmp_path):
    script = Script()
    script.phase("1.1", 0, 0, 9, "src/lib.rs", tool="rustc", label="serde")
    rustc = script.phase("1.2", 0, 0, 8, "src/lib.rs", tool="rustc", label="orjson")
    script.phase(rustc, 6, 6, 8, "liborjson.so", tool="ld")
    files = script.finish(9).facts(tmp_path)["files"]
    assert [(file["name"], file["work_seconds"]) for file in files] == [("serde", 9), ("orjson", 8)]


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_pauses_warnings_and_the_governed_share_are_shown(tmp_path, form):
    script = eventful()
    script.events.pop()
    script.add(2, "notice", text=f"warning: cannot hold {HOSTILE}")
    script.add(7, "pause", id=script.phase("", 5, 5, None, "", tool="generator", gated=False))
    ungoverned = {"ungoverned_cpu_seconds": 5, "ungoverned_peak_bytes": GIB}
    script.finish(10, cpu_seconds=20, governed_cpu_seconds=15, **ungoverned)
    assert script.facts(tmp_path)["paused"] == [
        {"name": "kernel.cu", "tool": "cicc", "start": 4, "seconds": 2},
        {"name": "", "tool": "generator", "start": 7, "seconds": 3},
    ]
    page = shown(script, tmp_path, form)
    assert form == "text" or "<img" not in page
    words = " ".join(html.unescape(re.sub(r"<.*?>|[|`,]", " ", page)).split())
    assert "kernel.cu cicc 4.0s 2.0s" in words and "at 2.0s: cannot hold" in words
    assert "75% of the CPU time 80% of the peak memory" in words


@pytest.mark.parametrize("form", ["text", "html"])
@pytest.mark.parametrize(("resumed", "is_listed"), [(1.01, False), (1.5, True)])
def test_a_pause_of_no_length_is_counted_but_not_listed(tmp_path, form, resumed, is_listed):
    script = Script()
    phase = script.phase("1.1", 0, 0, 5, "a.c")
    script.add(1, "pause", id=phase)
    script.add(resumed, "resume", id=phase)
    assert script.finish(5).facts(tmp_path)["pauses"] == 1
    assert bool(re.search(r"\nPauses\n|<h2>Pauses", shown(script, tmp_path, form))) == is_listed
