import subprocess

from setuptools import Distribution, setup
from setuptools.command.build_py import build_py


class Binary(Distribution):
    def has_ext_modules(self):
        return True


class BuildKernels(build_py):
    def run(self):
        subprocess.run(["cmake", "-G", "Ninja", "-B", "cmake-build"], check=True)
        subprocess.run(["cmake", "--build", "cmake-build", "-j", "3"], check=True)
        super().run()


setup(
    name="kernels",
    packages=["kernels"],
    package_data={"": ["*.so"]},
    distclass=Binary,
    cmdclass={"build_py": BuildKernels},
)
