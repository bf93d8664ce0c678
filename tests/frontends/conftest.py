import shutil
import sys
from pathlib import Path

import pytest

from tests.frontends.census import most_compilers_at_once
from tests.installing import make_venv, run, users_environment
from tests.toolchain import need

PROJECTS = Path(__file__).with_name("projects")
KERNEL = "__global__ void fill{0}(int *out) {{ out[threadIdx.x] = {0}; }}\n"
FUNCTION = "#include <iostream>\n#include <regex>\nint number{0}() {{ return {0}; }}\n"


class Project:
    """A small package with more sources than the cap, and an environment to build it in."""

    def __init__(self, folder):
        for program in ("nvcc", "ninja", "cmake"):
            need(program)
        self.source = folder / "source"
        self.venv = folder / "venv"
        self.python = self.venv / "bin/python"
        # torch would otherwise compile through any ccache or sccache that is installed.
        self.environment = users_environment(
            folder, TORCH_CUDA_ARCH_LIST="8.0", TORCH_NO_COMPILER_WRAPPER=1
        )
        self.environment["PATH"] = f"{self.venv}/bin:{self.environment['PATH']}"

    def create(self, *layers, cpus, packages=(), python=sys.executable):
        self.cpus = cpus
        for name in layers:
            shutil.copytree(PROJECTS / name, self.source, dirs_exist_ok=True)
        for number in range(cpus + 2):
            (self.source / f"kernel{number}.cu").write_text(KERNEL.format(number))
            (self.source / f"function{number}.cpp").write_text(FUNCTION.format(number))
        make_venv(self.venv, *packages, python=python)

    def wrapped(self, *command):
        """Returns the most compilers that worked at once."""
        wrapper = [sys.executable, "-m", "jobserver", "--cpus", self.cpus]
        return most_compilers_at_once([*wrapper, *command], cwd=self.source, env=self.environment)

    def unwrapped(self, *command):
        run(*command, cwd=self.source, env=self.environment)

    def objects(self):
        paths = [*self.source.rglob("kernel*.o"), *self.source.rglob("function*.o")]
        assert len(paths) == self.cpus + 2
        return {path: path.stat().st_mtime_ns for path in paths}

    def assert_switching_rebuilds_nothing(self, *command):
        """Call after a wrapped build. The cap changes too, and with it what we export."""
        built = self.objects()
        self.unwrapped(*command)
        assert self.objects() == built
        self.unwrapped(sys.executable, "-m", "jobserver", "--cpus", 7, *command)
        assert self.objects() == built


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
