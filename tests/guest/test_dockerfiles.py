"""The Dockerfiles of docs/arm-wheels.md as they stand there, on a local base image."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.cgroups import Cgroup
from tests.guest import kernels
from tests.guest.podman import GUESTS_PROGRAMS, IMAGE, Podman
from tests.installing import ROOT

MANUAL = (ROOT / "docs/arm-wheels.md").read_text()
NIGHTLY, CIBUILDWHEEL = re.findall(r"```dockerfile\n(.*?)```", MANUAL, re.DOTALL)
# Has what the recipes use of a manylinux image. pip gets a folder in place of the network.
# It is the guest's own pip, since a new one takes minutes to install under emulation.
BASE = f"""FROM {IMAGE}
ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/usr/local/share/wheels
RUN python3 -m venv --without-pip /opt/python/cp312-cp312 && \\
    ln -s /usr/lib/python3/dist-packages/pip /opt/python/cp312-cp312/lib/python3.11/site-packages/
COPY *.whl /
"""


def build_image(project, podman, dockerfile, *options):
    project.write("Dockerfile", dockerfile)
    command = [*podman.command, "build", "--pull=never", "--network=host", GUESTS_PROGRAMS]
    return project.finish(project.start(*command, *options, cgroup=podman), seconds=1200)


def with_our_wheel(dockerfile):
    [wheel] = ROOT.glob("dist/*.whl")
    return dockerfile.replace("git+https://example.com/jobserver.git@COMMIT", f"/{wheel.name}")


@pytest.fixture
def podman(project):
    with Cgroup("memory") as pod, Podman(project, pod) as made:
        # With --layers, the second test finds this image built.
        tag = f"--tag={NIGHTLY.split()[1]}"
        build_image(project, made, BASE, "--layers", tag, "--file=Dockerfile", ROOT / "dist")
        yield made


def test_the_nightly_dockerfile(project, podman):
    kernels.copy_project(project.root)
    project.write("requirements-build.txt", "setuptools\n")
    limits = [f"--memory={kernels.LIMIT_MIB}m", podman.cgroup_option]
    output = build_image(project, podman, with_our_wheel(NIGHTLY), *limits, "--output=nightly", ".")
    kernels.assert_wheel_and_report(project.root / "nightly")
    assert podman.events()["oom_kill"] == 0 and "jobserver: warning" not in output
    [report] = project.root.glob("nightly/report/*.md")
    assert f"{kernels.LIMIT_MIB} MiB" in report.read_text()


def test_the_entry_point_for_cibuildwheel(project, podman):
    """cibuildwheel starts one shell in the container, and writes its commands to that."""
    build_image(project, podman, with_our_wheel(CIBUILDWHEEL), "--tag=builder", ".")
    sources = project.sources(3, "meet 2 to 100 1 to 100 1")
    project.makefile(sources)
    nightly = Path(project.root, "nightly")
    nightly.mkdir()
    options = f"--interactive --memory=256m --env=JOBSERVER_CPUS=3 --volume={nightly}:/nightly"
    shell = podman.start(options, "/bin/bash", image="builder", stdin=subprocess.PIPE)
    output = shell.communicate("make -j3\nexit\n", timeout=120)[0]
    assert shell.returncode == 0, output
    project.assert_built(sources)
    assert podman.events()["oom_kill"] == 0
    assert list(nightly.glob("report/*.html")) and list(nightly.glob("history/*"))
