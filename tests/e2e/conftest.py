import os
import shutil
import tempfile
from pathlib import Path

import psutil
import pytest

import jobserver
from tests.e2e.harness import Project
from tests.toolchain import need, unavailable
from tools.standin import build_toolchain


@pytest.fixture
def public():
    """A project, with a copy of the package, where another user can reach it."""
    if os.geteuid():
        unavailable("only root can act as another user")
    need("/usr/bin/python3")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        root = Path(folder)
        root.chmod(0o777)
        for package in (jobserver, psutil):
            shutil.copytree(package.__path__[0], root / "site" / package.__name__)
        made = Project(root, build_toolchain(root / "bin"))
        made.env |= {"PYTHONPATH": str(root / "site"), "PATH": os.defpath, "TMPDIR": folder}
        made.env |= {"HOME": f"{folder}/no/home", "XDG_CACHE_HOME": "", "XDG_STATE_HOME": ""}
        yield made
        made.end_processes()
