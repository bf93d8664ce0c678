"""Each way to install, used from outside the checkout."""

import json
import sys
from pathlib import Path

import pytest

from tests.installing import copy_checkout, make_venv, pip, run, users_environment
from tests.toolchain import need

pytestmark = pytest.mark.long

# Each job waits until two have started, and then counts those that run.
MAKEFILE = """
all: a b c d
a b c d:
\t@touch $@.started $@.running; until [ $$(ls *.started | wc -l) -gt 1 ]; do sleep 0.02; done
\t@sleep 0.1; ls *.running | wc -l; sleep 0.1; rm $@.running
"""


class Installed:
    def __init__(self, folder):
        self.folder = folder
        self.python = make_venv(folder / "venv")

    def install(self, requirement, **variables):
        environment = users_environment(self.folder, **variables)
        run(*pip(self.python, "install", "--no-compile", requirement), env=environment)

    def jobserver(self, *arguments, **variables):
        command = self.python.with_name("jobserver")
        environment = users_environment(self.folder, **variables)
        return run(command, *arguments, cwd=self.folder, env=environment)

    def make(self, *arguments, **variables):
        """Returns the most jobs that ran at once under a cap of 2, and our messages."""
        (self.folder / "Makefile").write_text(MAKEFILE)
        done = self.jobserver("--cpus", "2", need("make"), *arguments, **variables)
        return max(map(int, done.stdout.split())), done.stderr

    def assert_gated(self):
        most_jobs, messages = self.make("-j8")
        assert most_jobs == 2
        assert "without the gate" not in messages

    def metadata(self, name):
        [path] = self.folder.glob(f"venv/lib/*/site-packages/build_jobserver-*/{name}")
        return path.read_text()


@pytest.fixture
def installed(tmp_path):
    return Installed(tmp_path)


def test_the_wheel_needs_no_compiler(installed, native_wheel):
    installed.install(native_wheel, CC="false")
    installed.assert_gated()
    assert installed.jobserver("--version").stdout.split()[1] == native_wheel.name.split("-")[1]
    assert json.loads(installed.jobserver("info", "--json").stdout)["cpus"] >= 1

    module = Path(installed.jobserver("cmake-module").stdout.strip())
    assert module.is_relative_to(installed.folder / "venv")
    project = "cmake_minimum_required(VERSION 3.24)\nproject(p NONE)\n"
    (installed.folder / "CMakeLists.txt").write_text(project)
    installed.jobserver(need("cmake"), "-Bbuild", f"-DCMAKE_PROJECT_TOP_LEVEL_INCLUDES={module}")

    # A ninja or CMake of ours on PATH would rebuild the user's whole tree.
    packages = installed.folder.glob("venv/lib/*/site-packages/*.dist-info")
    tomli = {"tomli"} if sys.version_info < (3, 11) else set()
    assert {path.name.split("-")[0] for path in packages} == {"build_jobserver", "psutil", *tomli}


def test_the_sdist(installed, release):
    installed.install(*release.glob("*.tar.gz"))
    installed.assert_gated()
    assert "Tag: py3-none-linux_" in installed.metadata("WHEEL")


def test_a_git_url(installed, tmp_path):
    clone = copy_checkout(tmp_path / "clone")
    git = [need("git"), "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run(*git, *arguments)
    installed.install(f"git+{clone.as_uri()}")
    installed.assert_gated()


def test_with_no_compiler_it_installs_and_serves_tokens(installed, release):
    installed.install(*release.glob("*.tar.gz"), CC="/nonexistent/cc")
    assert "Tag: py3-none-any" in installed.metadata("WHEEL")
    most_jobs, messages = installed.make(MAKEFLAGS="-j8")
    assert most_jobs == 2
    assert "without the gate (it was not compiled" in messages
