"""The short version of `python -m tools.differential`."""

import pytest

from tests.cgroups import MemoryCgroup
from tools.differential import compare, run_build
from tools.random_builds import LIMIT_MIB, RandomBuild, impossible_kinds

# Any change to tools/random_builds.py changes what a seed builds.
SEEDS = [1227, 1275, 2838]
SEEDS_WITH_MEMORY_FAULTS = [685, 1243, 1624]
SERIAL_MAKE = 5508  # a small one, whose steps rely on their order
KINDS = {
    *("make", "ninja", "compile", "piped input", "lock", "lock around sub-builds", "fifo", "wide"),
    *("make under make", "make under ninja", "ninja under make", "ninja under ninja"),
    *("generated makefile", "generated manifest", "rewritten include", "missing depfile"),
    *("several goals", "failure", "failure with -k"),
    *("serial order", "undeclared generator under make", "undeclared generator under ninja"),
    *("another user", "valgrind", "fakeroot"),
}


def logs(root):
    return "\n".join(f"{path}:\n{path.read_text()}" for path in root.glob("*/log"))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_wrapper_changes_no_result(tmp_path, standins, seed):
    assert compare(RandomBuild(seed, standins), tmp_path) == [], logs(tmp_path)


@pytest.mark.parametrize("seed", SEEDS_WITH_MEMORY_FAULTS)
def test_nor_do_memory_faults(tmp_path, standins, seed):
    build = RandomBuild(seed, standins, memory_faults=True)
    with MemoryCgroup(LIMIT_MIB) as cgroup:
        assert compare(build, tmp_path, cgroup=cgroup) == [], logs(tmp_path)


def test_the_seeds_cover_every_kind_of_step(standins):
    if left_out := impossible_kinds():
        pytest.skip(f"needs root or a tool, for these kinds: {', '.join(sorted(left_out))}")
    assert {kind for seed in SEEDS for kind in RandomBuild(seed, standins).kinds} == KINDS
    faulty = [RandomBuild(seed, standins, memory_faults=True) for seed in SEEDS_WITH_MEMORY_FAULTS]
    kinds = {kind for build in faulty for kind in build.kinds}
    assert kinds == KINDS | {"large compiles", "refused allocation"}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_build_fails_only_where_it_is_meant_to(tmp_path, standins, seed):
    build = RandomBuild(seed, standins)
    result = run_build(build, tmp_path)
    assert bool(result.status) == bool(build.kinds & {"failure", "failure with -k"})
    assert result.outputs and set(result.runs.values()) == {1}


@pytest.mark.parametrize(
    ("harm", "difference"),
    [
        ("exit 9", "exit status 9, not 0"),
        ("echo >> s0.out", "s0.out differs"),
        ("rm s0.out", "s0.out is missing"),
        ("rm s0.out; make s0.out", "./s0 ran 2 times, not 1"),
    ],
)
def test_a_harmful_wrapper_is_noticed(tmp_path, standins, harm, difference):
    build = RandomBuild(SERIAL_MAKE, standins)
    build.wrapper_options = []
    assert difference in compare(build, tmp_path, ["sh", "-c", f'"$@"; {harm}', "sh"])


def test_a_wrapper_that_widens_a_serial_make_is_noticed(tmp_path, standins):
    build = RandomBuild(SERIAL_MAKE, standins)
    build.wrapper_options = []
    found = compare(build, tmp_path, ["sh", "-c", '"$@" -j8', "sh"])
    [reader] = [name for name, kind in build.kind_of.items() if kind == "serial order"]
    assert f"{reader} differs" in found


@pytest.mark.parametrize(
    ("script", "status"),
    [("sleep 60", None), ("for n in $(seq 25); do echo $n >> ran; sleep 0.1; done", 0)],
)
def test_a_build_hangs_only_if_no_step_begins(tmp_path, standins, monkeypatch, script, status):
    monkeypatch.setattr("tools.differential.HANG_SECONDS", 2)
    build = RandomBuild(SERIAL_MAKE, standins)
    assert run_build(build, tmp_path, ["sh", "-c", script, "sh"]).status == status
