"""What only a real cgroup shows: the kernel's own kills, pids.max, and memory we cannot restart."""

import json
import os
import signal
import tempfile

import pytest

from tests.cgroups import Cgroup, MemoryCgroup
from tests.e2e.harness import JOBSERVER, is_stopped, wait_until
from tools.standin import build_toolchain


def test_a_phase_that_the_kernel_killed_runs_again_and_the_wrapper_survives(project):
    # The first try grows past the limit while the wrapper is stopped. The second is small.
    source = project.write("a.cpp", "until go to 400 0.1")
    project.ninja_file([source])
    with MemoryCgroup(200) as cgroup:
        build = project.start(*JOBSERVER, "ninja", cgroup=cgroup)
        wait_until(project.running, "it compiles")
        os.kill(build.pid, signal.SIGSTOP)
        wait_until(lambda: is_stopped(build.pid), "the wrapper has stopped")
        project.write(source, "to 10 0.05")
        project.write("go", "")
        wait_until(cgroup.oom_kills, "the kernel kills")
        os.kill(build.pid, signal.SIGCONT)
        project.finish(build)
    project.assert_built([source])
    assert [retry["cause"] for retry in project.journal("retry")] == ["killed"]


def test_the_kernel_prefers_any_process_of_the_build_to_the_wrapper(project):
    # Each is smaller than the wrapper, and together they pass the limit.
    project.write("small", "to 6 0.05 until go")
    line = f"for n in $(seq 40); do {project.bin}/work small & done; wait"
    with MemoryCgroup(120) as cgroup:
        build = project.start(*JOBSERVER, "sh", "-c", line, cgroup=cgroup)
        wait_until(cgroup.oom_kills, "the kernel kills", seconds=100)
        project.write("go", "")
        project.finish(build, status=None)
    assert project.journal("finish")


@pytest.mark.parametrize("kind", ["generator", "static compiler"])
def test_a_narrow_make_that_fitted_is_not_killed_by_widening(project, kind):
    if kind == "static compiler":
        project.bin = build_toolchain(project.root / "static", "-static")
    sources = project.sources(4, "to 170 1.0 to 170 0.1")
    project.makefile(sources, "generator" if kind == "generator" else "g++")
    with MemoryCgroup(480) as cgroup:
        output = project.wrap("-v", "--cpus", 4, "make", "-j2", cgroup=cgroup)
        assert cgroup.oom_kills() == 0
    project.assert_built(sources)
    assert sorted(project.starts()) == sources
    assert output.count("jobserver: pause ") == len(project.journal("pause")) > 0
    assert json.loads(project.wrap("report", "--json"))["paused"]


@pytest.mark.parametrize("command", ["make -f steps.make", "ninja -j2 -f steps.ninja"])
def test_temporaries_on_tmpfs_between_two_phases(project, command):
    front, back = project.write("front.cu", "spill 70"), project.write("back.cu", "to 50 0.3")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder, MemoryCgroup(320) as cgroup:
        first, second = f"{project.bin}/cc1plus {front}", f"{project.bin}/cicc {back}"
        paths = [f"{folder}/{number}.ii" for number in range(6)]
        project.steps([f"{first} -o {path} && {second} && rm {path}" for path in paths])
        project.wrap("--cpus", 6, *command.split(), cgroup=cgroup)
        assert cgroup.oom_kills() == 0 and not os.listdir(folder)


def test_a_large_program_beside_the_build_is_never_paused(project):
    sources = project.sources(3, "to 90 0.8 to 0 0.05")
    project.makefile(sources)
    project.write("rank", "to 130 0.5 until go")
    line = f"{project.bin}/work rank & make -j3; touch go; wait"
    with MemoryCgroup(320) as cgroup:
        build = project.start(*JOBSERVER, "--cpus", 3, "sh", "-c", line, cgroup=cgroup)
        wait_until(lambda: "rank" in project.starts(), "it runs")
        (rank,) = (pid for _, pid, source in project.events() if source == "rank")
        wait_until(lambda: build.poll() is not None or is_stopped(rank), "the end", seconds=60)
        assert not is_stopped(rank)
        project.finish(build)
        assert cgroup.oom_kills() == 0
    project.assert_built(sources)
    assert {phase["tool"] for phase in project.journal("phase")} == {"cc1plus"}


@pytest.mark.parametrize("line", ["make -j2", "make -f steps.make", "ninja -j2"])
def test_a_build_that_fitted_pids_max_still_does(project, line):
    sources = project.sources(40, "to 0 0.05")
    project.makefile(sources)
    project.ninja_file(sources)
    project.steps(["make -j2"])
    with Cgroup("pids") as cgroup:
        (cgroup.path / "pids.max").write_text("24")
        output = project.wrap("--cpus", 16, *line.split(), cgroup=cgroup)
    project.assert_built(sources)
    assert output.count("pids.max") == 1 and "temporarily unavailable" not in output
