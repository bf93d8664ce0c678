import random

import pytest

from jobserver.costs.curve import Curve
from jobserver.report import bundles, workload
from jobserver.report.planner import Planner
from jobserver.report.whatif import Machine, WhatIf
from jobserver.report.work import Step, Work
from tests.journal.scripted import GIB, Script, eventful
from tools.simulation import Simulation


def what_if(script, end, folder):
    return WhatIf(script.finish(end).recording(folder))


def test_cpus_then_memory_bind(tmp_path):
    script = Script(cpus=2)
    machine = what_if(script, script.compiles([10] * 32), tmp_path)
    assert machine.predict(Machine(2, 8 * GIB)).seconds == pytest.approx(160, rel=0.02)
    assert machine.predict(Machine(16, 64 * GIB)).seconds == pytest.approx(20, rel=0.02)
    tight = machine.predict(Machine(16, round(4.5 * GIB)))
    assert tight.seconds == pytest.approx(80, rel=0.1)
    assert (tight.fixed_jobs, tight.fixed_seconds) == (4, 80)
    hopeless = machine.predict(Machine(16, GIB // 2))
    assert hopeless.seconds is hopeless.fixed_jobs is None
    assert hopeless.too_large.startswith("src/f")


def test_serial_steps_do_not_shrink(tmp_path):
    """Configuring, a generator that all wait for, the compiles, a link, and packing."""
    script = Script(cpus=2)
    script.job(5, 5, 25)
    end = script.compiles([10] * 16, begin=25)
    script.job(end, end, end + 30)
    machine = what_if(script, end + 37, tmp_path).predict(Machine(16, 64 * GIB))
    assert machine.seconds == pytest.approx(5 + 20 + 10 + 30 + 7, rel=0.02)
    assert machine.fixed_seconds == pytest.approx(machine.seconds, rel=0.02)


def test_a_makes_jobs_spread_out_but_its_link_waits(tmp_path):
    script = Script(cpus=2)
    for index in range(16):
        start = index // 2 * 10
        script.phase(f"1.{index}", start, start, start + 10, f"f{index}.c")
    script.phase("1.99", 80, 80, 85, "program", tool="ld")
    assert what_if(script, 85, tmp_path).predict(Machine(16, 64 * GIB)).seconds == pytest.approx(
        15, rel=0.02
    )


def test_waits_pauses_and_lost_tries_are_not_work(tmp_path):
    jobs = eventful().recording(tmp_path).begun
    kernel = next(job for job in jobs if job.source == "kernel.cu")
    work = workload.work_of(kernel, lead=0, blame=1, after=0)
    assert work.threads == 2
    assert [step.curve.seconds for step in work.steps()] == [5, 3]


def test_bundling_a_large_build_hardly_changes_its_prediction(tmp_path, monkeypatch):
    rng, script = random.Random(4), Script(cpus=4)
    end = script.compiles([rng.lognormvariate(1, 1) for _ in range(1500)])
    recording, machine = script.finish(end).recording(tmp_path), Machine(8, round(5.5 * GIB))
    whole = WhatIf(recording).predict(machine)
    monkeypatch.setattr(bundles, "_MOST_STEPS", 200)
    assert len(bundles.bundled(workload.workload_of(recording).works, bundles.bundles_for(8))) < 750
    joined = WhatIf(recording).predict(machine)
    assert joined.seconds == pytest.approx(whole.seconds, rel=0.05)
    assert joined.fixed_seconds == pytest.approx(whole.fixed_seconds, rel=0.05)


@pytest.mark.parametrize(("cpus", "gib"), [(2, 16), (4, 6), (8, 8), (8, 32)])
def test_the_planner_agrees_with_the_real_scheduler(cpus, gib):
    rng, works = random.Random(cpus), []
    for index in range(24):  # kernels with an early peak
        seconds, peak = rng.uniform(100, 200), rng.uniform(3, 4) * GIB
        curve = Curve([0, seconds / 4, seconds / 3, seconds], [0, peak, peak / 4, peak / 4])
        works.append(Work(f"k{index}.cu", [[[Step("cicc", curve)]]]))
    for index in range(60):  # files that climb until they end
        curve = Curve([0, rng.uniform(5, 30)], [0, rng.uniform(0.2, 1) * GIB])
        works.append(Work(f"f{index}.cpp", [[[Step("cc1plus", curve)]]]))
    works.sort(key=lambda work: -work.steps()[0].curve.seconds)
    real = Simulation(works, cpus, gib * GIB, remembered=lambda _work, step: step.curve).run()
    assert Planner(works).seconds(cpus, gib * GIB) == pytest.approx(real.seconds, rel=0.15)
