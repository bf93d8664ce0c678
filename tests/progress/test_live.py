"""Progress, the deadline and `top`, beside real builds and in a real terminal."""

import os
import re
import shlex
import subprocess
import sys
import tempfile

import pytest

from tests.e2e.harness import JOBSERVER, wait_until
from tests.toolchain import need

# Ends once the test has seen enough.
HOLD = "while test ! -e go; do sleep 0.05; done"


class Terminal:
    def __init__(self, project, socket):
        self._tmux = [need("tmux"), "-u", "-S", socket, "-f", os.devnull]
        self._project = project

    def __call__(self, *words):
        env = {**os.environ, **self._project.env, "CI": "", "NO_COLOR": ""}
        env |= {"LINES": "", "COLUMNS": ""}  # Python believes these over the terminal
        command = [*self._tmux, *words]
        return subprocess.run(command, env=env, capture_output=True, text=True).stdout

    def open(self, *command):
        script = f"{shlex.join(map(str, command))}; echo over; seq 101 130; sleep 60"
        self("new", "-d", "-x", "110", "-y", "12", "-c", self._project.root, "sh", "-c", script)

    def wait_for(self, pattern, *options):
        def lines():
            nonlocal text
            text = self("capture-pane", "-p", "-S", "-", *options)
            return re.search(pattern, text) and text.splitlines()

        text = ""
        try:
            return wait_until(lines, f"the terminal shows {pattern}")
        finally:
            print(text)  # pytest shows it if the test fails


@pytest.fixture
def terminal(project):
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        made = Terminal(project, os.path.join(folder, "tmux"))
        yield made
        made("kill-server")


def test_the_status_row_leaves_the_builds_output_as_it_was(project, terminal):
    edges = f"build hold: run\n  line = {HOLD}\nbuild last: run hold\n  line = seq 1 40\n"
    sources = project.sources(5, "to 5 0.02")
    project.ninja_file(sources, extra=edges)
    project.run("ninja", *(f"{source}.o" for source in sources[:2]))
    terminal.open(*JOBSERVER, "--cpus", 2, "ninja")
    row = terminal.wait_for("jobserver: 3/5 jobs", "-e")[-1]
    assert "1 running, 0 waiting" in row and "\x1b[36m" in row
    project.write("go", "")
    lines = terminal.wait_for("\n130\n")
    assert not [line for line in lines if "so far" in line]
    assert [int(line) for line in lines if line.isdigit()] == [*range(1, 41), *range(101, 131)]
    assert terminal("display", "-p", "#{scroll_region_lower}") == "11\n"


def test_no_color_and_a_killed_wrapper(project, terminal):
    project.ninja_file([], extra=f"build hold: run\n  line = {HOLD}\n")
    terminal.open("env", "NO_COLOR=1", *JOBSERVER, "sh", "-c", "echo $PPID > pid; ninja")
    assert "\x1b" not in terminal.wait_for("0/1 jobs", "-e")[-1]
    assert terminal("display", "-p", "#{scroll_region_lower}") == "10\n"
    os.kill(int((project.root / "pid").read_text()), 9)
    wait_until(lambda: terminal("display", "-p", "#{scroll_region_lower}") == "11\n", "it is reset")


def test_top(project, terminal):
    assert "no build is running" in project.wrap("top", status=1)
    project.write("[red]x.cpp", "to 30 0.1 until never")
    project.write("Makefile", f"all:\n\t{project.command('g++')} '[red]x.cpp' -o x.o\n")
    build = project.start(*JOBSERVER, "-q", "make")
    wait_until(project.running, "it runs")
    terminal.open(*JOBSERVER, "top")
    row = r"\[red\]x\.cpp +cc1plus \S* +[23]\d(\.\d)? MiB .* running"
    terminal.wait_for(row)
    assert re.search(row, project.wrap("top"))
    build.terminate()
    terminal.wait_for("ended by SIGTERM")


@pytest.mark.long
@pytest.mark.alone
@pytest.mark.parametrize("tool", ["ninja", "make"])
def test_the_deadline_is_foreseen_once(project, tool):
    sources = project.sources(48, "to 5 0.5")
    project.ninja_file(sources)
    project.makefile(sources)
    project.wrap("--cpus", 24, tool, "-j4")
    project.forget()
    build = project.start(*JOBSERVER, "-q", "--cpus", 1, "--deadline", "20s", tool, "-j4")
    warning = next(line for line in build.stdout if "deadline" in line)
    assert "will take about" in warning and "held back by CPUs: 2 CPUs would save" in warning
    begun = len(project.starts())
    wait_until(lambda: len(project.starts()) > begun + 2, "it has gone on")
    build.terminate()
    assert "deadline" not in project.finish(build, None)


def test_a_log_gets_plain_lines(project):
    project.ninja_file([], extra=f"build hold: run\n  line = {HOLD}\n")
    build = project.start(*JOBSERVER, "-q", "ninja")
    wait_until(lambda: project.journal("start"), "its job runs")
    program = (
        "import os; from jobserver.journal import runs; from jobserver.progress import companion\n"
        "journal = os.open(runs.recorded()[0], os.O_RDONLY); companion.LOG_SECONDS = 0.5\n"
        "companion.main([str(journal), 'log', 'none', '', ''])"
    )
    companion = project.start(sys.executable, "-c", program, stdin=subprocess.PIPE)
    line = next(line for line in companion.stdout if "0/1" in line)
    assert re.fullmatch(r"jobserver: 0/1 jobs, 1 running, 0 waiting, 0 B of [ -~]* so far\n", line)
    project.write("go", "")
    assert project.finish(build).count("jobserver:") == 0
