"""The gate under AddressSanitizer and UBSan, and on aarch64, against the real wrapper."""

import os
import platform
import shutil
import signal
import sys
from typing import NamedTuple

import pytest

from tests.cgroups import MemoryCgroup
from tests.e2e.harness import JOBSERVER, through_python, wait_until
from tests.installing import ROOT, run
from tests.toolchain import need
from tools.standin import build_toolchain

SANITIZED_CC = "gcc -fsanitize=address,undefined -fno-sanitize-recover=all"


class GateBuild(NamedTuple):
    outer: list  # goes before the whole build
    folder: str  # of stand-ins that load this gate
    launcher: str = ""  # goes before each of them

    def wrapping(self, *command, cpus=2):
        return ["--cpus", cpus, *self.outer, *command]

    @property
    def compiler(self):
        return f"{self.launcher} {self.folder}/cc1plus"


def compile_gate(folder, compiler):
    flags = os.environ | {"CC": compiler, "LDSHARED": f"{compiler} -shared", "CFLAGS": "-Wall"}
    run(sys.executable, "setup.py", "build_ext", "-b", folder, "-t", folder, cwd=ROOT, env=flags)
    [gate] = folder.rglob("*-gate.so")
    return gate


@pytest.fixture(scope="module")
def sanitized_gate(tmp_path_factory):
    gate = compile_gate(tmp_path_factory.mktemp("sanitized"), SANITIZED_CC)
    assert b"__asan_report" in gate.read_bytes() and b"__ubsan_handle" in gate.read_bytes()
    return gate


@pytest.fixture
def sanitized(sanitized_gate, standins, tmp_path):
    runtime = run("gcc", "-print-file-name=libasan.so").stdout.strip()
    # The programs that it loads into leak. A stub's stderr may be held, so reports go to files.
    options = f"detect_leaks=0:handle_segv=0:log_path={tmp_path}/report"
    variables = [f"{name}_OPTIONS={options}" for name in ("ASAN", "UBSAN")]
    variables.append(f"JOBSERVER_GATE={sanitized_gate}")
    yield GateBuild(["env", f"LD_PRELOAD={runtime}:{sanitized_gate}", *variables], standins)
    assert [path.read_text() for path in tmp_path.glob("report.*")] == []


@pytest.fixture(scope="module")
def aarch64(tmp_path_factory):
    folder, compiler = tmp_path_factory.mktemp("aarch64"), need("aarch64-linux-gnu-gcc")
    gate = compile_gate(folder, compiler)
    build_toolchain(folder, compiler=compiler)
    libc = "/" if platform.machine() == "aarch64" else "/usr/aarch64-linux-gnu"
    # The emulator itself must not load the host's gate, which would act in the guest's place.
    emulator = f"env -u LD_PRELOAD {need('qemu-aarch64')} -L {libc} -E LD_PRELOAD={gate}"
    return GateBuild([], folder, emulator)


@pytest.fixture
def aarch64_with_64k_pages(aarch64):
    return aarch64._replace(launcher=f"{aarch64.launcher} -p 65536")


@pytest.fixture(params=["sanitized", "aarch64", "aarch64_with_64k_pages"])
def gate(request):
    return request.getfixturevalue(request.param)


def all_at_once(gate, sources):
    lines = [f"{gate.compiler} {name} -o {name}.o &" for name in sources]
    return ["sh", "-c", " ".join([*lines, "wait"])]


def test_compilers_wait_for_a_slot(project, gate):
    sources = project.sources(4, "meet 2 to 0 0.2")
    project.wrap(*gate.wrapping(*all_at_once(gate, sources)))
    assert project.most_at_once() == 2
    project.assert_built(sources)


def test_a_killed_compiler_starts_again_unseen(project, gate):
    sources = project.sources(1, "say warning starve-once")
    assert project.wrap("-q", *gate.wrapping(*all_at_once(gate, sources))).count("warning\n") == 1
    assert project.starts() == sources * 2
    project.assert_built(sources)


def test_an_error_keeps_its_message_and_status(project, gate):
    message = "x" * 5000  # longer than the tail that the stub reports
    [source] = project.sources(1, f"say {message} exit 3")
    output = project.wrap(*gate.wrapping(*gate.compiler.split(), source), status=3)
    assert output.count(message) == len(project.starts()) == 1


def test_arguments_that_overflow_a_packet(project, gate):
    [source] = project.sources(1, "to 0 0")
    command = [*gate.compiler.split(), source, *["-D" + "x" * 1000] * 250]
    project.wrap(*gate.wrapping(*command))
    assert [phase["restartable"] for phase in project.journal("phase")] == [False]
    assert project.starts() == [source]


def test_a_signal_passes_through_the_stub(project, gate):
    [source] = project.sources(1, "until never")
    build = project.start(*JOBSERVER, *gate.wrapping(*gate.compiler.split(), source))
    wait_until(project.starts, "the compiler runs")
    build.terminate()
    project.finish(build, -signal.SIGTERM)
    assert project.survivors() == []


def test_make_gets_the_pool_back(project, gate):
    [source] = project.sources(1, "until go")
    make = shutil.copy(f"{gate.folder}/work", project.root / "make")
    command = through_python(*gate.launcher.split(), make, "-j2", source)
    build = project.start(*JOBSERVER, *gate.wrapping(*command))
    [pid] = wait_until(project.running, "it runs")
    assert os.path.exists(f"/proc/{pid}/fd/100") and os.path.exists(f"/proc/{pid}/fd/101")
    project.write("go", "")
    project.finish(build)


def test_compilers_that_do_not_fit_together(project, gate):
    sources = project.sources(2, "meet 2 to 170 0.8 to 170 0.2")
    with MemoryCgroup(330) as cgroup:
        project.wrap(*gate.wrapping(*all_at_once(gate, sources)), cgroup=cgroup)
        assert cgroup.oom_kills() == 0
    project.assert_built(sources)


def test_real_make_ninja_and_gcc_under_the_sanitizers(project, sanitized):
    project.makefile(project.sources(4, "meet 2 to 0 0.1", "sub{}.cpp"))
    project.write("main.c", "int main(void) { return 7; }\n")
    edges = f"build sub: run\n  line = {need('make')} -j8 -l8\n"
    edges += "build main: run\n  line = gcc -pipe main.c -o main\n"
    project.ninja_file(project.sources(3, "meet 2 to 0 0.1"), "work", edges)
    project.wrap(*sanitized.wrapping(*through_python(need("ninja"), "-j8")))
    assert (project.most_at_once(), len(project.starts())) == (2, 7)
    project.run("./main", status=7)


def test_a_failing_ninja_under_the_sanitizers(project, sanitized):
    sources = [project.write("bad.cpp", "exit 1"), *project.sources(5, "to 0 0")]
    project.ninja_file(sources)
    project.wrap(*sanitized.wrapping(need("ninja"), cpus=1), status=1)
    assert "bad.cpp" in project.starts()
