"""The gate takes orders only from its own wrapper, and the wrapper serves only its own user."""

import os
import signal

import psutil
import pytest

from tests.e2e.harness import JOBSERVER, wait_until
from tests.toolchain import need

# Listens where the wrapper did, and tells whoever comes to change its compiler.
STRANGER = """
import os, socket, sys
path, is_abstract = sys.argv[1], sys.argv[2] == "abstract"
os.makedirs(os.path.dirname(path), exist_ok=True)
server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
server.bind("\\0" + path if is_abstract else path)
server.listen()
open("listening", "w").close()
while True:
    connection = server.accept()[0]
    if connection.recv(200000):
        connection.send(b"leave\\0set\\0CC\\0chosen\\0")
"""


@pytest.mark.parametrize("kind", ["file", "abstract"])
@pytest.mark.parametrize(("user", "compiler"), [(65534, "cc"), (0, "chosen")])
def test_a_daemon_that_outlives_the_build_obeys_no_other_user(public, kind, user, compiler):
    public.write("Makefile", "all:; @echo $(CC) > draft; mv draft result")
    daemon = "(until [ -e go ]; do sleep 0.05; done; make) >/dev/null 2>&1 &"
    path = public.wrap("-q", "sh", "-c", f"{daemon} echo $JOBSERVER_SOCKET").strip()
    wait_until(lambda: not os.path.exists(os.path.dirname(path)), "the run's folder is gone")
    public.start(need("/usr/bin/python3"), "-c", STRANGER, path, kind, user=user)
    wait_until((public.root / "listening").exists, "the stranger listens")
    public.write("go", "")
    wait_until((public.root / "result").exists, "make has run")
    assert (public.root / "result").read_text() == f"{compiler}\n"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
def test_a_signal_is_passed_on_after_the_witness_was_hit(project, number):
    project.write("a", "until never")
    build = project.start(*JOBSERVER, project.bin / "work", "a")
    wait_until(project.starts, "the command runs")

    def witnesses():
        alive = (p for p in psutil.Process(build.pid).children() if p.status() != "zombie")
        return {child.pid for child in alive if "jobserver-witness" in child.cmdline()}

    [first] = witnesses()
    os.kill(first, number)
    wait_until(lambda: not psutil.pid_exists(first), "it has been replaced")
    build.terminate()
    project.finish(build, -signal.SIGTERM)
