"""Token clients and daemons that misbehave, and messages that are not the gate's."""

import os
import random
import socket
import sys

import pytest

from jobserver.gate.protocol import MAX_PACKET, encode
from tests.e2e.harness import JOBSERVER, wait_until

OPEN_POOL = 'import os; pool = os.open(os.environ["JOBSERVER_FIFO"], os.O_RDWR); '
# Waits until the fifo again holds the two tokens that a cap of 3 leaves. It keeps the fifo closed
# in between, or the audit would take it for their holder.
SETTLED = """import fcntl, os, struct, termios, time
os.closerange(3, 1024)
while True:
    with open(os.environ["JOBSERVER_FIFO"], "rb") as pool:
        if struct.unpack("i", fcntl.ioctl(pool, termios.FIONREAD, bytes(4))) == (2,): break
    time.sleep(0.05)
"""


@pytest.mark.parametrize("tool", ["ninja", "make"])
@pytest.mark.parametrize(
    "fault",
    ["os.read(pool, 1); os.read(pool, 1); os._exit(0)", "os.write(pool, b'+' * 20)"],
    ids=["dies with tokens", "returns too many"],
)
def test_the_cap_comes_back_and_holds(project, tool, fault):
    sources = project.sources(7, "meet 3 to 0 0.1")
    project.ninja_file(sources, "work")
    project.makefile(sources, "work")
    script = f'"$0" -c "$1"; "$0" -c "$2"; {tool} -j2'
    project.wrap("--cpus", 3, "sh", "-c", script, sys.executable, OPEN_POOL + fault, SETTLED)
    assert project.most_at_once() == 3


def test_a_daemon_outlives_us_and_keeps_working(project):
    sources = project.sources(4, "to 0 0.02")
    project.makefile(sources)
    project.write("pause", "until go")
    daemon = f"({project.bin}/work pause; make -s -j2; touch done) >daemon.log 2>&1 &"
    project.wrap("--cpus", 2, "sh", "-c", daemon)
    project.write("go", "")
    wait_until((project.root / "done").exists, "the daemon has built")
    project.assert_built(sources)
    wait_until(lambda: not project.survivors(), "nothing is left")


def test_a_make_with_its_own_pool_outlives_us(project):
    sources = project.sources(6, "until go")
    project.makefile(sources, "work", extra="MAKEFLAGS += -j3\n")
    daemon = f"(make && touch done) >daemon.log 2>&1 & until test -s {project.log}; do :; done"
    project.wrap("--cpus", 1, "sh", "-c", daemon)
    project.write("go", "")
    wait_until((project.root / "done").exists, "the daemon has built")
    project.assert_built(sources)


def test_garbage_on_the_socket_is_dropped(project):
    sources = project.sources(4, "until go")
    project.ninja_file(sources)
    bystander = project.start("sleep", 60)
    build = project.start(
        *JOBSERVER, "--cpus", 2, "sh", "-c", "echo $JOBSERVER_SOCKET >path; ninja"
    )
    wait_until(project.starts, "the build runs")
    path = (project.root / "path").read_text().strip()
    assert os.stat(os.path.dirname(path)).st_mode & 0o077 == 0
    rng = random.Random(1)
    words = ["job", "program", "client", "task", "started", "exited", "cc1", "ninja", "make", ""]
    words += ["-1", "1", str(bystander.pid), "9" * 18, "-o", "\udcff"]
    messages = [[b"x" * (MAX_PACKET + 1)], [b""], [rng.randbytes(500)]]
    for _ in range(300):
        lengths = (rng.choice([3, 10, 12]), rng.choice([2, 5]), rng.choice([2, 5]))
        messages.append([encode(*rng.choices(words, k=length)) for length in lengths])
    for role in ("job", "client", "program"):
        for name in ("cc1", "ninja", "make", "distcc"):
            hello = encode(role, "1", "", "", 1, 1, "", name, name, name, "a.c")
            pid = bystander.pid
            messages.append([hello, encode("started", pid), encode("exited", 9, pid, 0, "")])
    for packets in messages:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as peer:
            peer.connect(path)
            for packet in packets:
                try:
                    peer.send(packet)
                except OSError:
                    break
    project.write("go", "")
    assert "Traceback" not in project.finish(build)
    project.assert_built(sources)
    assert bystander.poll() is None


def test_a_live_clients_tokens_stay_its_own(project):
    project.ninja_file(project.sources(4, "to 0 0.7"), "work")
    holder = "os.read(pool, 1); print(flush=True); open('done').read()"
    script = 'mkfifo done; "$0" -c "$1" | { read -r _; ninja; echo > done; }'
    project.wrap("--cpus", 2, "sh", "-c", script, sys.executable, OPEN_POOL + holder)
    assert project.most_at_once() == 1
