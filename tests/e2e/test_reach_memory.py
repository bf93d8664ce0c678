"""No kernel kill under the launchers that shake a preload off, in a real cgroup."""

import tempfile

import pytest

from tests.cgroups import MemoryCgroup
from tests.e2e.harness import JOBSERVER, is_stopped, wait_until
from tests.e2e.test_reach import LAUNCHER
from tests.toolchain import need, versioned

# About 190 MiB in cc1plus, so that three do not fit.
HEAVY = """template <int D, long P> struct N { enum { v = N<D-1, P*2>::v | N<D-1, P*2+1>::v }; };
template <long P> struct N<0, P> { enum { v = 1 }; };
int f%d() { return N<14, 1>::v; }
"""


@pytest.fixture
def cgroup():
    with MemoryCgroup(480) as made:
        yield made
        assert made.oom_kills() == 0


def heavy_build(project, prefix=""):
    sources = [project.write(f"k{n}.cc", HEAVY % n) for n in range(3)]
    edges = (
        f"build {s}.o: run\n  line = {prefix} {need('g++')} -c {s} -o {s}.o\n" for s in sources
    )
    project.ninja_file([], extra="".join(edges))
    project.write("SConstruct", f"for s in {sources}: Object(s + '.o', s)\n")
    return sources


def assert_all_were_gated(project, sources):
    compiles = [phase for phase in project.journal("phase") if phase["tool"] == "cc1plus"]
    assert len(compiles) == len(sources) and all(phase["restartable"] for phase in compiles)
    assert all((project.root / f"{source}.o").stat().st_size for source in sources)


def test_sccache_with_its_daemon_already_running(project, cgroup):
    sccache = versioned("sccache-0.11")
    project.env |= {"SCCACHE_DIR": f"{project.root}/cache"}
    project.env |= {"SCCACHE_SERVER_UDS": f"{project.root}/s"}
    sources = heavy_build(project, sccache)
    project.run(sccache, "--start-server", cgroup=cgroup)
    try:
        project.wrap("--cpus", 3, "ninja", cgroup=cgroup)
    finally:
        project.run(sccache, "--stop-server")
    assert_all_were_gated(project, sources)


def test_scons(project, cgroup):
    sources = heavy_build(project)
    project.wrap("--cpus", 3, versioned("scons-new"), "-j3", cgroup=cgroup)
    assert_all_were_gated(project, sources)


def test_a_static_launcher(project, cgroup):
    project.write("launcher.c", LAUNCHER)
    project.run("gcc", "-static", "launcher.c", "-o", "launcher")
    sources = heavy_build(project, "./launcher drop")
    project.wrap("--cpus", 3, "ninja", cgroup=cgroup)
    assert_all_were_gated(project, sources)


@pytest.mark.parametrize("mold", ["mold-new", "mold-system"])
def test_mold_run(project, cgroup, mold):
    sources = heavy_build(project)
    project.wrap("--cpus", 3, versioned(mold), "-run", "ninja", "-j16", cgroup=cgroup)
    assert_all_were_gated(project, sources)
    assert "mold" not in {phase["tool"] for phase in project.journal("phase")}


@pytest.mark.parametrize("mold", ["mold-new", "mold-system"])
def test_molds_worker_is_measured_with_its_parent(project, cgroup, mold):
    symbols = "".join(f".globl long_name_{n}\nlong_name_{n}: .byte 1\n" for n in range(500_000))
    project.write("big.s", f".data\n{symbols}")
    project.run("as", "big.s", "-o", "big.o")
    link = f"{versioned(mold)} -shared big.o -o"
    edges = (
        f"build {n}.so: run\n  line = {link} {n}.so && truncate -s1 {n}.so\n" for n in range(4)
    )
    project.ninja_file([], extra="".join(edges))
    project.wrap("--cpus", 4, "ninja", cgroup=cgroup)
    assert (
        max(size for end in project.journal("end") for _, size in end.get("curve", [])) > 20 << 20
    )


def test_a_phases_children_are_paused_and_ended_with_it(project, cgroup):
    sources = project.sources(2, "meet 2 to 300 2 to 300 0.1")
    linker = f'#!/bin/sh\n{project.bin}/work "$@"\nexit $?\n'
    (project.root / project.write("forks", linker)).chmod(0o755)
    project.bin, standins = project.root, project.bin
    project.ninja_file(sources, "forks")
    project.bin = standins
    build = project.start(
        *JOBSERVER, "--cpus", 2, "--program", "forks=restart", "ninja", cgroup=cgroup
    )

    def one_gave_way():
        return any(map(is_stopped, project.running())) or len(project.starts()) > 2

    wait_until(one_gave_way, "a worker is paused or started again")
    project.finish(build)
    project.assert_built(sources)
    assert project.survivors() == []


@pytest.mark.parametrize("command", ["make", "ninja -j8"])
def test_generators_of_a_serial_make_fit_as_they_do_without_us(project, cgroup, command):
    sources = project.sources(4, "to 300 1 to 300 0.1", "table{}.td")
    project.makefile(sources, "generator")
    project.ninja_file([], extra="build all: run\n  line = make\n")
    project.wrap("--cpus", 4, *command.split(), cgroup=cgroup)
    project.assert_built(sources)
    assert project.starts() == sources and project.most_at_once() == 1


def test_temporaries_on_tmpfs_count_and_go_with_a_restart(project, cgroup, tmpfs_folder):
    writer = f"""#!/bin/sh
for _ in $(seq 20); do head -c 7M /dev/zero; sleep 0.02; done > "$3"
{project.bin}/work "$1" -o "$1.o"
"""
    (project.root / project.write("writer", writer)).chmod(0o755)
    sources = project.sources(4, "to 140 0.5")
    lines = (f"./writer {s} -o {tmpfs_folder}/{s} && rm {tmpfs_folder}/{s}" for s in sources)
    edges = (f"build o{n}: run\n  line = {line}\n" for n, line in enumerate(lines))
    project.ninja_file([], extra="".join(edges))
    project.wrap("--cpus", 4, "--program", "writer=restart", "ninja", cgroup=cgroup)
    project.assert_built(sources)
    assert (
        max(size for end in project.journal("end") for _, size in end.get("curve", [])) > 200 << 20
    )


@pytest.fixture
def tmpfs_folder():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield folder


def test_a_daemon_that_compiles_for_the_build_without_the_gate_is_named(project, cgroup):
    project.write("a.cpp", "until begin to 200 0.5 until go")
    project.write("client", "until go")
    daemon = project.start("sh", "-c", f"{project.bin}/cc1plus a.cpp; true", cgroup=cgroup)
    build = project.start(*JOBSERVER, project.bin / "work", "client", cgroup=cgroup)
    wait_until(lambda: project.journal("memory"), "the build runs")
    project.write("begin", "")
    [notice] = wait_until(lambda: project.journal("notice"), "we say so")
    project.write("go", "")
    assert notice["text"] in project.finish(build)
    assert "cc1plus" in notice["text"] and f"(pid {daemon.pid})" in notice["text"]
