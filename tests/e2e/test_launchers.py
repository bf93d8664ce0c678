"""Compiler caches keep their hits, and distcc goes as wide as its hosts."""

import contextlib
import json
import os
import signal
import socket

import psutil
import pytest

from tests.e2e.cluster import free_port
from tests.e2e.harness import JOBSERVER, wait_until
from tests.toolchain import need, versioned


def write_build(project, launcher, count):
    sources = [project.write(f"f{n}.c", f"int f{n}(void) {{ return {n}; }}") for n in range(count)]
    lines = (
        f"build {name}.o: run\n  line = {launcher} -c {name} -o {name}.o\n" for name in sources
    )
    project.ninja_file([], extra="".join(lines))
    return sources


def compiled(project):
    return [phase["source"] for phase in project.journal("phase") if phase["tool"] == "cc1"]


@pytest.fixture(params=["sccache-0.11", "sccache-system"])
def sccache(project, request):
    program = versioned(request.param)
    project.env |= {"SCCACHE_DIR": str(project.root / "cache")}
    project.env |= {"SCCACHE_SERVER_PORT": str(free_port())}
    yield program
    project.run(program, "--stop-server", status=None)


def test_ccache_hits_either_way_and_teaches_nothing(project):
    project.env |= {"CCACHE_DIR": str(project.root / "cache")}
    write_build(project, f"{need('ccache')} gcc", 3)
    project.wrap("--cpus", 1, "ninja")
    learned = project.wrap("history", "export", "--all")
    assert len(compiled(project)) == 3
    for build in (project.run, project.wrap):
        project.forget()
        build("ninja")
    assert compiled(project) == [] and project.wrap("history", "export", "--all") == learned
    assert "direct_cache_hit\t6\n" in project.run("ccache", "--print-stats")


def test_the_sccache_daemons_compiles_count_and_its_hits_stay(project, sccache):
    write_build(project, f"{sccache} gcc", 3)
    assert "warning" not in project.wrap("--cpus", 1, "ninja")
    assert len(compiled(project)) == 3
    project.forget()
    project.run("ninja")
    stats = json.loads(project.run(sccache, "--show-stats", "--stats-format=json"))["stats"]
    assert stats["cache_hits"]["counts"] == {"C/C++": 3}


@pytest.mark.parametrize("started", [[], JOBSERVER], ids=["by hand", "by an earlier build"])
def test_an_sccache_daemon_that_was_already_running_is_governed(project, sccache, started):
    write_build(project, f"{sccache} gcc", 2)
    project.run(*started, sccache, "--start-server")
    assert "warning" not in project.wrap("--cpus", 1, "ninja")
    assert len(compiled(project)) == 2


def signal_tree(worker, number):
    """distccd leaves the process group that it was started in."""
    for process in psutil.Process(worker.pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def start_worker(project, name, *wrapper):
    """A distccd on loopback, whose `slowcc` logs its overlap under the worker's name."""
    port = free_port()
    script = project.write(f"{name}.job", "until " + str(project.root / "go"))
    compiler = f'#!/bin/sh\n{project.bin}/work {project.root}/{script}\nexec gcc "$@"\n'
    (project.root / project.write(f"{name}/slowcc", compiler)).chmod(0o755)
    path = {"DISTCCD_PATH": f"{project.root / name}:{os.defpath}"}
    listen = ["--listen", "127.0.0.1", "--allow", "127.0.0.1", "--port", port, "--jobs", 3]
    daemon = [need("distccd"), "--daemon", "--no-detach", "--enable-tcp-insecure", "--log-stderr"]
    # distccd drops root, and its user could reach neither these files nor our socket.
    same_user = [need("fakeroot")] if os.geteuid() == 0 else []
    worker = project.start(*wrapper, *same_user, *daemon, *listen, env=path)

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(listens, "distccd listens")
    return worker, f"127.0.0.1:{port}/3"


@pytest.mark.parametrize(("tool", "lost"), [("ninja", 1), ("ninja", 2), ("make", 1)])
def test_distcc_goes_wide_and_survives_lost_workers(project, tool, lost):
    workers, hosts = zip(start_worker(project, "a"), start_worker(project, "b"), strict=True)
    (project.root / project.write("local/slowcc", '#!/bin/sh\nexec gcc "$@"\n')).chmod(0o755)
    sources = write_build(project, f"{need('distcc')} slowcc", 9)
    objects = " ".join(f"{name}.o" for name in sources)
    project.write("Makefile", f"all: {objects}\n%.c.o: %.c\n\tdistcc slowcc -c $< -o $@\n")
    client = {"DISTCC_HOSTS": " ".join(hosts), "DISTCC_DIR": str(project.root)}
    client["PATH"] = f"{project.root}/local:{os.environ['PATH']}"
    build = project.start(*JOBSERVER, "--cpus", 1, tool, "-j2", env=client)
    wait_until(lambda: len(project.running()) == 6, "both workers are full")
    for worker in workers[:lost]:
        signal_tree(worker, signal.SIGKILL)
    project.write("go", "")
    assert "6 distcc slots" in project.finish(build).splitlines()[0]
    remote_jobs = {event["job"] for event in project.journal("remote")}
    assert len(remote_jobs) >= 6
    assert remote_jobs <= {phase["job"] for phase in project.journal("phase")}
    assert all((project.root / f"{name}.o").stat().st_size for name in sources)
    assert len(compiled(project)) == (9 if lost == 2 else 0), "a local fallback passes the gate"


def test_a_worker_is_protected_too(project):
    project.write("go", "")
    worker, host = start_worker(project, "a", *JOBSERVER, "--cpus", 1)
    (project.root / project.write("local/slowcc", '#!/bin/sh\nexec gcc "$@"\n')).chmod(0o755)
    write_build(project, f"{need('distcc')} slowcc", 3)
    client = {"DISTCC_HOSTS": host, "DISTCC_DIR": str(project.root)}
    client |= {"DISTCC_FALLBACK": "0", "PATH": f"{project.root}/local:{os.environ['PATH']}"}
    project.run("ninja", "-j3", env=client)
    signal_tree(worker, signal.SIGTERM)
    project.finish(worker, status=None)
    assert len(compiled(project)) == 3
