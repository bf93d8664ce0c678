"""Real containers, beneath a cgroup of ours whose counters outlive them."""

import functools
import os
import tarfile
import tempfile
from pathlib import Path

from tests.e2e.harness import wait_until
from tests.guest.users import BUILDER, as_builder
from tests.installing import run

IMAGE = "localhost/base"
# The image is only a skeleton. Importing the compilers would take minutes under emulation.
GUESTS_PROGRAMS = "--volume=/usr:/usr:ro"


def podman_command(rootless):
    return [*(as_builder() if rootless else []), "podman"]


@functools.cache
def import_image(rootless):
    with tempfile.NamedTemporaryFile(suffix=".tar") as file:
        with tarfile.open(file.name, "w") as image:
            for name in ("bin", "lib", "lib64", "sbin", "tmp", "etc/passwd", "etc/group"):
                if Path("/", name).exists():
                    image.add(f"/{name}", recursive=False)
        os.chmod(file.name, 0o644)
        path = f"--change=ENV PATH={os.environ['PATH']}"
        run(*podman_command(rootless), "import", path, file.name, IMAGE, cwd="/")


class Podman:
    """Use as a context manager. It runs one container, which sees the project at its own path."""

    def __init__(self, project, pod, rootless=False):
        import_image(rootless)
        self._project, self._pod, self._rootless = project, pod.path, rootless
        self._name = self._pod.name
        self.command = podman_command(rootless)
        (self._pod / "cgroup.subtree_control").write_text("+cpu +memory +pids")
        (self._pod / "podman").mkdir()
        if rootless:  # as systemd delegates a cgroup to each user
            run("chown", "-R", BUILDER, self._pod)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        (self._pod / "cgroup.kill").write_text("1")
        wait_until(lambda: "populated 0" in (self._pod / "cgroup.events").read_text(), "it ends")
        for folder, _, _ in os.walk(self._pod, topdown=False):
            if folder != str(self._pod):
                os.rmdir(folder)

    def enter(self):
        (self._pod / "podman/cgroup.procs").write_text("0")

    @property
    def cgroup_option(self):
        return f"--cgroup-parent=/{self._pod.relative_to('/sys/fs/cgroup')}/container"

    def start(self, options, *command, image=IMAGE, **popen_options):
        root, standins = self._project.root, self._project.bin
        return self._project.start(
            *(*self.command, "run", f"--name={self._name}", "--rm", self.cgroup_option),
            *(GUESTS_PROGRAMS, f"--volume={root}:{root}", f"--volume={standins}:{standins}:ro"),
            *(f"--workdir={root}", f"--env=STANDIN_LOG={self._project.log}"),
            f"--env=XDG_STATE_HOME={os.environ['XDG_STATE_HOME']}",
            *(*options.split(), image, *command),
            cgroup=self,
            **popen_options,
        )

    def run(self, options, *command, status=0):
        output = self._project.finish(self.start(options, *command), status)
        assert "Traceback" not in output and "internal error" not in output, output
        return output

    def control(self, *arguments):
        """Such as `stop`, for the running container."""
        self._project.run(*self.command, *arguments, self._name, cgroup=self)

    def events(self):
        lines = (self._pod / "memory.events").read_text().splitlines()
        return {name: int(count) for name, count in map(str.split, lines)}
