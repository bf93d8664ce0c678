"""How large a machine: the whole tree counts, once, and a cut-short compile is a lower bound."""

import pytest

from jobserver.journal.closing import closing_lines
from jobserver.report.facts import facts_of
from jobserver.report.outline import outline_of
from jobserver.report.text import as_text
from jobserver.report.whatif import Machine, WhatIf
from tests.journal.scripted import GIB, Script


def text_of(facts):
    return " ".join(as_text(outline_of(facts)).split())


def test_setup_py_counts_in_the_peak_and_in_both_figures(tmp_path):
    script = Script(cpus=2)
    script.reading(0, rest=2 * GIB)
    what_if = WhatIf(script.finish(script.compiles([10] * 8)).recording(tmp_path))
    facts = facts_of(what_if)
    least, fast = facts["least_memory_bytes"], facts["fast_memory_bytes"]
    assert 3 * GIB <= facts["peak_bytes"] < least < 3.3 * GIB and 4 * GIB < fast < 4.4 * GIB
    assert what_if.predict(Machine(2, 3 * GIB)).too_large
    assert what_if.seconds(Machine(2, least)) == pytest.approx(80, rel=0.05)
    assert what_if.seconds(Machine(2, fast)) == pytest.approx(40, rel=0.05)
    assert "Memory needed 3.2 GiB to build at all, 4." in text_of(facts)


def test_a_peak_with_no_compiler_counts_too(tmp_path):
    script = Script()
    script.reading(0, rest=3 * GIB)
    script.reading(4, rest=0)
    facts = script.finish(script.compiles([10] * 8, begin=5)).facts(tmp_path)
    assert 3 * GIB < facts["least_memory_bytes"] == facts["fast_memory_bytes"] < 3.3 * GIB


@pytest.mark.parametrize("ran_out", [False, True])
def test_a_compile_that_was_cut_short_makes_no_machine_fit(tmp_path, ran_out):
    script = Script()
    script.reading(0, rest=0)
    phase = script.phase("1.1", 0, 0, 5, "big.cpp", end={"status": -9 if ran_out else -15})
    if ran_out:
        script.add(4, "too_large", id=phase, cause="us", bytes=GIB)
    facts = script.finish(5, status=2).facts(tmp_path)
    assert {(p["seconds"], p["fixed_jobs"]) for p in facts["predictions"]} == {(None, None)}
    assert facts["fast_memory_bytes"] is None
    text = text_of(facts)
    assert ("(this one) does not fit" in text) == ran_out and "16 GiB over 5.0s, if it fits" in text
    assert "big.cpp cc1plus over 1 GiB over 5.0s" in text and "needed over 1 GiB" in text
    assert "heaviest: big.cpp over 1 GiB" in closing_lines(script.tally(), [])


@pytest.mark.parametrize("through_make", [False, True])
def test_a_link_and_its_lto1_count_once(tmp_path, through_make):
    script = Script(cpus=2)
    link = script.phase("1.1", 0, 0, 12, "app", 3 * GIB, "ld")
    script.add(1, "client", id="98", job=link, program="lto-wrapper")
    script.add(1, "client", id="99", job="98", program="make")
    for pid in (1, 2):
        script.phase(f"99.{pid}" if through_make else link, 1, 1, 11, "app", GIB, "lto1")
    what_if = WhatIf(script.finish(12).recording(tmp_path))
    facts = facts_of(what_if)
    assert [(f["work_seconds"], f["peak_bytes"]) for f in facts["files"]] == [(22, 3 * GIB)]
    assert {tool["tool"]: tool["seconds"] for tool in facts["tools"]} == {"lto1": 20, "ld": 2}
    assert what_if.recording.busy_seconds == 22
    assert what_if.seconds(Machine(2, round(3.2 * GIB))) == pytest.approx(12, rel=0.02)
    assert what_if.seconds(Machine(1, 8 * GIB)) == pytest.approx(22, rel=0.02)


def test_a_compile_that_the_kernel_killed_outside_the_gate_is_a_lower_bound(tmp_path):
    script = Script(memory=2 * GIB)
    script.phase("", 0, 0, 5, "big.cpp", end={"status": None}, gated=False)
    script.add(5, "finish", status=2, cpu_seconds=5, oom_kills=1)
    assert "big.cpp cc1plus over 1 GiB" in text_of(script.facts(tmp_path))
    assert "heaviest: big.cpp over 1 GiB" in closing_lines(script.tally(), [])
