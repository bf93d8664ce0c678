"""Scratch environments and commands, for tests that install or build Python packages."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.toolchain import need

ROOT = Path(__file__).parents[1]
_STEERING = ("JOBSERVER_", "MAKEFLAGS", "MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL", "PYTHONPATH")


def users_environment(folder, **variables):
    """Ours, with a history of its own and nothing that steers a build."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_STEERING)}
    homes = {"XDG_CACHE_HOME": folder / "cache", "XDG_STATE_HOME": folder / "state"}
    return kept | {name: str(value) for name, value in (homes | variables).items()}


def run(*command, status=0, **options):
    done = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def make_venv(folder, *packages, python=sys.executable):
    """Returns its interpreter. uv does this many times faster than venv and pip."""
    run(need("uv"), "venv", "--no-project", "--python", python, folder)
    if packages:
        run(need("uv"), "pip", "install", "--python", folder, *packages)
    return folder / "bin/python"


def pip(python, *arguments):
    """The command for our own pip, acting on another environment."""
    return [sys.executable, "-m", "pip", "--python", python, *arguments]


def copy_checkout(folder):
    """What a fresh clone would hold, with edits that are not yet committed."""
    built = shutil.ignore_patterns(
        ".[!g]*", ".git", "__pycache__", "*.so", "*.egg-info", "build", "dist"
    )
    return shutil.copytree(ROOT, folder, ignore=built)
