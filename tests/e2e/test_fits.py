"""If a build passes one job at a time under a limit, it passes under us."""

import os
import signal
import sys

import psutil
import pytest

from tests.cgroups import MemoryCgroup
from tests.e2e.harness import JOBSERVER, wait_until
from tests.toolchain import need, unavailable
from tools import fits

FORKS = """import os, sys, time
shared = b"x" * (100 << 20)
for _ in range(6):
    if not os.fork():
        own = b"y" * (5 << 20)
        time.sleep(1)
        os._exit(0)
for _ in range(6):
    os.wait()
"""
POOL = """import concurrent.futures as futures, time
def work(_):
    held = []
    for _ in range(20):
        held.append(b"x" * (5 << 20))
        time.sleep(0.03)
with futures.ProcessPoolExecutor(8) as pool:
    list(pool.map(work, range(8)))
"""


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    for kind in fits.KINDS.values():
        need(kind.needs)
    return fits.Jobs(tmp_path_factory.mktemp("fits"), MemoryCgroup)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", range(len(fits.KINDS)), ids=list(fits.KINDS))
def test_real_builds_at_their_least_limit(jobs, seed):
    assert fits.faults_of(seed, jobs) == []


def test_pages_that_forked_processes_share_count_once(project):
    project.script("forking", f"exec {sys.executable} {project.write('forks.py', FORKS)}")
    project.wrap("--memory", "250M", "--program", "forking=restart", "./forking", "a.c")
    (end,) = project.journal("end")
    assert 125 << 20 < max(size for _, size in end["curve"]) < 170 << 20


@pytest.mark.parametrize("tool", ["ninja", "make"])
def test_a_link_and_its_child_are_restarted_as_one(project, tool):
    """Each link holds 70 MiB while it waits for a child of 130."""
    project.write("child.cpp", "to 130 0.6 to 130 0.1")
    call = f"subprocess.run(['{project.bin}/cc1plus', 'child.cpp'], check=True)"
    hold = f"import subprocess; held = b'x' * (70 << 20); {call}"
    project.script("linker", f"exec {sys.executable} {project.write('link.py', hold)}")
    project.steps([f"./linker a{index}.c" for index in range(3)])
    command = ["--cpus", 3, "--program", "linker=restart", tool, "-j3", "-f", f"steps.{tool}"]
    with MemoryCgroup(300) as cgroup:
        project.wrap(*command, cgroup=cgroup)
        assert cgroup.oom_kills() == 0
    assert sum(sign == "-" for sign, _, _ in project.events()) == 3


def test_the_error_names_what_holds_the_memory(project):
    project.write("a.cpp", "to 100 1")
    call = f"subprocess.call(['{project.bin}/cc1plus', 'a.cpp'])"
    project.write("setup.py", f"import subprocess; held = b'x' * (200 << 20); exit(bool({call}))")
    with MemoryCgroup(300) as cgroup:
        line = project.wrap(sys.executable, "setup.py", status=1, cgroup=cgroup).splitlines()[-1]
    assert "setup.py" in line and "splitting" not in line


@pytest.mark.parametrize("tool", ["ninja", "make"])
def test_a_second_file_that_cannot_fit_is_not_run_to_its_end(project, tool):
    sources = project.sources(3, "to 400 1.5", "f{}.cu")
    project.steps([f"{project.bin}/cicc -arch=compute_90 {source}" for source in sources])
    with MemoryCgroup(250) as cgroup:
        command = ["--cpus", 3, tool, "-j3", "-f", f"steps.{tool}"]
        output = project.wrap(*command, status=None, cgroup=cgroup)
        assert cgroup.oom_kills() == 0
    assert len(project.journal("too_large")) == output.count("does not fit") == 1
    assert "(cicc, sm_90)" in output and project.journal("finish")[0]["status"]


@pytest.mark.parametrize("tool", ["ninja", "make"])
def test_a_job_with_a_lighter_second_choice_still_passes(project, tool):
    project.write("huge.cpp", "to 400 1")
    others = project.sources(2, "to 120 1")
    compiler = f"{project.bin}/cc1plus"
    lines = [f"{compiler} huge.cpp || {compiler} {project.write('small.cpp', 'to 5 0.1')}"]
    project.steps([*lines, *(f"{compiler} {source} -o {source}.o" for source in others)])
    with MemoryCgroup(250) as cgroup:
        project.wrap("--cpus", 3, tool, "-j3", "-f", f"steps.{tool}", cgroup=cgroup)
    project.assert_built(others)


def test_output_is_not_held_without_bound(project):
    project.script("loud", "head -c 300M /dev/zero >&2")
    line = "./loud a.c 2>&1 | (sleep 1; wc -c)"
    with MemoryCgroup(100) as cgroup:
        output = project.wrap("-q", "--program", "loud=restart", "sh", "-c", line, cgroup=cgroup)
        assert cgroup.oom_kills() == 0
    assert int(output) == 300 << 20


def test_a_clang_that_waits_for_memory_gives_up_its_own(project):
    project.write("large.cpp", "to 150 0.2 until go")
    project.write("a.cpp", "int a;")
    line = f"{need('clang++')} -c a.cpp -o"
    project.run("sh", "-c", f"{line} expected")
    project.steps(
        [f"{project.bin}/cc1plus large.cpp", f"until test -e now; do sleep .1; done; {line} a.o"]
    )
    build = project.start(*JOBSERVER, "--cpus", 2, "--memory", "180M", "ninja", "-f", "steps.ninja")
    wait_until(lambda: any(e["held"] >= 150 << 20 for e in project.journal("memory")), "it is full")
    project.write("now", "")

    def parked():
        return [p for p in project.survivors() if p.cmdline()[1:3] == ["-c", "exit 126"]]

    (waiting,) = wait_until(parked, "clang has become a shell")
    assert waiting.memory_info().rss < 8 << 20
    project.write("go", "")
    project.finish(build)
    assert (project.root / "a.o").read_bytes() == (project.root / "expected").read_bytes()


@pytest.mark.parametrize("tool", ["ninja", "make"])
def test_a_small_tmpdir_limits_the_jobs_under_way(project, tool):
    if os.geteuid():
        unavailable("only root can mount a tmpfs")
    project.write("a.cu", "to 120 0.3")
    temporary = "$TMPDIR/$$.ii"
    project.steps(
        [f"head -c 10M /dev/zero > {temporary} && {project.bin}/cicc a.cu && rm {temporary}"] * 8
    )
    (project.root / "small").mkdir()
    mounted = 'mount -t tmpfs -o size=35m none small && TMPDIR=$PWD/small exec "$@"'
    command = [*JOBSERVER, "--cpus", 6, "--memory", "300M", tool, "-j2", "-f", f"steps.{tool}"]
    project.run(need("unshare"), "-m", "sh", "-c", mounted, "sh", *command)
    assert sum(sign == "-" for sign, _, _ in project.events()) == 8


def largest_compiler(project):
    return max(map(psutil.Process, project.running()), key=lambda each: each.memory_info().rss)


@pytest.mark.parametrize(("mib", "status"), [(420, 0), (100, 1)], ids=["full", "roomy"])
def test_a_guards_victim_is_retried_and_a_users_is_not(project, mib, status):
    sources = project.sources(2, f"to {mib} 1 until go")
    project.ninja_file(sources)
    with MemoryCgroup(990) as cgroup:
        build = project.start(*JOBSERVER, "--cpus", 2, need("ninja"), cgroup=cgroup)
        wait_until(lambda: any(e["held"] >= mib << 21 for e in project.journal("memory")), "full")
        largest_compiler(project).send_signal(signal.SIGTERM)
        wait_until(lambda: project.journal("retry") or project.journal("end"), "we have seen it")
        project.write("go", "")
        project.finish(build, status=None)
    assert bool(build.returncode) == status
    assert [retry["cause"] for retry in project.journal("retry")] == ["guard"] * (not status)


def test_under_slurm_the_resident_sizes_stay_inside_the_allocation(project):
    sources = project.sources(4, "to 120 0.8 to 120 0.3")
    project.ninja_file(sources)
    build = project.start(*JOBSERVER, "--cpus", 4, "ninja", env={"SLURM_MEM_PER_NODE": "400"})
    wrapper, most = psutil.Process(build.pid), 0
    while build.poll() is None:
        try:
            tree = [wrapper, *wrapper.children(recursive=True)]
            most = max(most, sum(process.memory_info().rss for process in tree))
        except psutil.NoSuchProcess:
            continue
    project.finish(build)
    assert 120 << 20 < most < 400 << 20


def test_a_steps_workers_are_paused_one_by_one(project):
    project.steps([f"{sys.executable} {project.write('pool.py', POOL)}"])
    for _ in ("first build", "with a history"):
        with MemoryCgroup(450) as cgroup:
            project.wrap("--cpus", 2, "ninja", "-f", "steps.ninja", cgroup=cgroup)
            assert cgroup.oom_kills() == 0


def test_many_generators_at_a_wide_cap_fit_where_two_did(project):
    sources = project.sources(16, "to 190 1")
    project.makefile(sources, "generator")
    with MemoryCgroup(480) as cgroup:
        project.wrap("--cpus", 16, "make", "-j2", cgroup=cgroup)
        assert cgroup.oom_kills() == 0
    project.assert_built(sources)


IN_VFORK = """#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int main(int argc, char **argv) {
  memset(malloc(120 << 20), 1, 120 << 20);
  if (vfork()) return 0;
  close(creat(argv[1], 0666));
  while (access("go", F_OK)) usleep(10000);
  _exit(0);
}"""


def test_a_program_that_is_about_to_start_another_can_be_restarted(project):
    """Until its child has run exec, the kernel does not let it stop."""
    project.run("gcc", project.write("driver.c", IN_VFORK), "-o", "driver")
    project.steps(["./driver a.forked", "./driver b.forked"])
    command = ["--cpus", 2, "--program", "driver=restart", "make", "-j2", "-f", "steps.make"]
    with MemoryCgroup(600) as cgroup:
        build = project.start(*JOBSERVER, *command, cgroup=cgroup)
        wait_until(lambda: len(list(project.root.glob("*.forked"))) == 2, "both are in vfork")
        wait_until(lambda: project.journal("start") and project.journal("memory"), "it is saved")
        steady = project.journal("start")[-1]["t"] + 1
        wait_until(lambda: project.journal("memory")[-1]["t"] > steady, "both have stopped growing")
        cgroup.limit(285)
        wait_until(lambda: project.journal("retry"), "one is restarted")
        project.write("go", "")
        project.finish(build)
