import contextlib
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.api.overlap import peak

HEADER = """\
import asyncio, os, subprocess, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
import jobserver
from tests.api.overlap import job, mark, wait_for
"""


class Scripts:
    """Runs Python programs in a folder of their own, with no jobserver and no GPU settings."""

    def __init__(self, folder):
        self.folder = folder
        self.started = []
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("JOBSERVER_")
            and not name.endswith(("MAKEFLAGS", "MAX_JOBS", "_VISIBLE_DEVICES"))
        }
        self.environment.update(
            PYTHONPATH=str(Path(__file__).parents[2]),
            JOBSERVER_GPU_LOCKS=str(folder / "locks"),
            XDG_CACHE_HOME=str(folder / "cache"),
            XDG_STATE_HOME=str(folder / "state"),
        )

    def write(self, source, name="script.py"):
        (self.folder / name).write_text(HEADER + textwrap.dedent(source))
        return [sys.executable, name]

    def start(self, command, **variables):
        process = subprocess.Popen(
            command,
            cwd=self.folder,
            env={**self.environment, **variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.started.append(process)
        return process

    def run(self, command, status=0, stdin="", **variables):
        process = self.start(command, **variables)
        stdout, stderr = process.communicate(stdin, timeout=60)
        assert process.returncode == status, stderr
        return subprocess.CompletedProcess(command, status, stdout, stderr)

    def python(self, source, **variables):
        done = self.run(self.write(source), **variables)
        assert not done.stderr
        return done.stdout

    def peak(self):
        return peak(self.folder / "overlap.log")


@pytest.fixture
def scripts(tmp_path):
    scripts = Scripts(tmp_path)
    yield scripts
    for process in scripts.started:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        with process:
            pass
