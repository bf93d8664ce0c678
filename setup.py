"""Builds the gate. It is a plain shared library, so one wheel serves every Python version."""

import os
import sys

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

GATE = Extension(
    "jobserver.gate.libjobserver-gate",
    ["jobserver/gate/gate.c"],
    # Hardening pulls in symbols that musl or an old glibc lacks, and the gate loads into both.
    extra_compile_args=[
        *("-O2", "-std=gnu11", "-g0", "-fvisibility=hidden", "-fno-stack-protector"),
        *("-U_FORTIFY_SOURCE", "-U_FILE_OFFSET_BITS", "-U_TIME_BITS"),
    ],
    # With no C compiler the package still installs, and runs without the gate.
    optional=True,
)


class BuildGate(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".so"

    def get_libraries(self, ext: Extension) -> list[str]:
        return []

    def build_extensions(self) -> None:
        # Python's own link line may carry a library path, which every process would then search.
        linker = self.compiler.linker_so
        linker[:] = [word for word in linker if "-rpath" not in word]
        super().build_extensions()


class AnyPythonWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    ext_modules=[GATE] if sys.platform == "linux" else [],
    cmdclass={"build_ext": BuildGate, "bdist_wheel": AnyPythonWheel},
)
