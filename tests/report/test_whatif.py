import random

import pytest

from jobserver.report import workload
from jobserver.report.whatif import WhatIf
from tests.journal.scripted import GIB, Script, eventful


def what_if(script, end, folder):
    return WhatIf(script.finish(end).recording(folder))


def test_cpus_then_memory_bind(tmp_path):
    script = Script(cpus=2)
    machine = what_if(script, script.compiles([10] * 32), tmp_path)
    assert machine.predict(2, 8 * GIB).seconds == pytest.approx(160, rel=0.02)
    assert machine.predict(16, 64 * GIB).seconds == pytest.approx(20, rel=0.02)
    tight = machine.predict(16, round(4.5 * GIB))
    assert tight.seconds == pytest.approx(80, rel=0.1)
    assert (tight.fixed_jobs, tight.fixed_seconds) == (4, 80)
    hopeless = machine.predict(16, GIB // 2)
    assert hopeless.seconds is hopeless.fixed_jobs is None
    assert hopeless.too_large.startswith("src/f")


def test_serial_steps_do_not_shrink(tmp_path):
    """Configuring, a generator that all wait for, the compiles, a link, and packing."""
    script = Script(cpus=2)
    script.job(5, 5, 25)
    end = script.compiles([10] * 16, begin=25)
    script.job(end, end, end + 30)
    machine = what_if(script, end + 37, tmp_path).predict(16, 64 * GIB)
    assert machine.seconds == pytest.approx(5 + 20 + 10 + 30 + 7, rel=0.02)
    assert machine.fixed_seconds == pytest.approx(machine.seconds, rel=0.02)


def test_a_makes_jobs_spread_out_but_its_link_waits(tmp_path):
    script = Script(cpus=2)
    for index in range(16):
        start = index // 2 * 10
        script.phase(f"1.{index}", start, start, start + 10, f"f{index}.c")
    script.phase("1.99", 80, 80, 85, "program", tool="ld")
    assert what_if(script, 85, tmp_path).predict(16, 64 * GIB).seconds == pytest.approx(
        15, rel=0.02
    )


def test_waits_pauses_and_lost_tries_are_not_work(tmp_path):
    jobs = eventful().recording(tmp_path).jobs
    work = workload.work_of(next(job for job in jobs if job.source == "kernel.cu"))
    assert work.threads == 2
    assert [step.curve.seconds for step in work.steps()] == [5, 3]


def test_bundling_a_large_build_hardly_changes_its_prediction(tmp_path, monkeypatch):
    rng, script = random.Random(4), Script(cpus=4)
    end = script.compiles([rng.lognormvariate(1, 1) for _ in range(1500)])
    machine = what_if(script, end, tmp_path)
    whole = machine.predict(8, round(5.5 * GIB))
    monkeypatch.setattr(workload, "_MOST_STEPS", 200)
    works = workload.workload_of(script.recording(tmp_path)).works
    assert len(workload.bundled(works, 8)) < 600
    joined = machine.predict(8, round(5.5 * GIB))
    assert joined.seconds == pytest.approx(whole.seconds, rel=0.05)
    assert joined.fixed_seconds == pytest.approx(whole.fixed_seconds, rel=0.05)
