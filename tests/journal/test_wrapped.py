"""The journal, the closing lines and --report, through the real wrapper."""

import contextlib
import json
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from jobserver.journal import runs
from tests.e2e.harness import JOBSERVER, wait_until
from tests.journal.scripted import Script

REPORTS = {"journal.jsonl", "report.html", "report.json", "report.md", "trace.json"}


def own_lines(output):
    return [line for line in output.splitlines() if line.startswith("jobserver: ")]


@pytest.mark.parametrize("tool", ["ninja", "make"])
def test_closing_lines_and_the_last_runs_report(project, tool):
    sources = [*project.sources(3, "to 5 0.1"), project.write("big.cpp", "to 60 0.1 to 60 0.1")]
    project.ninja_file(sources)
    project.makefile(sources)
    *others, heaviest = own_lines(project.wrap("-v", "--cpus", 2, tool))
    (done,) = (line for line in others if "done in" in line)
    assert ": 4 jobs" in done and "0 restarts" in done
    assert heaviest.startswith("jobserver: heaviest: big.cpp ")
    facts = json.loads(project.wrap("report", "--json"))
    assert (facts["command"], facts["status"], facts["jobs"]) == (tool, 0, 4)
    causes = [f"jobserver: held back by {cause['text']}" for cause in facts["bottlenecks"]]
    assert causes and causes == others[others.index(done) + 1 :]
    assert facts["files"][0]["peak_bytes"] == pytest.approx(60 << 20, rel=0.15)

    assert len(own_lines(project.wrap(tool))) == 1
    assert own_lines(project.wrap("-q", tool)) == []
    assert json.loads(project.wrap("report", "3", "--json"))["jobs"] == 4
    assert len(project.wrap("report", "--list").splitlines()) == 3


def test_a_file_that_cannot_fit_is_named_even_when_quiet(project):
    sources = [project.write("giant.cpp", "to 400 1"), *project.sources(3, "to 5 5")]
    project.ninja_file(sources[:1])
    (line,) = own_lines(project.wrap("-q", "--memory", "150M", "ninja", status=None))
    assert "giant.cpp (cc1plus) does not fit" in line and "150 MiB" in line and "Try" in line
    assert "out of memory" in project.wrap("report")


@pytest.mark.parametrize("verbosity", ["-q", "-v"])
def test_the_last_line_leads_back_to_the_error(project, verbosity):
    extra = "build bad: run\n  line = false\n"
    project.ninja_file(project.sources(6, "to 5 0.2"), extra=extra)
    last = project.wrap(verbosity, "--cpus", 2, "ninja", status=1).splitlines()[-1]
    assert last.startswith("jobserver: false failed: its error is above")


def test_a_brief_build_with_nothing_to_tell_prints_one_line(project):
    project.makefile(project.sources(2, "to 5 0.02"))
    assert len(own_lines(project.wrap("--report", "out", "make"))) == 1


def test_no_environment_value_is_written(project):
    sources = project.sources(2, "to 5 0.02")
    project.ninja_file(sources, extra="build x: run\n  line = KEY=hunter3 true hunter4\n")
    project.write("Makefile", "all:\n\t@ninja\n")
    command = "env", "A=hunter1", "make", "B=hunter2"
    project.wrap("--report", "out", *command, env={"TOKEN": "hunter5"})
    written = [*(project.root / "out").iterdir(), *map(Path, runs.recorded())]
    assert len(written) == 6
    assert not [path for path in written if "hunter" in path.read_text()]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_build_that_is_killed_has_its_reports(project, number):
    project.makefile(
        [project.write("quick.cpp", "to 5 0.02"), project.write("slow.cpp", "to 9 0.1 until never")]
    )
    process = project.start(*JOBSERVER, "--cpus", 2, "--report", "out", "make")
    out = project.root / "out"

    def has_companion():
        # Only it outlives a SIGKILL to the group, once it has a session of its own.
        with contextlib.suppress(psutil.Error, ProcessLookupError):
            for child in psutil.Process(process.pid).children():
                if "jobserver.progress.companion" in child.cmdline():
                    return os.getsid(child.pid) == child.pid
        return False

    wait_until(lambda: project.journal("end") and project.journal("start")[1:], "one is left")
    wait_until(has_companion, "its companion runs")
    os.killpg(process.pid, number)
    assert project.finish(process, None).count("Traceback") == 0
    assert {path.name for path in out.iterdir()} == REPORTS
    for text in ((out / "report.json").read_text(), project.wrap("report", "out", "--json")):
        facts = json.loads(text)
        # make exits 2 if its job dies of the signal before its own handler runs.
        endings = "cut off" if number == signal.SIGKILL else ("ended by", "interrupted")
        assert facts["outcome"].startswith(endings)
        results = {Path(file["name"]).name: file["result"] for file in facts["files"]}
        cut_off = "unfinished" if number == signal.SIGKILL else "interrupted"
        assert results == {"quick.cpp": "done", "slow.cpp": cut_off}


def test_an_unwritable_state_folder_costs_one_line(project):
    env = {"XDG_STATE_HOME": str(project.root / project.write("file", ""))}
    (line,) = own_lines(project.wrap("-q", "--report", "out", "true", env=env))
    assert "cannot write the journal" in line
    assert {path.name for path in (project.root / "out").iterdir()} == REPORTS
    build = project.start(*JOBSERVER, "-q", "--deadline", "0.1s", "sleep", 600, env=env)
    assert any("deadline" in line for line in build.stdout)
    build.terminate()


def test_a_journal_that_fills_its_disk_costs_one_line(project):
    project.wrap("true")  # installs the gate, which is larger than the limit below
    edges = "".join(f"build j{index}: run\n  line = true\n" for index in range(30))
    project.ninja_file([], extra=edges)
    output = project.run("prlimit", "--fsize=3000", *JOBSERVER, "-v", "ninja")
    assert output.count("cannot write the journal") == 1 and "30 jobs" in output
    assert "cut off" in project.wrap("report")


def test_the_report_folder_is_checked_first_and_may_be_cleaned_away(project):
    output = project.wrap("--report", project.write("file", ""), "touch", "ran", status=2)
    assert "--report: cannot write" in output and not (project.root / "ran").exists()
    project.wrap("--report", "out", "rm", "-r", "out")
    assert {path.name for path in (project.root / "out").iterdir()} == REPORTS


def test_old_runs_go_but_not_for_builds_with_nothing_to_do(project):
    folder = Path(runs.runs_folder())
    folder.mkdir(parents=True)
    for index in range(30):
        Script().save(folder, f"20200101-{index:06}.jsonl")
        Script().save(folder, f"20200102-{index:06}.idle.jsonl")
    project.wrap("true")
    names = [Path(path).name for path in runs.recorded()]
    assert sum(".idle" in name for name in names) <= runs.MOST_IDLE_RUNS + 1
    assert names[-1] == f"20200101-{30 - runs.MOST_RUNS + 1:06}.jsonl"


def test_what_the_shell_ran_before_it_became_the_wrapper_is_not_the_builds(project):
    burn = f"{sys.executable} -c 'import time\nwhile time.process_time() < 0.8: pass'"
    line = f'{burn}; ({burn}; touch burnt) & exec "$@"'
    waits = "until [ -e burnt ]; do sleep 0.5; done"
    project.run("sh", "-c", line, "sh", *JOBSERVER, "sh", "-c", waits)
    assert project.journal("finish")[0]["cpu_seconds"] < 0.75


def test_the_peak_includes_a_script_that_is_no_compiler(project):
    script = "import os, time\nheld = b'x' * (150 << 20)\n"
    script += "while not os.path.exists('go'): time.sleep(0.1)"
    build = project.start(*JOBSERVER, sys.executable, "-c", script)
    wait_until(lambda: any(e["rest"] > 150 << 20 for e in project.journal("memory")), "it is seen")
    project.write("go", "")
    project.finish(build)
    assert json.loads(project.wrap("report", "--json"))["peak_bytes"] > 150 << 20
