"""tools/nightly/workflow.yml, with the real action, script, ccache, ninja and auditwheel."""

import os
import re
import shutil
import sys

import pytest

from tests.frontends.github import WORKFLOW, Runner
from tests.installing import ROOT
from tests.toolchain import need

pytestmark = pytest.mark.long

SOURCES = [f"part{number}.c" for number in range(4)]
SETUP = """
import os, subprocess
from setuptools import Distribution, setup
from setuptools.command.build_py import build_py

class Binary(Distribution):
    def has_ext_modules(self):
        return True

class Build(build_py):
    def run(self):
        subprocess.run(["ninja"], check=True)
        assert "BREAK" not in os.environ
        super().run()

setup(package_data={"": ["*.so"]}, distclass=Binary, cmdclass={"build_py": Build})
"""
MANIFEST = f"""
rule compile
  command = gcc -fPIC -MD -MF $out.d -c $in -o $out
rule link
  command = gcc -shared $in -o $out
build parts/libparts.so: link {" ".join(f"{source}.o" for source in SOURCES)}
""" + "".join(f"build {source}.o: compile {source}\n" for source in SOURCES)


@pytest.fixture
def nightly(tmp_path):
    for program in ("gcc", "ninja", "ccache", "auditwheel", "patchelf"):
        need(program)
    return Nightly(tmp_path)


class Nightly:
    """A project with a flat layout, and the workflow's jobs for it."""

    def __init__(self, folder):
        self.runner, self.project = Runner(folder), folder / "project"
        for name in ("parts", "ci"):
            (self.project / name).mkdir(parents=True)
        shutil.copy(ROOT / "tools/nightly/build-wheel", self.project / "ci")
        files = {name: f"int part{n}(void) {{ return {n}; }}\n" for n, name in enumerate(SOURCES)}
        files |= {"setup.py": SETUP, "build.ninja": MANIFEST, "parts/__init__.py": ""}
        files["pyproject.toml"] = '[project]\nname = "parts"\nversion = "1"\n'
        for name, text in files.items():
            (self.project / name).write_text(text)

    def job(self, name, status=0, variables=None, **matrix):
        """Returns the cache's hits and misses."""
        path = {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
        ended = self.runner.workflow_job(name, self.project, path | (variables or {}), **matrix)
        assert ended == status, self.runner.log
        [(hits, misses)] = re.findall(r"cache: (\d+) hits?, (\d+) miss", self.runner.log)
        return int(hits), int(misses)

    def wheel(self):
        [folder] = self.runner.artifacts["wheel"]
        [wheel] = folder.iterdir()
        return wheel.name


def test_shards_compile_each_file_once_and_a_lost_one_costs_only_time(nightly):
    assert WORKFLOW["jobs"]["wheel"]["if"] == "${{ !cancelled() }}"
    for shard in (1, 2):
        assert nightly.job("compile", shard=shard, shards=4) == (0, 1)
        assert "build-wheel:" not in nightly.runner.log
    assert not nightly.runner.caches and "report-shard-2" in nightly.runner.artifacts
    assert nightly.job("compile", shard=2, shards=4) == (1, 0)  # a rerun has its own objects
    assert nightly.job("wheel") == (2, 2)
    assert "manylinux" in nightly.wheel()

    nightly.runner.artifacts.clear()  # the next night
    assert nightly.job("compile", shard=1, shards=4) == (1, 0)
    assert "## Since the last good build: " in nightly.runner.summary


def test_with_one_runner_a_rerun_resumes(nightly):
    assert nightly.job("wheel", status=1, variables={"BREAK": "1"}) == (0, 4)
    assert "wheel" not in nightly.runner.artifacts and "report" in nightly.runner.artifacts
    assert nightly.job("wheel") == (4, 0)
    assert "manylinux" in nightly.wheel()
