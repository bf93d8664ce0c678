"""Builds the gate. It is a plain shared library, so one wheel serves every Python version."""

import os
import sys
from glob import glob

from setuptools import Extension, find_namespace_packages, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

# Hardening pulls in symbols that musl or an old glibc lacks, and the gate loads into both.
FLAGS = [
    *("-O2", "-std=gnu11", "-g0", "-fvisibility=hidden", "-fno-stack-protector", "-fno-lto"),
    *("-U_FORTIFY_SOURCE", "-U_FILE_OFFSET_BITS", "-U_TIME_BITS"),
]
AUDIT_SOURCE = "jobserver/gate/audit.c"
HEADERS = sorted(glob("jobserver/gate/*.h"))
GATE = Extension(
    "jobserver.gate.libjobserver-gate",
    sorted(set(glob("jobserver/gate/*.c")) - {AUDIT_SOURCE}),
    depends=HEADERS,
    extra_compile_args=FLAGS,
    # Looking up a symbol at its first call can take more stack than a small thread has.
    extra_link_args=["-Wl,-z,now", "-Wl,--version-script=jobserver/gate/versions.map"],
    # With no C compiler the package still installs, and runs without the gate.
    optional=True,
)
AUDIT = Extension(
    "jobserver.gate.libjobserver-audit",
    [AUDIT_SOURCE],
    depends=HEADERS,
    extra_compile_args=[*FLAGS, "-ffreestanding", "-fno-sanitize=all"],
    extra_link_args=["-nostdlib", "-fno-sanitize=all", "-Wl,--no-undefined"],
    optional=True,
)


class BuildGate(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".so"

    def get_libraries(self, ext: object) -> list[str]:
        return []

    def build_extensions(self) -> None:
        # Python's own link line may carry a library path, which every process would then search.
        linker = self.compiler.linker_so
        linker[:] = [word for word in linker if "-rpath" not in word]
        super().build_extensions()


class AnyPythonWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        # Only the gate ties a wheel to a platform, so the tag shows whether it was compiled.
        outputs = self.get_finalized_command("build_ext").get_outputs()
        has_gate = any(map(os.path.exists, outputs))
        return "py3", "none", super().get_tag()[2] if has_gate else "any"


setup(
    packages=[*find_namespace_packages(include=["jobserver", "jobserver.*"]), "jobserver.cmake"],
    package_dir={"jobserver": "jobserver", "jobserver.cmake": "cmake"},
    ext_modules=[GATE, AUDIT] if sys.platform == "linux" else [],
    cmdclass={"build_ext": BuildGate, "bdist_wheel": AnyPythonWheel},
)
