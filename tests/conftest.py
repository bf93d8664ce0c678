import os
import signal

import pytest

from tests.e2e.harness import Project
from tools.standin import build_toolchain

INHERITED_LIMITS = ("MAX_JOBS", "MAKEFLAGS", "MFLAGS", "CMAKE_BUILD_PARALLEL_LEVEL")

# A background job and nohup start with these ignored, and the builds under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    """No test reads the user's limits or history, or writes to either."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    for name in list(os.environ):
        ours = name.startswith("JOBSERVER_") and not name.startswith("JOBSERVER_TEST_")
        if ours or name in INHERITED_LIMITS:
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def standins(tmp_path_factory):
    return build_toolchain(tmp_path_factory.mktemp("standins"))


@pytest.fixture
def project(tmp_path, standins):
    made = Project(tmp_path, standins)
    yield made
    made.end_processes()
