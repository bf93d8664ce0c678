"""A daemon from outside the build that works for it gets a warning."""

import os
import shutil
import signal
import subprocess
from types import SimpleNamespace

from jobserver.toolchains.table import TOOLS
from jobserver.wrapper.daemons import Daemons
from tests.e2e.harness import wait_until


def warnings_of(daemons, said, outside_bytes=0):
    def has_warned():
        daemons.note_outside_memory(outside_bytes, 1.0)
        return said

    wait_until(has_warned, "it has warned")
    return said


def new_daemons():
    said = []
    log = SimpleNamespace(warn=lambda line, topic: said.append(line))
    return Daemons(SimpleNamespace(tool=TOOLS.get), log), said


def test_a_bazel_server_without_our_socket(tmp_path):
    daemons, said = new_daemons()
    command = ["sh", "-c", "echo; read _", f"--workspace_directory={tmp_path}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        daemons.note_bazel(f"{tmp_path}/package", "/our/socket")
        assert "bazel shutdown" in warnings_of(daemons, said)[0]


def test_a_compiler_in_our_folder_below_a_stranger(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(os.path.realpath("/bin/sh"), "cc1plus")
    script = "./cc1plus -c 'echo $PPID; sleep 30; :'; :"
    with subprocess.Popen(["setsid", "-f", "sh", "-c", script], stdout=subprocess.PIPE) as starter:
        daemon = int(starter.stdout.readline())
    try:
        daemons, said = new_daemons()
        daemons.note_outside_memory(0, 0.0)
        line = warnings_of(daemons, said, outside_bytes=1 << 30)[0]
        assert line.startswith("cc1plus is compiling") and f"(pid {daemon})" in line
    finally:
        os.killpg(daemon, signal.SIGKILL)
