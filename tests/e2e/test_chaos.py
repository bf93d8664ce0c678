"""The short version of `python -m tools.chaos`."""

import pytest

from tests.cgroups import MemoryCgroup
from tools.chaos import Scenario


@pytest.mark.parametrize("seed", range(1, 9))
def test_chaos(tmp_path, standins, seed):
    scenario = Scenario(seed, tmp_path, standins)
    with MemoryCgroup(scenario.limit_mib) as cgroup:
        assert scenario.faults(cgroup) == [], (tmp_path / "output").read_text()
