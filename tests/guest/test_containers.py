"""Builds in podman's containers. The wrapper is each one's first process."""

import json
import signal
from pathlib import Path

import pytest

from tests.cgroups import Cgroup
from tests.e2e.harness import wait_until
from tests.guest.podman import Podman
from tests.installing import run

NO_SWAP = "--memory=256m --memory-swap=256m"
WITH_SWAP = "--memory=256m --memory-swap=768m"
HEAVY = "meet 2 to 100 1 to 100 1"  # three do not fit together
MAKE = ["make", "-j3"]
WRAPPED_MAKE = ["jobserver", "--cpus", 3, *MAKE]
either_user = pytest.mark.parametrize("podman", ["root", "rootless"], indirect=True)


@pytest.fixture
def podman(project, request):
    rootless = getattr(request, "param", "root") == "rootless"
    with Cgroup("memory") as pod, Podman(project, pod, rootless) as made:
        yield made


@pytest.fixture
def pages_swapped(tmp_path):
    """Gives the machine swap, and tells how much has been written to it since."""

    def written():
        return int(dict(map(str.split, Path("/proc/vmstat").read_text().splitlines()))["pswpout"])

    file = tmp_path / "swap"
    run("fallocate", "--length", "1G", file)
    run("mkswap", file)
    run("swapon", file)
    before = written()
    yield lambda: written() - before
    run("swapoff", file)
    file.unlink()


def make_project(project, count, script):
    sources = project.sources(count, script)
    project.makefile(sources)
    return sources


@either_user
def test_the_limits_are_found(podman):
    facts = json.loads(podman.run(f"--cpus=1 {NO_SWAP}", "jobserver", "info", "--json"))
    assert (facts["cpus"], facts["cpus_source"], facts["notes"]) == (1, "cgroup quota", [])
    [limit] = (limit for limit in facts["memory_limits"] if limit["binds"])
    assert (limit["path"], limit["limit_bytes"]) == ("/sys/fs/cgroup/memory.max", 256 << 20)
    assert 200 << 20 < facts["memory_bytes"] < 256 << 20


def test_the_cpu_quota_is_the_cap(project, podman):
    sources = make_project(project, 3, "to 0 0.2")
    podman.run("--cpus=1", "jobserver", *MAKE)
    project.assert_built(sources)
    assert project.most_at_once() == 1


@either_user
def test_where_one_kill_ends_the_whole_container(project, podman):
    as_on_kubernetes = f"{NO_SWAP} --cgroup-conf=memory.oom.group=1"
    sources = make_project(project, 3, HEAVY)
    podman.run(as_on_kubernetes, *WRAPPED_MAKE)
    project.assert_built(sources)
    assert podman.events()["oom_kill"] == 0

    project.forget()
    podman.run(as_on_kubernetes, *MAKE, status=128 + signal.SIGKILL)
    assert podman.events()["oom_group_kill"] > 0


def test_as_the_first_process_it_reaps_orphans_and_keeps_the_status(podman):
    orphan = "orphan=$(sleep 0 & echo $!); while kill -0 $orphan 2>&-; do sleep 0.01; done"
    script = f"{orphan}; cat /proc/1/cmdline; exit 7"
    assert "bin/jobserver\0" in podman.run("", "jobserver", "sh", "-c", script, status=7)


def test_stopping_the_container_ends_the_build_in_order(project, podman):
    make_project(project, 3, "until never")
    build = podman.start("", "jobserver", *MAKE)
    wait_until(project.starts, "the build runs")
    podman.control("stop")
    # The kernel gives a first process no default actions, so it cannot die of the signal itself.
    project.finish(build, status=128 + signal.SIGTERM)
    assert project.journal("finish")


@pytest.mark.parametrize("tmp", ["writable", "read-only"])
def test_a_read_only_root_and_a_user_with_no_home(project, podman, tmp):
    options = f"{NO_SWAP} --read-only --read-only-tmpfs={tmp == 'writable'}"
    options += " --user=4321 --passwd=false --env=HOME=/ --env=XDG_STATE_HOME="
    sources = make_project(project, 3, HEAVY)
    project.write(sources[0], f"starve-once {HEAVY}")  # only the gate can restart it
    project.root.chmod(0o777)
    output = podman.run(options, *WRAPPED_MAKE)
    project.assert_built(sources)
    assert podman.events()["oom_kill"] == 0
    assert output.count("jobserver: warning") <= (tmp == "read-only"), output


def test_limits_that_change_in_mid_build(project, podman):
    def has_seen(name, value):
        return any(reading[name] == value for reading in project.journal("memory"))

    sources = make_project(project, 3, "until go to 170 0.8 to 170 0.2")
    build = podman.start("--cpus=1 --memory=1g --memory-swap=1g", "jobserver", *MAKE)
    wait_until(lambda: project.starts() and has_seen("cpus", 1), "one job runs")
    assert len(project.starts()) == 1
    podman.control("update", "--cpus=2", *NO_SWAP.split())
    wait_until(lambda: has_seen("limit", 256 << 20) and has_seen("cpus", 2), "both are seen")
    wait_until(lambda: len(project.starts()) == 2, "a second job runs")
    project.write("go", "")
    project.finish(build)
    project.assert_built(sources)
    assert podman.events()["oom_kill"] == 0


def test_a_compile_that_fits_only_with_swap_is_left_to_try(project, podman, pages_swapped):
    sources = make_project(project, 1, "to 400 2")
    podman.run(WITH_SWAP, *WRAPPED_MAKE)
    project.assert_built(sources)
    assert project.starts() == sources
    assert pages_swapped() > 0 and podman.events()["oom_kill"] == 0


def test_swap_that_is_closed_to_the_container_does_not_count(project, podman, pages_swapped):
    sources = make_project(project, 1, "to 400 2")
    message = podman.run(NO_SWAP, "jobserver", "-q", *MAKE, status=2).splitlines()[-1]
    assert sources[0] in message and "256 MiB" in message
    assert pages_swapped() == 0 and podman.events()["oom_kill"] == 0


def test_compiles_that_fit_in_turn_are_kept_out_of_swap(project, podman, pages_swapped):
    sources = make_project(project, 3, HEAVY)
    podman.run(WITH_SWAP, *WRAPPED_MAKE)
    project.assert_built(sources)
    assert pages_swapped() == 0

    project.forget()
    podman.run(WITH_SWAP, *MAKE)
    assert pages_swapped() > 0
