"""--time-limit stops a build as timeout(1) does, and the next run takes it up."""

import re

import pytest

from tests.e2e.harness import JOBSERVER, wait_until


@pytest.mark.parametrize("line", ["ninja", "make", "(ninja &); sleep 60", "(make &); sleep 60"])
def test_the_build_stops_with_124_and_resumes(project, line):
    sources = project.sources(5, "until go")
    project.ninja_file(sources)
    project.makefile(sources)
    output = project.wrap("--cpus", 2, "--time-limit", "3s", "sh", "-c", line, status=124)
    assert "stopped by --time-limit" in output and "--keep-j" not in output
    wait_until(lambda: not project.survivors(), "every process has ended", seconds=10)
    project.write("go", "")
    project.wrap("make" if "make" in line else "ninja")
    project.assert_built(sources)


@pytest.mark.parametrize("tool", ["ninja", "make"])
def test_the_closing_lines_name_what_was_still_running(project, tool):
    sources = project.sources(1, "until go")
    project.ninja_file(sources)
    project.makefile(sources)
    build = project.start(*JOBSERVER, "-v", tool)
    wait_until(project.starts, "it compiles")
    build.terminate()
    output = project.finish(build, status=None)
    assert re.search(r"still running when it was stopped: \S*f0.cpp for \d", output), output


def test_a_build_that_ends_in_time_keeps_its_status(project):
    assert "--time-limit" not in project.wrap("--time-limit", "1h", "sh", "-c", "exit 3", status=3)


@pytest.mark.long
def test_a_command_that_ignores_sigterm_is_killed(project):
    project.wrap("--time-limit", "1s", "sh", "-c", "trap '' TERM; sleep 100", status=124)
    wait_until(lambda: not project.survivors(), "every process has ended", seconds=10)
