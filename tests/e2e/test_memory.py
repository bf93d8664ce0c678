"""No kernel OOM kill, under a real cgroup limit.

These tests check results, and leave the means to the scheduler: none demands a restart.
"""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cgroups import CpuCgroup, MemoryCgroup
from tests.e2e.harness import JOBSERVER, is_stopped, through_python, wait_until
from tests.toolchain import need, unavailable, versioned
from tools.standin import build_toolchain

LIMIT = 300
SPIKE = "to 170 0.8 to 20 0.02 to 20 0.2"

# nvcc's front end, cudafe++, takes almost 400 MiB for this.
KERNEL = """#include <cub/block/block_radix_sort.cuh>
__global__ void sort(int *data) {
  int keys[1] = {data[threadIdx.x]};
  cub::BlockRadixSort<int, 32, 1>().Sort(keys);
  data[threadIdx.x] = keys[0];
}"""
# cudafe++ frees nothing, so stopping it as it exits keeps it at its peak.
STAY_AT_THE_PEAK = """#define _GNU_SOURCE
#include <errno.h>
#include <string.h>
#include <unistd.h>
__attribute__((destructor)) static void stay(void) {
  if (!strcmp(program_invocation_short_name, "cudafe++")) pause();
}"""
WAIT_BEFORE_MAIN = """#include <unistd.h>
__attribute__((constructor)) static void wait_for_go(void) {
  while (access("go", F_OK)) usleep(5000);
}"""


@pytest.fixture
def cgroup():
    with MemoryCgroup(LIMIT) as made:
        yield made
        assert made.oom_kills() == 0


def shared_library(project, source, *flags):
    name = project.write("preload.c", source)
    project.run("gcc", "-shared", "-fPIC", *flags, name, "-o", "preload.so")
    return str(project.root / "preload.so")


def sizes_mib(project):
    """(now, peak) for each stand-in that is alive."""
    sizes = []
    for pid in project.running():
        # One that was killed has no status, or one without these fields.
        with contextlib.suppress(OSError, KeyError):
            lines = Path(f"/proc/{pid}/status").read_text().splitlines()
            status = {name: rest for name, *rest in map(str.split, lines)}
            sizes.append((int(status["VmRSS:"][0]) >> 10, int(status["VmHWM:"][0]) >> 10))
    return sizes


@pytest.mark.timeout(900)
def test_real_nvcc_survives_a_limit_that_kills_it_unwrapped(project):
    sources = project.sources(3, KERNEL, "k{}.cu")
    edges = "".join(f"build {name}.o: nvcc {name}\n" for name in sources)
    project.write("build.ninja", f"rule nvcc\n  command = {need('nvcc')} -c $in -o $out\n{edges}")
    # Page cache counts against the cgroup that reads a file first. A limited cgroup that held the
    # compilers' own code would evict and reread it for minutes before it killed anything.
    project.start("ninja", f"{sources[0]}.o").wait()
    project.forget()

    # Left to chance, the three peaks may miss each other.
    peaks_coincide = {"LD_PRELOAD": shared_library(project, STAY_AT_THE_PEAK)}
    with MemoryCgroup(620) as plain:
        build = project.start("ninja", "-j3", cgroup=plain, env=peaks_coincide)
        wait_until(lambda: plain.oom_kills() or build.poll() is not None, "a kill", seconds=400)
        assert plain.oom_kills(), project.finish(build, status=None)

    with MemoryCgroup(620) as wrapped:
        command = [*JOBSERVER, "--cpus", 3, *through_python("ninja", "-j3")]
        build = project.start(*command, cgroup=wrapped)
        build.wait()  # for longer than `finish` would
        assert "Traceback" not in project.finish(build)
        assert wrapped.oom_kills() == 0
    assert "no work to do" in project.run("ninja")
    phases = project.journal("phase")
    assert {phase["tool"] for phase in phases} >= {"cudafe++", "cicc", "ptxas", "cc1plus"}
    assert {phase["source"].rpartition("/")[2] for phase in phases} == set(sources)


@pytest.mark.parametrize("tool", ["ninja", "make"])
@pytest.mark.parametrize("driver", ["g++", "g++ -pipe"])
def test_jobs_that_start_small_and_all_grow_later(project, cgroup, tool, driver):
    sources = project.sources(4, "to 5 0.2 " + SPIKE)
    project.ninja_file(sources, driver)
    project.makefile(sources, driver)
    project.wrap("--cpus", 4, tool, "-j4", cgroup=cgroup)
    project.assert_built(sources)


def test_the_next_build_remembers(project, cgroup):
    sources = project.sources(3, "to 170 0.6 to 170 0.1")
    project.ninja_file(sources)
    project.wrap("--cpus", 3, "ninja", cgroup=cgroup)
    project.forget()
    project.wrap("--cpus", 3, "ninja", cgroup=cgroup)
    forecasts = [phase["forecast_bytes"] for phase in project.journal("phase")]
    assert len(forecasts) == 3 and min(forecasts) > 160 << 20


def test_one_takes_twice_its_forecast(project, cgroup):
    sources = project.sources(3, "to 70 0.2 to 70 0.2")
    project.ninja_file(sources)
    project.wrap("--cpus", 3, "ninja", cgroup=cgroup)
    project.forget()
    project.write(sources[0], "to 180 0.6 to 180 0.1")
    project.wrap("--cpus", 3, "ninja", cgroup=cgroup)
    project.assert_built(sources)
    assert "18" in project.wrap("history").splitlines()[1]


@pytest.mark.parametrize("tool", ["ninja", "make"])
def test_light_jobs_pass_a_heavy_one_that_waits(project, cgroup, tool):
    heavy = project.sources(2, "to 170 0.05 to 170 1", "heavy{}.cpp")
    light = project.sources(4, "to 5 0.02", "light{}.cpp")
    project.ninja_file(heavy + light)
    project.makefile(heavy + light)
    project.wrap("--cpus", 1, tool, "-j4", cgroup=cgroup)
    project.forget()
    project.sources(2, "to 170 0.05 meet 5", "heavy{}.cpp")
    project.wrap("--cpus", 2, tool, "-j4", cgroup=cgroup)
    assert set(light) < set(project.starts()[:5])


def test_a_phase_past_its_peak_gives_its_room_back(project, cgroup):
    project.ninja_file(project.sources(3, "to 170 0.6 to 10 0.02 until go"))
    build = project.start(*JOBSERVER, "--cpus", 3, "ninja", cgroup=cgroup)

    def all_past_their_peaks():
        return sum(now < 20 and peak > 160 for now, peak in sizes_mib(project)) == 3

    wait_until(all_past_their_peaks, "all three run")
    project.write("go", "")
    project.finish(build)


def test_the_memory_option_holds_where_the_cgroup_would_allow_more(project):
    project.ninja_file(project.sources(3, "to 120 0.6 to 120 0.1"))
    with MemoryCgroup(2000) as roomy:
        project.wrap("--cpus", 3, "--memory", "220M", "ninja", cgroup=roomy)
        assert roomy.peak_mib() < 240


@pytest.mark.parametrize("script", ["to 400 0.5", "to 4000 0.5"], ids=["slowly", "at once"])
def test_a_compile_that_cannot_fit_gets_one_try_alone(project, cgroup, script):
    project.ninja_file([project.write("huge.cpp", script)])
    output = project.wrap("-q", versioned("ninja-system"), cgroup=cgroup, status=1)
    message = output.splitlines()[-1]
    assert "huge.cpp" in message and f"{LIMIT} MiB" in message
    assert project.starts() == ["huge.cpp"]


def test_a_compile_that_only_just_fits_is_left_alone(project, cgroup):
    sources = [project.write("large.cpp", f"to {LIMIT - 50} 0.5"), *project.sources(3, "to 30 0.3")]
    project.ninja_file(sources)
    project.wrap("--cpus", 4, "ninja", cgroup=cgroup)
    project.assert_built(sources)


def test_we_make_room_for_a_neighbour_and_speed_up_again(project, cgroup):
    sources = project.sources(4, "to 50 0.2 until go")
    project.ninja_file(sources)
    build = project.start(*JOBSERVER, "--cpus", 4, "ninja", cgroup=cgroup)

    def three_are_full_size():
        return sum(now >= 50 for now, _ in sizes_mib(project)) >= 3

    wait_until(three_are_full_size, "the build runs")
    # Three compilers of 50 MiB do not fit beside this.
    project.write("neighbour", f"to {LIMIT // 2} 0.8 to {LIMIT // 2} 0.3")
    unlogged = {"STANDIN_LOG": os.devnull}
    project.run(project.bin / "work", "neighbour", cgroup=cgroup, env=unlogged)
    wait_until(three_are_full_size, "the build has taken the room back")
    project.write("go", "")
    project.finish(build)
    project.assert_built(sources)


def test_a_limit_that_changes_in_mid_build(project):
    sources = project.sources(3, "until go " + SPIKE)
    project.ninja_file(sources)
    with MemoryCgroup(2000) as shrinking:
        build = project.start(*JOBSERVER, "--cpus", 3, "ninja", cgroup=shrinking)
        wait_until(lambda: len(project.starts()) == 3, "the build runs")
        shrinking.limit(LIMIT)
        wait_until(
            lambda: any(e["limit"] == LIMIT << 20 for e in project.journal("memory")), "seen"
        )
        project.write("go", "")
        project.finish(build)
        assert shrinking.oom_kills() == 0


@pytest.mark.parametrize("tool", ["ninja", "make"])
@pytest.mark.parametrize(("before", "after"), [(1, 2), (2, 1)])
def test_a_cpu_quota_that_changes_in_mid_build(project, tool, before, after):
    if len(os.sched_getaffinity(0)) < 2:
        unavailable("a quota of two CPUs needs two cores")
    sources = project.sources(6, "until go to 0 0.2")
    project.ninja_file(sources, "work")
    project.makefile(sources, "work")
    with CpuCgroup(before) as quota:
        build = project.start(*JOBSERVER, tool, "-j2", cgroup=quota)
        wait_until(lambda: len(project.starts()) == before, "the build runs")
        first = set(project.running())
        quota.limit(after)
        wait_until(lambda: any(e["cpus"] == after for e in project.journal("memory")), "it is seen")
        wait_until(lambda: len(project.starts()) == 2, "two jobs run")
        project.write("go", "")
        project.finish(build)
    later = [1 if sign == "+" else -1 for sign, pid, _ in project.events() if pid not in first]
    assert max(itertools.accumulate(later)) == after


def test_page_cache_does_not_slow_us(project, cgroup):
    fill = f"dd if=/dev/zero of=cached bs=1M count={LIMIT} conv=fsync 2>/dev/null"
    project.ninja_file(project.sources(4, "meet 4 to 40 0.2"))
    project.wrap("--cpus", 4, "sh", "-c", f"{fill}; ninja", cgroup=cgroup)
    assert (project.most_at_once(), len(project.starts())) == (4, 4)


def test_tmpfs_counts(project, cgroup):
    temporary = f"/dev/shm/jobserver-test-{os.getpid()}"
    sources = project.sources(4, "to 60 0.2 to 60 0.1")
    project.ninja_file(sources)
    try:
        script = f"head -c 130M /dev/zero > {temporary}; ninja"
        project.wrap("--cpus", 4, "sh", "-c", script, cgroup=cgroup)
    finally:
        os.unlink(temporary)
    project.assert_built(sources)


@pytest.mark.parametrize("escape", ["static", "env -i"])
def test_compilers_that_escape_the_gate_are_counted(project, cgroup, escape):
    if escape == "static":
        project.bin = build_toolchain(project.root / "static", "-static")
    sources = project.sources(2, "to 150 1.0 to 150 0.1")
    prefix = "env -i " if escape == "env -i" else ""
    edges = "".join(
        f"build {name}.o: run\n  line = {prefix}{project.command('g++')} {name} -o {name}.o\n"
        for name in sources
    )
    project.ninja_file([], extra=edges)
    project.wrap("--cpus", 2, "ninja", cgroup=cgroup)
    project.assert_built(sources)
    assert {Path(phase["source"]).name for phase in project.journal("phase")} >= set(sources)


def test_compilers_are_the_kernels_first_choice(project):
    project.ninja_file(project.sources(1, "until go"))
    build = project.start(*JOBSERVER, "ninja")
    (compiler,) = wait_until(project.running, "the compiler runs")
    with open(f"/proc/{compiler}/oom_score_adj") as score:
        assert score.read() == "1000\n"
    project.write("go", "")
    project.finish(build)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("mode", [[], ["--no-gate"]], ids=["gate", "no-gate"])
def test_no_compiler_is_left_stopped(project, number, mode):
    sources = [project.write("a.cpp", "to 150 1 to 400 5"), project.write("b.cpp", "to 300 3")]
    project.ninja_file(sources, "cc1plus")
    options = ["--memory", "300M", "--cpus", 2, "--program", "cc1plus", *mode]
    build = project.start(*JOBSERVER, *options, "ninja", "-j2")
    paused = wait_until(lambda: list(filter(is_stopped, project.running())), "one is paused")
    build.send_signal(number)
    wait_until(lambda: not any(map(is_stopped, paused)), "it is no longer stopped")
    wait_until(lambda: not project.survivors(), "every process has ended")


def test_two_wrappers_that_do_not_share(project, cgroup):
    builds = []
    for part in "ab":
        project.ninja_file(project.sources(2, "to 150 1", part + "{}.cpp"), name=f"{part}.ninja")
        command = [*JOBSERVER, "--cpus", 2, "ninja", "-f", f"{part}.ninja"]
        builds.append(project.start(*command, cgroup=cgroup))
    for build in builds:
        project.finish(build)


def test_a_python_task_reserves_memory(project, cgroup):
    script = f"""
import subprocess, threading, jobserver
def task():
    with jobserver.token(memory="150M"):
        subprocess.run(["{project.bin}/work", "f0.cpp"], check=True)
threads = [threading.Thread(target=task) for _ in range(3)]
for thread in threads: thread.start()
"""
    project.sources(1, "to 140 0.1 to 140 0.1")
    project.wrap("--cpus", 3, sys.executable, "-c", script, cgroup=cgroup, stdin=subprocess.DEVNULL)
    assert (project.most_at_once(), len(project.starts())) == (1, 3)


def test_a_compiler_on_its_way_to_the_gate_is_not_counted_twice(project):
    # This library starts first, so it holds the process up before the gate runs.
    library = shared_library(project, WAIT_BEFORE_MAIN, "-Wl,-z,initfirst")
    project.write("a.cpp", "to 5 0.1")
    script = f"LD_PRELOAD={library} {project.bin}/cc1plus a.cpp"
    build = project.start(*JOBSERVER, "--memory", "1G", "sh", "-c", script)
    wait_until(lambda: project.journal("phase"), "it is seen outside the gate")
    project.write("go", "")
    project.finish(build)
    ungated, gated = (phase["id"] for phase in project.journal("phase"))
    ends = {end["id"]: end["t"] for end in project.journal("end")}
    assert ends[ungated] <= project.journal("start")[-1]["t"] < ends[gated]
