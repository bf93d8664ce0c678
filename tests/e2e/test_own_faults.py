"""Our own errors and a hostile machine give a working build, or one line and a stopped build."""

import subprocess
import sys

import pytest

from tests.e2e.harness import JOBSERVER, wait_until
from tests.toolchain import need, unavailable

TOOLS = ["make", "ninja"]
BREAK = """
import os, sys
from jobserver.cli import main
from jobserver.wrapper.{module} import {owner}
real, broken = {owner}.{method}, []
def break_once(*arguments):
    if not broken and ({condition}):
        broken.append(True)
        raise KeyError("injected")
    return real(*arguments)
{owner}.{method} = break_once
sys.exit(main())
"""


def jobserver_with_a_fault(place, condition="True"):
    module, owner, method = place.rsplit(".", 2)
    return [sys.executable, "-c", BREAK.format(**locals())]


def both_build_files(project, count, script):
    sources = project.sources(count, script)
    project.ninja_file(sources)
    project.makefile(sources)
    return sources


@pytest.mark.parametrize(
    ("tool", "place"),
    [
        *(
            ("make", f"sessions.phases.PhaseSession.{method}")
            for method in ("_find_source", "orders", "on_start", "measure", "on_exit")
        ),
        ("make", "sessions.make.MakeSession.orders"),
        *(
            ("ninja", f"sessions.jobs.JobSession.{method}")
            for method in ("register", "orders", "on_exit", "leave")
        ),
        *(
            ("ninja", f"sessions.ninja.NinjaSession.{method}")
            for method in ("_launch", "job_arrived", "job_left", "_finish_survey", "on_exit")
        ),
    ],
)
@pytest.mark.own_fault
def test_an_error_in_one_session_costs_one_line(project, tool, place):
    sources = both_build_files(project, 6, "to 5 0.1")
    output = project.run(*jobserver_with_a_fault(place), "--cpus", 2, tool, "-j4")
    assert output.count("internal error") == 1 and "Traceback" not in output
    project.assert_built(sources)
    assert sorted(project.starts()) == sources
    assert project.most_at_once() <= 3  # one may have run unwatched


@pytest.mark.parametrize("tool", [*TOOLS, "ninja & sleep 60", "(ninja &); sleep 60"])
@pytest.mark.own_fault
def test_an_error_in_the_wrapper_stops_the_build_before_it_exits(project, tool):
    both_build_files(project, 6, "until never")
    has_started = "os.path.exists('standin.log')"
    broken = jobserver_with_a_fault("dispatch.Dispatcher.turn", has_started)
    build = project.start(*broken, "-q", "--cpus", 2, "sh", "-c", tool)
    assert build.wait(30) == 70
    wait_until(lambda: not project.survivors(), "every process has ended", seconds=10)
    output = project.finish(build, status=70)
    assert output.count("jobserver:") == output.count("The build was stopped") == 1
    assert len(project.starts()) <= 2


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("when", ["before", "during"])
def test_a_step_deletes_our_socket_and_fifos(project, tool, when):
    sources = both_build_files(project, 6, "meet 2 to 0 0.05")
    delete = 'rm -r "$(dirname "$JOBSERVER_SOCKET")"'
    project.steps([f"{delete}; {tool} -j9"])
    line = f"{delete}; {tool} -j9" if when == "before" else f"{tool} -j2 -f steps.{tool}"
    project.wrap("--cpus", 2, "sh", "-c", line)
    project.assert_built(sources)
    assert project.most_at_once() == 2


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("limit", [8, 14, 20, 32, 48, 64])
def test_a_low_limit_on_descriptors(project, tool, limit):
    sources = both_build_files(project, 8, "to 0 0.05")
    limited = ["bash", "-c", f'ulimit -n {limit}; exec "$@"', "sh"]
    build = project.start(*limited, *JOBSERVER, "-q", "--cpus", 2, tool, "-j4")
    output = project.finish(build, status=None)
    assert "Traceback" not in output and "internal error" not in output
    if build.returncode:
        assert len(output.splitlines()) == 1 and "ulimit -n" in output
        assert limit < 64 and not project.starts()
    else:
        project.assert_built(sources)
        assert project.most_at_once() <= 2


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize(
    "setup",
    [
        "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {signal.SIGCHLD})",
        "signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
        "os.close(0)",
        "os.close(0); os.close(2)",
        "os.environb[b'ODD'] = bytes(range(1, 256)); os.environ['MAKEFLAGS'] = ' '",
        "os.environ['TMPDIR'] = '/no/such/folder'; os.umask(0o277)",
    ],
    ids=["blocked", "SIGCHLD ignored", "no stdin", "no stderr", "odd variables", "TMPDIR, umask"],
)
def test_an_odd_start(project, tool, setup):
    sources = both_build_files(project, 4, "meet 2 to 0 0.05")
    start = f"import os, signal, sys; {setup}; os.execv(sys.argv[1], sys.argv[1:])"
    output = project.run(sys.executable, "-c", start, *JOBSERVER, "-q", "--cpus", 2, tool, "-j4")
    assert "jobserver:" not in output and "Traceback" not in output
    project.assert_built(sources)
    assert project.most_at_once() == 2


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("limit", ["size=4k", "nr_inodes=2", "nr_inodes=6"])
def test_a_full_temporary_folder(project, tool, limit):
    if subprocess.run([need("unshare"), "-m", "true"], capture_output=True).returncode:
        unavailable("cannot make a mount namespace")
    sources = both_build_files(project, 80, "meet 2")  # enough for a derived manifest
    (project.root / "temp").mkdir()
    fill = f'mount -t tmpfs -o {limit} x temp && head -c 4096 /dev/zero >temp/full && exec "$@"'
    command = ["unshare", "-m", "sh", "-c", fill, "sh", *JOBSERVER, "-q", "--cpus", 2, tool, "-j2"]
    output = project.run(*command, env={"TMPDIR": str(project.root / "temp")})
    assert "jobserver:" not in output and "Traceback" not in output
    project.assert_built(sources)
