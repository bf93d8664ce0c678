import os

import psutil
import pytest

from jobserver.system.limits import MemoryMeter, Probe, memory_limit

GIB = 1 << 30


def v2(kernel, folder, limit="max", high="max", current=0, **stat):
    stat = {"anon": 0, "file": 0, "shmem": 0, "inactive_file": 0, "active_file": 0, **stat}
    kernel.write(
        folder,
        memory_max=limit,
        memory_high=high,
        memory_current=current * GIB,
        memory_stat={name: value * GIB for name, value in stat.items()},
    )


def v1(kernel, folder, limit, current=0, inherited=(1 << 63) - 4096, cache=0):
    stat = {"hierarchical_memory_limit": inherited, "total_inactive_file": cache * GIB}
    kernel.write(
        folder,
        memory_limit_in_bytes=limit,
        memory_usage_in_bytes=current * GIB,
        memory_stat={"inactive_file": 0, **stat, "total_active_file": 0},
    )


@pytest.fixture
def unified(kernel):
    kernel.mount("0::/a", ("/", "cg", None))
    v2(kernel, "cg/a")
    return kernel


@pytest.mark.parametrize(
    ("stat", "free"),
    [
        ({"anon": 10}, 6),
        ({"file": 7, "active_file": 3, "inactive_file": 4}, 13),
        ({"file": 7, "shmem": 5, "inactive_file": 2}, 8),
        ({"slab_reclaimable": 2, "slab_unreclaimable": 3}, 8),
        ({"file": 7, "inactive_file": 5}, 13),  # Some cache is between the lists.
        ({"file": 7, "inactive_file": 5, "unevictable": 2}, 11),
        ({"file": 7, "inactive_file": 5, "swapcached": 2}, 11),
        ({"anon": 6, "file": 9, "inactive_file": 9}, 10),  # Cache was just deleted.
    ],
)
def test_only_what_can_be_reclaimed_is_free(unified, stat, free):
    v2(unified, "cg/a", 16 * GIB, current=10, **stat)
    assert memory_limit(unified.probe)[:3] == (free * GIB, 16 * GIB, "cgroup limit")


def test_the_least_free_binds_rather_than_the_smallest(unified):
    v2(unified, "cg/a", 8 * GIB, current=1)
    v2(unified, "cg", 64 * GIB, high=32 * GIB, current=30)
    assert memory_limit(unified.probe)[:3] == (2 * GIB, 32 * GIB, "cgroup memory.high")
    unified.meminfo(MemAvailable=1)
    assert memory_limit(unified.probe)[:3] == (GIB, 256 * GIB, "host")
    v2(unified, "cg", high=32 * GIB, current=33)
    assert memory_limit(unified.probe).free_bytes == 0


@pytest.mark.parametrize("page", [4096, 65536])
def test_v1_unlimited_and_a_hidden_ancestors_limit(kernel, page):
    kernel.mount("4:memory:/pod/x", ("/pod/x", "cg", "memory"))
    kernel.meminfo(MemAvailable=1 << 40)
    v1(kernel, "cg", (1 << 63) - page)
    assert memory_limit(kernel.probe).source == "host"
    v1(kernel, "cg", (1 << 63) - page, current=5, cache=2, inherited=8 * GIB)
    assert memory_limit(kernel.probe)[:2] == (5 * GIB, 8 * GIB)


def test_a_v1_ancestor_without_use_hierarchy_does_not_bind(kernel):
    kernel.mount("4:memory:/a", ("/", "cg", "memory"))
    v1(kernel, "cg/a", 8 * GIB)
    v1(kernel, "cg", GIB)
    assert memory_limit(kernel.probe).limit_bytes == GIB
    kernel.write("cg", memory_use_hierarchy=0)
    assert memory_limit(kernel.probe).limit_bytes == 8 * GIB


@pytest.mark.parametrize(("reclaimable", "pinned", "free"), [(9, 1, 7), (9, 5, 4), (0, 0, 4)])
def test_v1_kernel_memory_beyond_what_the_host_pins_is_free(kernel, reclaimable, pinned, free):
    kernel.mount("4:memory:/", ("/", "cg", "memory"))
    v1(kernel, "cg", 8 * GIB, current=4)
    kernel.write("cg", memory_kmem_usage_in_bytes=4 * GIB)
    kernel.meminfo(SReclaimable=reclaimable, SUnreclaim=pinned)
    assert memory_limit(kernel.probe).free_bytes == free * GIB


def test_malformed_files_fall_back_with_a_note(unified):
    v2(unified, "cg/a", "lots")
    assert memory_limit(unified.probe).source == "host"
    v2(unified, "cg", 4 * GIB)
    unified.write("cg", memory_stat="nonsense")
    assert memory_limit(unified.probe)[:2] == (4 * GIB, 4 * GIB)
    assert unified.probe.notes == [
        f"{unified.folder}/cg/{name} is malformed" for name in ("a/memory.max", "memory.stat")
    ]


def test_the_meter_follows_usage_at_once_and_limits_within_a_second(unified):
    now = 0
    descriptors = os.listdir("/proc/self/fd")
    with MemoryMeter(unified.probe, lambda: now) as meter:
        assert meter.read().source == "host"
        for limit, free in [(8 * GIB, 7), (4 * GIB, 3), ("unreadable", 3), ("max", 200)]:
            v2(unified, "cg/a", limit, current=2)
            now += 1
            meter.read()
            v2(unified, "cg/a", limit, current=1)
            assert meter.read().free_bytes == free * GIB
    assert os.listdir("/proc/self/fd") == descriptors


def test_a_roomy_source_is_skipped_until_it_could_have_filled(unified):
    now = 0
    v2(unified, "cg/a", 8 * GIB)
    with MemoryMeter(unified.probe, lambda: now) as meter:
        meter.read()
        unified.meminfo(MemAvailable=1)
        for tick in range(70):
            now = tick / 100
            assert meter.read().source == "cgroup limit"
        now = 0.76  # 64 CPUs could fill the 192 GiB between the two in 0.75 s.
        assert meter.read().source == "host"


def test_oom_kills_are_the_nearest_cgroups_or_else_the_hosts(unified):
    with MemoryMeter(unified.probe) as meter:
        assert meter.oom_kills() is None
        unified.write("proc", vmstat={"pgfault": 1, "oom_kill": 9})
        assert meter.oom_kills() == 9
        unified.write("cg/a", memory_events={"oom": 5, "oom_kill": 2, "oom_group_kill": 0})
        assert meter.oom_kills() == 2


def test_without_proc_the_host_still_answers(tmp_path):
    found = memory_limit(Probe(str(tmp_path)))
    assert 0 < found.free_bytes < found.limit_bytes == psutil.virtual_memory().total


def test_without_memory_stat_all_usage_counts(kernel):
    """gVisor's cgroups have a limit and a usage, and nothing else."""
    kernel.mount("4:memory:/", ("/", "cg", "memory"))
    kernel.write("cg", memory_limit_in_bytes=8 * GIB, memory_usage_in_bytes=3 * GIB)
    with MemoryMeter(kernel.probe) as meter:
        assert meter.read()[:2] == (5 * GIB, 8 * GIB)
        kernel.write("cg", memory_usage_in_bytes=7 * GIB)
        assert meter.read().free_bytes == GIB


def free_swap(kernel, on_host=20):
    kernel.meminfo(SwapFree=on_host)
    with MemoryMeter(kernel.probe) as meter:
        return meter.free_swap_bytes() / GIB


def test_v2_swap_is_the_least_that_the_host_and_each_ancestor_leave(unified):
    def swap(folder, **files):
        for name, value in files.items():
            (unified.folder / folder / f"memory.swap.{name}").write_text(f"{value}\n")

    v2(unified, "cg/a", 8 * GIB)
    swap("cg/a", max="max", high="max", current=GIB)
    assert (free_swap(unified), free_swap(unified, on_host=0)) == (20, 0)
    swap("cg", max=9 * GIB, current=3 * GIB)
    assert (free_swap(unified), free_swap(unified, on_host=5)) == (6, 5)
    swap("cg/a", high=3 * GIB)
    assert free_swap(unified) == 2
    swap("cg/a", max=0)
    assert free_swap(unified) == 0


@pytest.mark.parametrize(
    ("ours", "parents", "free"),
    [
        (8, 64, 0),  # docker run --memory 8g --memory-swap 8g
        (12, 64, 3),  # 4 GiB of swap, of which 1 is taken
        (64, 64, 7),  # The parent's 64, less 50 in memory, 1 in swap and the 6 that we will fill
        (1 << 32, 1 << 32, 20),
    ],
)
def test_v1_swap_is_what_memsw_allows_beyond_the_free_memory(kernel, ours, parents, free):
    kernel.mount("4:memory:/a", ("/", "cg", "memory"))
    for folder, limit, current, memsw in (("cg/a", 8, 2, ours), ("cg", 64, 50, parents)):
        v1(kernel, folder, limit * GIB, current)
        with open(kernel.folder / folder / "memory.stat", "a") as stat:
            stat.write(f"hierarchical_memsw_limit {memsw * GIB}\ntotal_swap {GIB}\n")
    assert free_swap(kernel) == free


@pytest.mark.parametrize("version", [1, 2])
def test_swappiness_0_closes_swap_to_a_full_cgroup_but_not_to_a_full_host(kernel, version):
    if version == 1:
        kernel.mount("4:memory:/a", ("/", "cg", "memory"))
        v1(kernel, "cg/a", 8 * GIB)
        kernel.write("cg/a", memory_swappiness=0)
    else:
        kernel.mount("0::/a", ("/", "cg", None))
        v2(kernel, "cg/a", 8 * GIB)
        kernel.write("proc/sys/vm", swappiness=0)
    assert free_swap(kernel) == 0
    kernel.meminfo(MemAvailable=1)
    assert free_swap(kernel) == 20
