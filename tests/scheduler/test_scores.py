"""The simulator's scores. After a deliberate change: python -m tools.simulate --save"""

import json

import pytest

from tools import simulate
from tools.replay.workloads import WORKLOADS

SCORES = json.loads(simulate.SCORES_FILE.read_text())


def marks_of(name):
    return [pytest.mark.long] * (WORKLOADS[name].machine.cpus > 2)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", [pytest.param(name, marks=marks_of(name)) for name in WORKLOADS])
def test_each_workload_keeps_its_score(name):
    runs = simulate.scored_runs(name)
    floors = {run: figures.floors for run, figures in runs.items()}
    assert floors == pytest.approx(SCORES[name], rel=0.02)
    assert not any(figures.killed for figures in runs.values())
