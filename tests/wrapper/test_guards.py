import math
import types

import pytest

from jobserver.scheduler import Scheduler
from jobserver.system.limits import MemoryLimit
from jobserver.wrapper.guards import Guards

GIB = 1 << 30


def ceiling(free, held=0):
    host = MemoryLimit(free * GIB, 100 * GIB, "host")
    guards = Guards(types.SimpleNamespace(read_host=lambda: host), Scheduler())
    return guards.ceiling(host, held * GIB, now=0.0) / GIB


def test_more_than_a_tenth_of_the_host_stays_free():
    assert ceiling(free=60, held=30) == pytest.approx(78)


def test_a_host_that_is_fuller_at_the_start_has_no_such_guard():
    assert ceiling(free=8) == 8


@pytest.mark.parametrize(("cgroup_gib", "binds"), [(4, False), (100, True)])
def test_slurms_allocation_counts_where_no_cgroup_enforces_it(monkeypatch, cgroup_gib, binds):
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "1024")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    guards = Guards(types.SimpleNamespace(read_host=lambda: None), Scheduler())
    found = guards.ceiling(MemoryLimit(cgroup_gib * GIB, cgroup_gib * GIB, "cgroup limit"), 0, 0.0)
    assert found < 4 * GIB if binds else found == math.inf
