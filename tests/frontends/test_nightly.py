"""tools/nightly/build-wheel, for real: nvcc, the wrapper and auditwheel."""

import os
import sys
from zipfile import ZipFile

import pytest

from jobserver.costs.history import History
from tests.frontends.github import Runner
from tests.installing import ROOT, run
from tests.packaging.elf import Library
from tests.toolchain import need

pytestmark = pytest.mark.long

SETUP = """
import subprocess
from setuptools import Distribution, setup

class Binary(Distribution):
    def has_ext_modules(self):
        return True

subprocess.run({build!r}, shell=True, check=True)
setup(name="kernels", packages=["kernels"], package_data={{"": ["*.so"]}}, distclass=Binary)
"""
NVCC = "nvcc -arch=sm_90 -shared -Xcompiler -fPIC fill.cu -o kernels/libfill.so"


@pytest.fixture
def nightly(tmp_path):
    for program in ("nvcc", "auditwheel", "patchelf"):
        need(program)
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels/__init__.py").touch()
    (tmp_path / "fill.cu").write_text("__global__ void fill(int *out) { *out = 1; }\n")

    def build_wheel(build, status=0, **variables):
        (tmp_path / "setup.py").write_text(SETUP.format(build=build))
        variables["PATH"] = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
        script = ROOT / "tools/nightly/build-wheel"
        return run(script, status=status, cwd=tmp_path, env=os.environ | variables).stderr

    return build_wheel


def reports(folder):
    return {path.suffix for path in (folder / "nightly/report").iterdir()}


def test_a_manylinux_wheel_that_does_not_need_us(nightly, tmp_path):
    nightly(NVCC, DEADLINE="300m", TIME_LIMIT="330m")
    [wheel] = (tmp_path / "nightly/wheels").iterdir()
    assert "manylinux" in wheel.name
    with ZipFile(wheel) as archive:
        [name] = (name for name in archive.namelist() if ".so" in name)
        needed = Library(archive.read(name)).dynamic("needed")
    assert needed and not [name for name in needed if "gate" in name]
    assert {".html", ".md"} <= reports(tmp_path)
    history = History.open(f"{tmp_path}/nightly/history/", read_only=True)
    assert history.recall(f"{tmp_path}/fill.cu")
    history.close()


def test_a_failed_build_leaves_its_report(nightly, tmp_path):
    assert "the build failed" in nightly("false", status=1)
    assert {".html", ".md"} <= reports(tmp_path)


def test_a_build_that_runs_out_of_time_leaves_its_report(nightly, tmp_path):
    (tmp_path / "build.ninja").write_text("rule wait\n  command = sleep 100\nbuild never: wait\n")
    assert "stopped at TIME_LIMIT=8s" in nightly(need("ninja"), status=124, TIME_LIMIT="8s")
    assert {".html", ".md"} <= reports(tmp_path)


def test_under_the_action_the_script_joins_its_wrapper_in_silence(nightly, tmp_path):
    (tmp_path / "setup.py").write_text(SETUP.format(build=NVCC))
    runner = Runner(tmp_path)
    path = {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    command = f"'{ROOT}/tools/nightly/build-wheel'"
    assert runner.job(path, run=command, time_limit="330m", report="nightly/report") == 0, (
        runner.log
    )
    assert "jobserver: warning" not in runner.log and "fill.cu" in runner.summary
    assert list((tmp_path / "nightly/wheels").iterdir()) and ".html" in reports(tmp_path)
