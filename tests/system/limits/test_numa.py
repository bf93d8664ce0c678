import pytest

from jobserver.system.limits import memory_limit

GIB = 1 << 30


@pytest.mark.parametrize(
    ("allowed", "expected"),
    [("0", (40 * GIB, 128 * GIB, "NUMA nodes")), ("0-3", (200 * GIB, 256 * GIB, "host"))],
)
def test_memory_outside_our_cpuset_is_not_ours(kernel, allowed, expected):
    kernel.write("proc/self", status=f"Name:\tpython\nMems_allowed_list:\t{allowed}\nother:\t7")
    nodes = kernel.folder / "sys/devices/system/node"
    for node in (0, 1):
        gib = {"MemTotal": 128, "MemFree": 30, "Active(file)": 6, "Inactive(file)": 4, "Shmem": 9}
        lines = (f"Node {node} {name}:   {size << 20} kB" for name, size in gib.items())
        kernel.write(nodes / f"node{node}", meminfo="\n".join(lines))
    (nodes / "has_memory").write_text("0-1\n")
    assert memory_limit(kernel.probe)[:3] == expected
