"""These tests add swap, run podman and act as another user, so only `tools/test-vm` runs them."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.e2e.harness import Project
from tests.guest.users import BUILDER
from tools.standin import build_toolchain

collect_ignore_glob = [] if os.environ.get("JOBSERVER_TEST_GUEST") else ["*"]
collect_ignore = ["kernels-project"]


@pytest.fixture(scope="session")
def public_standins():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield build_toolchain(Path(folder))


@pytest.fixture
def project(public_standins, monkeypatch):
    """A project that root and the builder can both build, with the history inside it."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, BUILDER, BUILDER)
        monkeypatch.setenv("XDG_STATE_HOME", f"{folder}/state")
        made = Project(Path(folder), public_standins)
        yield made
        made.end_processes()
