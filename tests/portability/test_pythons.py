"""The oldest and the newest Python run a quick subset of these tests.

Both are conda's, which are built for an old glibc and so lack parts of `os`, such as setsid in
posix_spawn.
"""

import os

import pytest

from tests.installing import ROOT, make_venv, run
from tests.toolchain import need, versioned

SUBSET = [
    "tests/test_units.py",
    "tests/api/test_package.py::test_every_public_name_resolves",
    "tests/cli/test_info.py",
    "tests/e2e/test_cap.py::test_builds_started_side_by_side",
    "tests/portability/test_pythons.py::test_a_build_with_a_restart_and_a_report",
    "tests/portability/test_pythons.py::test_every_module_imports",
]


@pytest.mark.long
@pytest.mark.parametrize("name", ["python-3.10", "python-3.15"])
def test_a_subset(tmp_path, name):
    packages = ["hypothesis", "psutil", "pytest", "pytest-timeout"]
    python = make_venv(tmp_path / "venv", *packages, python=versioned(name))
    pytest_options = ["-q", "-p", "no:cacheprovider", "--basetemp", tmp_path / "tests"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    run(python, "-m", "pytest", *pytest_options, *SUBSET, cwd=ROOT, env=environment)


@pytest.mark.filterwarnings("error")
def test_every_module_imports():
    for path in (ROOT / "jobserver").rglob("[!_]*.py"):
        if path.name != "sitecustomize.py":  # a start-up script, which acts when imported
            __import__(".".join(path.relative_to(ROOT).with_suffix("").parts))


def test_a_build_with_a_restart_and_a_report(project):
    # Long enough for the process that follows the journal to start.
    sources = project.sources(2, "starve-once to 20 2")
    project.ninja_file(sources)
    project.write("pyproject.toml", "project.name = 'demo'")  # our helpers parse it too
    assert "Traceback" not in project.wrap("-v", "--cpus", 2, "--report", "report", need("ninja"))
    assert "demo" in project.wrap("history")
    project.assert_built(sources)
    assert list(project.root.glob("report/*.html"))
