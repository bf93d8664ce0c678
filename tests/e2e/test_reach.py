"""The gate stays attached, the program does not notice, and we say so where it cannot."""

import json
import shutil
import sys

import psutil
import pytest

from tests.e2e.harness import JOBSERVER, wait_until
from tests.toolchain import need, versioned
from tools.standin import build_toolchain

# LAUNCHER HOW COMMAND... starts COMMAND in one of the ways that shake a preload off.
LAUNCHER = r"""
#define _GNU_SOURCE
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int argc, char **argv) {
  char *how = argv[1], **command = argv + 2, *few[] = {"A=1", NULL}, line[4096] = "";
  int status = 0;
  for (char **word = command; *word; word++) strcat(strcat(line, *word), " ");
  if (!strcmp(how, "drop")) unsetenv("LD_PRELOAD");
  else if (!strcmp(how, "overwrite")) setenv("LD_PRELOAD", "libm.so.6", 1);
  else clearenv(), setenv("A", "1", 1);
  if (!strcmp(how, "system")) return system(strcat(line, "; exit $(echo '0')")) != 0;
  if (!strcmp(how, "popen")) return pclose(popen(line, "w")) != 0;
  if (!strcmp(how, "execle")) execle("/bin/sh", "sh", "-c", line, NULL, few);
  if (!strcmp(how, "execlp")) execlp("sh", "sh", "-c", line, NULL);
  if (!strcmp(how, "spawn")) posix_spawn(&(pid_t){0}, *command, NULL, NULL, command, few);
  else if (!strcmp(how, "vfork")) { if (!vfork()) execve(*command, command, few), _exit(1); }
  else execv(*command, command);
  wait(&status);
  return status != 0;
}
"""
WAYS = ["drop", "overwrite", "clear", "system", "popen", "execle", "execlp", "spawn", "vfork"]


@pytest.fixture
def launcher(project):
    def build(*flags, compiler="gcc"):
        project.write("launcher.c", LAUNCHER)
        project.run(need(compiler), *flags, "launcher.c", "-o", "launcher")
        return project.root / "launcher"

    return build


def assert_governed(project, *prefix):
    """Only the gate can restart a compiler."""
    sources = [project.write("a.cpp", "starve-once")]
    output = project.wrap(*prefix, project.bin / "g++", "-c", "a.cpp", "-o", "a.cpp.o")
    project.assert_built(sources)
    assert "warning" not in output and "LD_" not in output
    assert len(project.journal("retry")) == 1


@pytest.mark.parametrize("way", WAYS)
def test_a_launcher_that_changes_the_environment(project, launcher, way):
    assert_governed(project, launcher(), way)


@pytest.mark.parametrize("way", ["drop", "overwrite"])
@pytest.mark.parametrize("before", ["", "env", "env -i B=2"])
def test_a_static_launcher(project, launcher, way, before):
    assert_governed(project, *before.split(), launcher("-static"), way)


def test_a_script_under_a_static_launcher_keeps_its_name_and_arguments(project, launcher):
    (project.root / project.write("g++", '#!/bin/sh -e\necho "$0|$*|$LD_AUDIT"')).chmod(0o755)
    output = project.wrap("-q", launcher("-static"), "drop", "./g++", "./g++", "two words")
    assert output == "./g++|./g++ two words|\n"


def test_a_launcher_that_makes_the_system_call_itself_as_go_does(project):
    note = '__asm__(".section .note.go,\\"a\\",@note; .balign 4; .long 4, 0, 4, 0x6f47; .text");'
    start = "int main(int c, char **v, char **e) { syscall(SYS_execve, v[1], v + 1, e); return 1; }"
    project.write("a.c", f"#include <sys/syscall.h>\n#include <unistd.h>\n{note}\n{start}")
    project.run("gcc", "a.c", "-o", "launcher")
    assert_governed(project, "./launcher")


def test_a_musl_launcher(project, launcher):
    assert_governed(project, launcher(compiler="musl-gcc"), "spawn")


def test_python_with_an_environment_of_its_own(project):
    call = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:], env={'A': '1'}))"
    assert_governed(project, sys.executable, "-c", call)


@pytest.mark.parametrize(
    "line",
    [
        "env -i /usr/bin/env",
        "env -i A=1 LD_PRELOAD=libm.so.6 /usr/bin/env",
        "env -i LD_PRELOAD= ASAN_OPTIONS=a=1 /bin/bash --norc -c /usr/bin/env",
        "env -i /bin/sh -c 'exec /usr/bin/env'",
        "env -i ldd /bin/true | cut -d'(' -f1",
    ],
)
def test_a_program_sees_the_environment_that_it_was_given(project, line):
    assert project.wrap("-q", "sh", "-c", line) == project.run("sh", "-c", line)


def test_the_other_preload_keeps_working(project):
    project.write("mine.c", "long gethostid(void) { return 0x4242; }")
    project.run("gcc", "-shared", "-fPIC", "mine.c", "-o", "mine.so")
    project.write("a.cpp", "starve-once")
    line = f"hostid; {project.bin}/cc1plus a.cpp"
    assert project.wrap("-q", "env", "LD_PRELOAD=./mine.so", "sh", "-c", line) == "00004242\n"


@pytest.mark.parametrize("how", ["-u LD_PRELOAD", "--unset=LD_PRELOAD", "JOBSERVER_GATE=off"])
def test_a_subtree_can_be_left_alone(project, how):
    project.makefile(project.sources(3, "to 0 0.05"), "work")
    project.wrap(
        "--cpus", 3, "env", *how.split(), "MAKEFLAGS=", "sh", "-c", "env -i /usr/bin/make -n; make"
    )
    assert not project.journal("client") and project.most_at_once() == 1


def test_a_daemon_stays_in_our_tree(project):
    project.write("a.cpp", "until go")
    daemon = f"(setsid {project.bin}/work a.cpp >/dev/null 2>&1 &); {project.bin}/work a.cpp"
    build = project.start(*JOBSERVER, "sh", "-c", daemon)
    wait_until(lambda: len(project.running()) == 2, "both run")

    def parents():
        return {psutil.Process(pid).ppid() for pid in project.running()}

    wait_until(lambda: build.pid in parents(), "the daemon is the wrapper's child")
    project.write("go", "")
    project.finish(build)


@pytest.mark.parametrize(("way", "cause"), [("static", "statically linked"), ("clear", "dropped")])
def test_a_compiler_that_we_cannot_reach_is_named_while_it_runs(project, launcher, way, cause):
    project.write("a.cpp", "to 60 0.1 until go")
    if way == "static":
        command = [build_toolchain(project.root / "static", "-static") / "cc1plus"]
    else:
        command = [launcher("-static"), "clear", project.bin / "cc1plus"]
    build = project.start(*JOBSERVER, "--memory", "500M", *command, "a.cpp")
    [notice] = wait_until(lambda: project.journal("notice"), "we say so")
    wait_until(lambda: project.journal("memory")[-1]["held"] > 50 << 20, "it is measured")
    project.write("go", "")
    assert notice["text"] in project.finish(build)
    assert notice["text"].startswith("cc1plus ") and cause in notice["text"]
    assert project.journal("finish")[0]["ungoverned_peak_bytes"] > 50 << 20


def test_without_the_gate_max_jobs_is_no_bolder_than_flash_attns_guard(project):
    options = ["-q", "--no-gate", "--cpus", 16, "--memory", "12G"]
    assert project.wrap(*options, "sh", "-c", "echo $MAX_JOBS") == "1\n"


@pytest.mark.parametrize("tool", ["ninja", "make"])
def test_a_heavy_step_is_learned_and_waits_at_the_gate_next_time(project, tool):
    sources = project.sources(1, "to 150 0.1 until go", "table{}.td")
    project.ninja_file(sources, "generator")
    project.makefile(sources, "generator")
    build = project.start(*JOBSERVER, "--memory", "1G", tool)
    wait_until(lambda: any(e["held"] > 140 << 20 for e in project.journal("memory")), "it is seen")
    project.write("go", "")
    assert "warning" not in project.finish(build)
    project.forget()
    project.wrap(tool)
    [step] = project.journal("phase")
    assert (step["tool"], step["restartable"]) == ("generator", False)
    assert step["forecast_bytes"] > 140 << 20 and step.get("gated", True)


def test_a_phase_is_charged_for_its_threads(project):
    spin = "#include <pthread.h>\n#include <unistd.h>\n"
    spin += 'void *spin(void *_) { while (access("go", F_OK)) {} return 0; }\n'
    spin += "int main(void) { pthread_t t; pthread_create(&t, 0, spin, 0); spin(0); }\n"
    project.write("spin.c", spin)
    project.run("gcc", "-pthread", "spin.c", "-o", "mold")
    project.write("a.cpp", "")
    line = f"./mold -o a.so & {project.bin}/work wait; {project.bin}/cc1plus a.cpp; wait"
    project.write("wait", "until charged")
    build = project.start(*JOBSERVER, "--cpus", 2, "sh", "-c", line)
    wait_until(lambda: project.journal("phase") and project.journal("memory")[-1]["t"] > 2, "2 s")
    project.write("charged", "")
    arrived = wait_until(lambda: project.journal("phase")[1:], "the compiler is at the gate")[0]
    wait_until(lambda: project.journal("memory")[-1]["t"] > arrived["t"] + 0.3, "it has waited")
    assert "a.cpp" not in project.starts()
    project.write("go", "")
    project.finish(build)


def test_scons_shares_the_cap(project):
    sources = project.sources(6, "meet 2 to 0 0.05")
    compile_one = f"STANDIN_LOG={project.log} {project.command('g++')} $SOURCE -o $TARGET"
    project.write("SConstruct", f"for s in {sources}: Command(s + '.o', s, '{compile_one}')\n")
    project.wrap("--cpus", 2, versioned("scons-new"), "-j6")
    project.assert_built(sources)
    assert project.most_at_once() == 2


@pytest.mark.parametrize("tool", ["ninja", "make"])
def test_a_job_queued_in_sccache_keeps_no_compiler_from_a_cpu(project, tool):
    # Its daemon runs few compilers at once, so the second job holds a slot and does nothing.
    shutil.copy("/bin/sh", project.root / "sccache")
    sources = project.sources(3, "meet 2 to 1 0.2")
    compiles = "".join(f"{project.command('g++')} {s} -o {s}.o & " for s in sources)
    project.script("daemon", f"until [ -e queued ]; do sleep 0.05; done; {compiles} wait; :>done")
    project.steps(["./sccache daemon", ":>queued; until [ -e done ]; do :; done"])
    project.wrap("--cpus", 2, tool, "-j2", "-f", f"steps.{tool}")
    project.assert_built(sources)
    assert project.most_at_once() == 2


def test_sccache_hits_are_the_same_with_and_without_us(project):
    sccache = versioned("sccache-0.11")
    project.env |= {"SCCACHE_DIR": f"{project.root}/cache"}
    project.env["SCCACHE_SERVER_UDS"] = f"{project.root}/s"
    project.write("a.cu", "__global__ void fill(int *out) { *out = 1; }")
    command = [sccache, need("nvcc"), "-c", "a.cu", "-o", "a.o"]
    try:
        project.wrap(*command)
        assert {"cicc", "ptxas"} <= {phase["tool"] for phase in project.journal("phase")}
        project.run(*command)
        stats = json.loads(project.run(sccache, "--show-stats", "--stats-format=json"))["stats"]
        assert stats["cache_hits"]["counts"]["CUDA"] == stats["cache_misses"]["counts"]["CUDA"] == 1
    finally:
        project.run(sccache, "--stop-server", status=None)
