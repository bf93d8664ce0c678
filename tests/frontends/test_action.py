"""tools/action, with its real scripts and a folder in place of GitHub's cache."""

import os
import re
import shutil
import signal

import pytest
import yaml

from tests.frontends.github import ACTION, OUR_ACTION, WORKFLOW, Runner
from tests.installing import ROOT, copy_checkout, run
from tests.toolchain import TOOLS, need, unavailable

COMPILE = "g++ -c remembered.cpp"
IS_REMEMBERED = 'grep -q remembered.cpp "$RUNNER_TEMP"/jobserver/jobserver-*/history.sqlite*'


@pytest.fixture
def runner(tmp_path):
    need("g++")
    (tmp_path / "remembered.cpp").write_text("#include <vector>\nstd::vector<int> numbers;\n")
    return Runner(tmp_path)


@pytest.mark.long
def test_it_installs_us_with_the_gate_and_leaves_the_builds_python_alone(runner, tmp_path):
    runner.source = copy_checkout(tmp_path / "action's checkout")
    commands = f"{COMPILE}\ncommand -v python3 jobserver\ncat /proc/$$/maps"
    assert runner.job(run=commands) == 0, runner.log
    assert f"{shutil.which('python3')}\n{runner.temp}/jobserver/bin/jobserver\n" in runner.log
    assert "/gate-" in runner.log and "remembered.cpp" in runner.summary


@pytest.mark.parametrize(("then", "status"), [("true", 0), ("exit 7", 7), ("false | cat", 1)])
def test_the_history_and_the_summary_outlast_any_ending(runner, then, status):
    assert runner.job(run=f"{COMPILE}\n{then}") == status, runner.log
    assert "remembered.cpp" in runner.summary
    outcome = f"failed with status {status} after" if status else "done in"
    assert runner.summary.startswith(f"## Build: {outcome} ")
    assert runner.job(run=IS_REMEMBERED) == 0
    assert runner.job(run=IS_REMEMBERED, history_key="another") != 0


def test_the_history_and_the_summary_outlast_the_time_limit(runner):
    assert runner.job(run=COMPILE) == 0
    earlier = len(runner.caches)
    assert runner.job(run="sleep 100", time_limit="1s") == 124, runner.log
    assert runner.summary and len(runner.caches) == earlier + 1
    assert runner.job(run=IS_REMEMBERED) == 0


def test_a_cancelled_container_job_ends_its_build_before_it_saves(runner, tmp_path):
    runner.cancel_when = tmp_path / "sleeper"
    runner.job(run=f"{COMPILE}\nsleep 100 &\necho $! >pid\nmv pid sleeper\nwait")
    assert runner.abandoned.poll() == -signal.SIGTERM
    assert not os.path.exists(f"/proc/{(tmp_path / 'sleeper').read_text().strip()}/cwd")
    assert "remembered.cpp" in runner.summary
    assert runner.job(run=IS_REMEMBERED) == 0


def test_the_summary_compares_with_the_last_build_that_succeeded(runner):
    assert runner.job(run=COMPILE) == 0 and "Since" not in runner.summary
    for commands, status in (("false", 1), (COMPILE, 0)):
        assert runner.job(run=commands) == status
        assert "\n## Since the last good build: " in runner.summary
    assert "1 compared" in runner.summary


def test_only_a_build_that_succeeds_drops_the_objects_that_it_did_not_use(runner, tmp_path):
    need("ccache")
    (tmp_path / "other.cpp").write_text("int other;\n")

    def objects_after(commands, status=0):
        assert runner.job(run=commands, cache="a, 'b' $(c)") == status, runner.log
        files = list([*runner.caches.values()][-1].glob("ccache/?/?/*"))
        for path in files:
            os.utime(path, (0, 0))  # a night passes
        return {path.name for path in files} - {"stats", "CACHEDIR.TAG"}

    first = objects_after(COMPILE)
    both = objects_after("g++ -c other.cpp; false", status=1)
    assert set() < first < both
    assert objects_after("g++ -c other.cpp") == both - first


def test_every_action_of_others_is_pinned_by_commit():
    steps = [step for job in (ACTION["runs"], *WORKFLOW["jobs"].values()) for step in job["steps"]]
    used = {step["uses"] for step in steps if "uses" in step} - {OUR_ACTION}
    assert used and all(re.fullmatch(r"[\w/-]+@[0-9a-f]{40}", name) for name in used)


def test_inputs_stay_text(runner, tmp_path):
    text = "a, 'b' \"c\" $(touch ran) `touch ran`; touch ran"
    (tmp_path / text).mkdir()
    assert runner.job(run="touch here", working_directory=text, report=text, history_key=text) == 0
    assert {"here", "report.html"} <= set(os.listdir(tmp_path / text))
    for name in ("time_limit", "deadline", "python"):
        assert runner.job(run="true", **{name: text}) == 2
        assert name.replace("_", "-") in runner.log and not runner.summary
    assert not list(tmp_path.rglob("ran"))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"run": " \n"}, "run input is empty"),
        ({"run": "true", "report": "a\nb"}, "line break"),
        ({"run": "true", "shard": "1/2"}, "needs the cache input"),
        ({"run": "true", "shard": "1/2", "cache": "false"}, "needs the cache input"),
        ({"run": "true", "shard": "0/2", "cache": "a"}, "must be K/N"),
        ({"run": "true", "shard": "3/2", "cache": "a"}, "must be K/N"),
    ],
)
def test_a_bad_input_is_named(runner, inputs, message):
    assert runner.job(**inputs) == 2 and message in runner.log


def test_variables_reach_the_wrapper(runner):
    assert runner.job({"JOBSERVER_CPUS": "37"}, run='test "$MAX_JOBS" = 37') == 0


def test_actionlint_accepts_the_nightly_workflow_and_the_actions_steps(tmp_path):
    path = f"{TOOLS}/actionlint/bin:{os.environ['PATH']}"
    actionlint = shutil.which("actionlint", path=path) or unavailable("actionlint is not installed")
    run(need("git"), "init", tmp_path)
    shutil.copytree(ROOT / "tools/action", tmp_path / "action")
    (workflows := tmp_path / ".github/workflows").mkdir(parents=True)
    # actionlint checks an action's inputs only if it is local, and its steps only in a workflow.
    nightly = (ROOT / "tools/nightly/workflow.yml").read_text()
    assert OUR_ACTION in nightly
    (workflows / "nightly.yml").write_text(nightly.replace(OUR_ACTION, "./action"))
    steps = {
        "on": {
            "workflow_call": {"inputs": {name: {"type": "string"} for name in ACTION["inputs"]}}
        },
        "jobs": {"steps": {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}},
    }
    (workflows / "steps.yml").write_text(yaml.safe_dump(steps))
    run(actionlint, cwd=tmp_path, env=os.environ | {"PATH": path})
