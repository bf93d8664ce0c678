import os
import signal

import hypothesis
import pytest

from tests.e2e.harness import Project
from tests.selection import add_marks
from tools.standin import build_toolchain

INHERITED_LIMITS = ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL")
INHERITED_POOLS = ("MAKEFLAGS", "MFLAGS", "GNUMAKEFLAGS", "CARGO_MAKEFLAGS")

# A background job and nohup start with these ignored, and the builds under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

# By default Hypothesis draws new examples on each run, and fails a test on a slow machine.
hypothesis.settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("repeatable")


@pytest.hookimpl(tryfirst=True)  # before `-m` chooses
def pytest_collection_modifyitems(items):
    add_marks(items)


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch, request):
    """No test reads the user's limits or history, or writes to either."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    for name in list(os.environ):
        ours = name.startswith("JOBSERVER_") and not name.startswith("JOBSERVER_TEST_")
        if ours or name in INHERITED_LIMITS + INHERITED_POOLS:
            monkeypatch.delenv(name)
    yield
    # However a test starts the wrapper, a fault that it survived is in the run's journal.
    if not request.node.get_closest_marker("own_fault"):
        for journal in home.rglob("*.jsonl"):
            assert not journal.is_file() or b"internal error" not in journal.read_bytes()


@pytest.fixture(scope="session")
def standins(tmp_path_factory):
    return build_toolchain(tmp_path_factory.mktemp("standins"))


@pytest.fixture
def project(tmp_path, standins, request):
    made = Project(tmp_path, standins)
    made.expects_own_fault = bool(request.node.get_closest_marker("own_fault"))
    yield made
    made.end_processes()
