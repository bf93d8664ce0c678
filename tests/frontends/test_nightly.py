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


def test_a_wheel_that_auditwheel_refuses_is_kept_and_torch_is_no_reason(nightly, tmp_path):
    (libraries := tmp_path / "site/torch/lib").mkdir(parents=True)
    (libraries.parent / "__init__.py").touch()
    (tmp_path / "empty.c").touch()
    run("gcc", "-shared", tmp_path / "empty.c", "-o", libraries / "libc10.so")
    link = f"gcc -shared empty.c -Wl,--no-as-needed -L{libraries} -lc10 -o kernels/libfill.so"
    assert "kept in nightly/unrepaired" in nightly(link, status=1)
    [kept] = (tmp_path / "nightly/unrepaired").iterdir()
    assert "kernels/libfill.so" in ZipFile(kept).namelist()

    nightly(link, PYTHONPATH=str(tmp_path / "site"))
    [wheel] = (tmp_path / "nightly/wheels").iterdir()
    assert "manylinux" in wheel.name and not kept.exists()
    assert not [name for name in ZipFile(wheel).namelist() if "libc10" in name]


def test_the_build_sees_no_output_folder_even_after_a_killed_run(nightly, tmp_path):
    for folder in ("nightly/wheels", ".nightly.building/history"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "earlier").touch()
    nightly("test -e nightly || touch unseen; false", status=1)
    assert (tmp_path / "unseen").exists() and not (tmp_path / ".nightly.building").exists()
    assert len(list(tmp_path.glob("nightly/*/earlier"))) == 2 and ".md" in reports(tmp_path)


def test_a_signal_to_the_script_ends_the_build_and_leaves_its_report(nightly, tmp_path):
    script = f"{ROOT}/tools/nightly/build-wheel"
    (tmp_path / "setup.py").write_text(
        "import os, time\n"
        "builder = os.getppid()\n"
        "os.kill(int(os.environ['SCRIPT']), 15)\n"
        "while os.getppid() == builder: time.sleep(0.05)\n"
    )
    variables = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    run("sh", "-c", 'SCRIPT=$$ exec "$0"', script, status=-15, cwd=tmp_path, env=variables)
    assert ".md" in reports(tmp_path) and not (tmp_path / ".nightly.building").exists()


def test_a_shard_makes_no_wheel_and_the_last_run_has_its_objects(nightly, tmp_path):
    need("ccache")
    (tmp_path / "fill.c").write_text("int fill;\n")
    (tmp_path / "build.ninja").write_text(
        "rule cc\n  command = gcc -fPIC -MD -c $in -o $out\nbuild fill.o: cc fill.c\n"
    )
    build = f"{need('ninja')} && gcc -shared fill.o -o kernels/libfill.so"
    assert "0 hits, 1 miss" in nightly(build, JOBSERVER_SHARD="1/1", JOBSERVER_CACHE=".cache")
    assert os.listdir(tmp_path / "nightly") == ["report"]
    (tmp_path / "fill.o").unlink()
    assert "1 hit, 0 misses" in nightly(build, JOBSERVER_CACHE=".cache")
    assert list((tmp_path / "nightly/wheels").iterdir())
    assert (tmp_path / ".cache/history.sqlite").exists()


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
