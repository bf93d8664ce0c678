"""As much of GitHub as it takes to run our composite action's and our workflow's own files."""

import fnmatch
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from tests.installing import ROOT

ACTION = yaml.safe_load((ROOT / "tools/action/action.yml").read_text())
WORKFLOW = yaml.safe_load((ROOT / "tools/nightly/workflow.yml").read_text())
OUR_ACTION = "OWNER/jobserver/tools/action@COMMIT"
# They change the image and need the network. This machine's tools take their place.
_SETTING_UP = {"Choose a Python", "Install the build requirements", "Install ccache"}


class Runner:
    """Each job starts with a clean temporary folder. The workspace, caches and artifacts stay."""

    def __init__(self, folder, source=None):
        self.workspace, self.temp = folder, folder / "runner temp"
        self._store = folder / ".github store"
        self.source = source  # A checkout to install from. With none, ours is used as it is.
        self.caches, self.artifacts = {}, {}
        self.cancel_when = None  # a file; once it exists, the job is cancelled as in a container
        self.abandoned = None  # the step's process then, which got no signal

    def job(self, variables=None, **inputs):
        """Returns the first failure's status or 0, and sets `log` and `summary`."""
        inputs = {name.replace("_", "-"): text for name, text in inputs.items()}
        self._begin("wheel", variables or {})
        return self._action(inputs)

    def workflow_job(self, name, project, variables, shard=None, shards=None):
        """One job of the nightly workflow, in a fresh checkout of `project`."""
        self._begin(name, WORKFLOW["env"] | variables)
        self._project, self.workspace = project, self.temp.with_name("workspace")
        shutil.rmtree(self.workspace, ignore_errors=True)
        steps = [s for s in WORKFLOW["jobs"][name]["steps"] if s.get("name") not in _SETTING_UP]
        return self._steps(steps, {"matrix.shard": str(shard), "strategy.job-total": str(shards)})

    def _begin(self, name, variables):
        shutil.rmtree(self.temp, ignore_errors=True)
        self.temp.mkdir()
        self._store.mkdir(exist_ok=True)
        if not self.source:
            (self.temp / "jobserver/bin").mkdir(parents=True)
            ours = Path(sys.executable).with_name("jobserver")
            (self.temp / "jobserver/bin/jobserver").symlink_to(ours)
        self._variables = os.environ | variables | {"GITHUB_JOB": name}
        self.log = self.summary = ""

    def _action(self, inputs):
        inputs = {"python": sys.executable, **inputs}
        context = {
            f"inputs.{name}": inputs.pop(name, about.get("default", ""))
            for name, about in ACTION["inputs"].items()
        }
        assert not inputs
        return self._steps(ACTION["runs"]["steps"], context)

    def _steps(self, steps, context):
        status = 0
        for step in steps:
            outcome = "skipped"
            if _should_run(step.get("if", ""), status, context):
                result = self._uses(step, context) if "uses" in step else self._shell(step, context)
                outcome = "cancelled" if result is None else "failure" if result else "success"
                status = status or (1 if result is None else result)
            context[f"steps.{step.get('id')}.outcome"] = outcome
        return status

    def _uses(self, step, context):
        given = {name: _expand(str(text), context) for name, text in step["with"].items()}
        if step["uses"] == OUR_ACTION:
            return self._action(given)
        stand_in = {
            "actions/checkout": lambda _: shutil.copytree(self._project, self.workspace),
            "actions/cache/save": self._save,
            "actions/cache/restore": self._restore,
            "actions/upload-artifact": self._upload,
            "actions/download-artifact": self._download,
        }
        stand_in[step["uses"].split("@")[0]](given)
        return 0

    def _stored(self, path):
        return Path(shutil.copytree(path, tempfile.mkdtemp(dir=self._store), dirs_exist_ok=True))

    def _save(self, given):
        path, key = given["path"], given["key"]
        assert "," not in key and len(key) <= 512 and (path, key) not in self.caches
        assert not self.abandoned or self.abandoned.poll() is not None, "saved during the build"
        self.caches[path, key] = self._stored(path)

    def _restore(self, given):
        for (path, key), copy in reversed(self.caches.items()):
            if path == given["path"] and key.startswith(given["restore-keys"]):
                shutil.copytree(copy, path, dirs_exist_ok=True)
                break

    def _upload(self, given):
        name = given["name"]
        assert not re.search(r'[":<>|*?\\/\r\n]', name)
        assert name not in self.artifacts or given["overwrite"] == "True"
        paths = [self.workspace / line for line in given["path"].splitlines()]
        if found := [self._stored(path) for path in paths if path.exists()]:
            self.artifacts[name] = found
        assert found or given.get("if-no-files-found") != "error"

    def _download(self, given):
        assert given["merge-multiple"] == "True"
        for name in fnmatch.filter(self.artifacts, given["pattern"]):
            [copy] = self.artifacts[name]
            shutil.copytree(copy, given["path"], dirs_exist_ok=True)

    def _shell(self, step, context):
        """Returns None if the job was cancelled."""
        files = {name: self.temp / name for name in ("OUTPUT", "PATH", "STEP_SUMMARY")}
        for file in files.values():
            file.write_text("")
        variables = {
            **self._variables,
            **{f"GITHUB_{name}": str(file) for name, file in files.items()},
            "GITHUB_ACTION_PATH": str((self.source or ROOT) / "tools/action"),
            "GITHUB_WORKFLOW": "Nightly, on ARM",
            "GITHUB_RUN_ID": "1",
            "RUNNER_ARCH": "ARM64",
            "RUNNER_TEMP": str(self.temp),
            **{name: _expand(text, context) for name, text in step["env"].items()},
        }
        with tempfile.TemporaryFile("a+") as log:
            process = subprocess.Popen(
                ["bash", "-eo", "pipefail", "-c", _expand(step["run"], context)],
                cwd=self.workspace / _expand(step.get("working-directory", "."), context),
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            while (status := process.poll()) is None:
                if self.cancel_when and self.cancel_when.exists():
                    self.cancel_when, self.abandoned = None, process
                    break
                time.sleep(0.02)
            log.seek(0)
            self.log += log.read()
        self.summary += files["STEP_SUMMARY"].read_text()
        for folder in files["PATH"].read_text().splitlines():
            self._variables["PATH"] = f"{folder}:{self._variables['PATH']}"
        for line in files["OUTPUT"].read_text().splitlines():
            name, value = line.split("=", 1)
            context[f"steps.{step['id']}.outputs.{name}"] = value
        return status


def _should_run(condition, status, context):
    terms = condition.split(" && ") if condition else []
    if status and "always()" not in terms:
        return False
    tests = (re.fullmatch(r"(\S+) ([=!])= '(\w+)'", term) for term in terms if term != "always()")
    return all((context.get(test[1]) == test[3]) == (test[2] == "=") for test in tests)


def _expand(text, context):
    return re.sub(r"\$\{\{ (\S+) \}\}", lambda match: context[match[1]], text)
