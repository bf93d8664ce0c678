"""Limits as Kubernetes, systemd and Docker set them. `tools/test-vm` runs these in a VM."""

import json

import pytest

from tests.cgroups import MemoryCgroup
from tests.e2e.harness import JOBSERVER, wait_until
from tests.toolchain import need, unavailable

pytestmark = pytest.mark.slow

LIMIT_MIB = 256
HEAVY = "to 100 1 to 100 1"  # three do not fit together
MOUNT_AS_IN_A_CONTAINER = 'umount /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup && "$@"'


class Child:
    def __init__(self, parent):
        self.parent = parent
        self.path = parent.path / "child"

    def enter(self):
        (self.path / "cgroup.procs").write_text("0")

    def events(self):
        lines = (self.parent.path / "memory.events").read_text().splitlines()
        return {name: int(count) for name, count in map(str.split, lines)}


@pytest.fixture
def cgroup(project):
    """A cgroup with no limits of its own, beneath one that has them."""
    with MemoryCgroup(LIMIT_MIB) as parent:
        if parent.v1:
            unavailable("this machine has cgroup v1; run tools/test-vm")
        (parent.path / "cgroup.subtree_control").write_text("+cpu +memory")
        child = Child(parent)
        child.path.mkdir()
        yield child
        (child.path / "cgroup.kill").write_text("1")
        wait_until(
            lambda: "populated 0" in (child.path / "cgroup.events").read_text(), "it is empty"
        )
        child.path.rmdir()


def info(project, cgroup, *prefix):
    return json.loads(project.run(*prefix, *JOBSERVER, "info", "--json", cgroup=cgroup))


def quotas(facts):
    return {limit["path"]: limit["count"] for limit in facts["cpu_limits"] if limit["path"]}


def binding_memory(facts):
    [limit] = (limit for limit in facts["memory_limits"] if limit["binds"])
    assert limit["limit_bytes"] - (64 << 20) < facts["memory_bytes"] < limit["limit_bytes"]
    return limit["path"], limit["limit_bytes"] >> 20


def heavy_build(project):
    sources = project.sources(3, HEAVY)
    project.makefile(sources)
    return sources, [need("make"), "-j3"]


def test_limits_on_a_parent(project, cgroup):
    (cgroup.parent.path / "cpu.max").write_text("250000 100000")
    facts = info(project, cgroup)
    assert quotas(facts) == {f"{cgroup.parent.path}/cpu.max": 3}
    assert binding_memory(facts) == (f"{cgroup.parent.path}/memory.max", LIMIT_MIB)


def test_a_cgroup_namespace(project, cgroup):
    (cgroup.path / "cpu.max").write_text("150000 100000")
    (cgroup.path / "memory.max").write_text("200M")
    unshare = [need("unshare"), "--cgroup", "--mount"]
    facts = info(project, cgroup, *unshare, "sh", "-c", MOUNT_AS_IN_A_CONTAINER, "sh")
    assert quotas(facts) == {"/sys/fs/cgroup/cpu.max": 2}
    assert binding_memory(facts) == ("/sys/fs/cgroup/memory.max", 200)
    # The host's mount, seen from inside the namespace, has its root above ours.
    assert binding_memory(info(project, cgroup, *unshare)) == (f"{cgroup.path}/memory.max", 200)


def test_where_one_kill_would_end_the_whole_container(project, cgroup):
    (cgroup.parent.path / "memory.oom.group").write_text("1")
    sources, make = heavy_build(project)
    project.wrap("--cpus", 3, *make, cgroup=cgroup)
    project.assert_built(sources)
    assert cgroup.events()["oom_kill"] == 0

    project.forget()
    project.run(*make, cgroup=cgroup, status=-9)
    assert cgroup.events()["oom_group_kill"] > 0


def test_memory_high_is_never_reached(project, cgroup):
    (cgroup.parent.path / "memory.max").write_text("max")
    (cgroup.parent.path / "memory.high").write_text(f"{LIMIT_MIB}M")
    assert binding_memory(info(project, cgroup)) == (f"{cgroup.parent.path}/memory.high", LIMIT_MIB)
    sources, make = heavy_build(project)
    project.wrap("--cpus", 3, *make, cgroup=cgroup)
    project.assert_built(sources)
    assert cgroup.events()["high"] == 0
