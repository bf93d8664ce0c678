"""The command keeps its input, output, status and signals."""

import os
import pty
import signal
import subprocess
import sys

import psutil
import pytest

from tests.e2e.harness import JOBSERVER, is_stopped, wait_until


def test_streams_stay_apart(project):
    done = subprocess.run(
        [*JOBSERVER, "sh", "-c", "cat; echo problem >&2; exit 7"],
        input="typed",
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (7, "typed")
    first, problem, *closing = done.stderr.splitlines()
    assert first.startswith("jobserver: ") and " CPU" in first and "of memory" in first
    assert problem == "problem"
    assert all(line.startswith("jobserver: ") for line in closing)


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGKILL, signal.SIGPIPE])
def test_death_by_signal(project, number):
    project.wrap("sh", "-c", f"kill -{number.value} $$", status=-number)


def test_commands_that_cannot_run(project):
    assert "no-such-tool: command not found" in project.wrap("no-such-tool", status=127)
    assert "Set variables before" in project.wrap("MAX_JOBS=4", "ninja", status=127)
    assert "without quotes" in project.wrap("make -j4", status=127)
    assert "Is it executable?" in project.wrap("./" + project.write("plain", "true"), status=126)


def test_a_script_with_no_interpreter_line(project):
    (project.root / project.write("script", 'echo "$1"')).chmod(0o755)
    assert project.wrap("-q", "./script", "two words") == "two words\n"


def test_two_dashes_tell_a_command_from_a_subcommand(project):
    (project.root / project.write("bin/info", '#!/bin/sh\necho "theirs $*"')).chmod(0o755)
    path = {"PATH": f"{project.root}/bin:{os.environ['PATH']}"}
    assert project.wrap("-q", "--", "info", "-j", "--", "x", env=path) == "theirs -j -- x\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give a command"),
        (["--memory", "16", "true"], "--memory"),
        (["--cpus", "0", "true"], "--cpus"),
        (["--pool", "../x", "true"], "--pool"),
        (["--program", "a/b", "true"], "without a folder"),
        (["--deadline", "4", "true"], "--deadline"),
        (["--sideways", "true"], "--sideways"),
        (["-q", "info"], "after the subcommand"),
    ],
)
def test_bad_options_get_one_line(project, arguments, cause):
    output = project.wrap(*arguments, status=2)
    assert cause in output and output.count("\n") == 1


def test_the_command_inherits_no_more_than_it_should(project):
    # The last seven digits leave out the two signals that glibc keeps for itself.
    masks = "grep ^Sig[BI] /proc/self/status | cut -c18-"
    probe = ["sh", "-c", f"{masks}; ulimit -n; echo [$LC_CTYPE]"]
    limited = ["env", "LANG=C", "sh", "-c", 'ulimit -Sn 500; exec "$@"', "sh"]
    assert project.run(*limited, *JOBSERVER, "-q", *probe) == project.run(*limited, *probe)


@pytest.mark.parametrize("tool", ["ninja", "make"])
@pytest.mark.parametrize("whole_group", [True, False], ids=["group", "wrapper"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_build_leaves_nothing_and_resumes(project, tool, whole_group, number):
    sources = [project.write("a.cpp", "to 5 0.05"), *project.sources(6, "until go")]
    project.ninja_file(sources)
    project.makefile(sources)
    build = project.start(*JOBSERVER, "--cpus", 2, tool, "-j4")
    wait_until(lambda: len(project.starts()) == 3 and (project.root / "a.cpp.o").exists(), "3 ran")
    (os.killpg if whole_group else os.kill)(build.pid, number)
    if tool == "make" and not whole_group and number != signal.SIGTERM:
        project.write("go", "")  # make passes on only SIGTERM, and waits for its jobs
    project.finish(build, status=None)
    assert build.returncode != 0
    wait_until(lambda: not project.survivors(), "every process has ended")
    assert "a.cpp" in project.wrap("history")
    project.write("go", "")
    project.wrap(tool)
    project.assert_built(sources)


@pytest.mark.parametrize("whole_group", [True, False], ids=["group", "wrapper"])
def test_a_signal_arrives_once_and_is_never_success(project, whole_group):
    counter = """
import signal, time
seen = []
signal.signal(signal.SIGTERM, lambda *_: seen.append(1))
open("ready", "w").close()
while not seen: time.sleep(0.01)
time.sleep(0.3)
print(len(seen))
"""
    build = project.start(*JOBSERVER, "-q", sys.executable, "-c", counter)
    wait_until((project.root / "ready").exists, "it is ready")
    (os.killpg if whole_group else os.kill)(build.pid, signal.SIGTERM)
    assert project.finish(build, status=-signal.SIGTERM) == "1\n"


def test_ctrl_z_and_fg_on_a_terminal(project):
    sources = project.sources(4, "until go")
    project.ninja_file(sources)
    terminal, other_end = pty.openpty()
    shell = subprocess.Popen(
        ["setsid", "--ctty", "bash", "--norc", "-i"],
        stdin=other_end,
        stdout=other_end,
        stderr=other_end,
        cwd=project.root,
        env=os.environ | project.env | {"HISTFILE": os.devnull},
    )
    try:
        os.write(terminal, f"{' '.join(JOBSERVER)} -q --cpus 2 ninja\n".encode())
        wait_until(lambda: len(project.running()) == 2, "two compiles run")
        os.write(terminal, b"\x1a")
        wrapper = psutil.Process(shell.pid).children()[0].pid
        wait_until(lambda: all(map(is_stopped, [wrapper, *project.running()])), "all have stopped")
        project.write("go", "")
        os.write(terminal, b"fg; exit $?\n")
        assert shell.wait(30) == 0
        project.assert_built(sources)
    finally:
        shell.kill()
        os.close(terminal)
        os.close(other_end)


def test_a_killed_wrapper_causes_no_stampede(project):
    sources = project.sources(12, "until go")
    project.ninja_file(sources)
    build = project.start(*JOBSERVER, "--cpus", 2, "sh", "-c", "ninja -k0; true")
    wait_until(lambda: len(project.starts()) == 2, "two compiles run")
    build.kill()
    wait_until(lambda: len(project.survivors()) <= 12, "the waiting jobs have ended")
    project.write("go", "")
    wait_until(lambda: not project.survivors(), "the build has ended")
    assert len(project.starts()) == 2
    project.wrap("ninja")
    project.assert_built(sources)
