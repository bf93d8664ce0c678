"""--cache: nothing is compiled twice, and a hit is never stale."""

import os
import re
import shutil
import sys
import tarfile
import time

import pytest

from tests.e2e.harness import JOBSERVER, wait_until
from tests.toolchain import TOOLS, need, versioned

CCACHES = ["ccache-system", "ccache-new"]
TWO_ARCHITECTURES = "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90"
KERNEL = """#if __CUDA_ARCH__ == 900
#include "new.h"
#else
#define VALUE 0
#endif
__global__ void fill(int *data) { *data = VALUE; }"""


def counts(output):
    return tuple(map(int, re.search(r"cache: (\d+) hits?, (\d+) miss", output).groups()))


def write_aged(project, name, text):
    """ccache stores nothing that has read a file of the last second."""
    header = project.root / project.write(name, text)
    wait_until(lambda: time.time() > header.stat().st_ctime + 2, "aged")


def cached(project, *command, ccache="ccache-system", **options):
    path = f"{os.path.dirname(versioned(ccache))}:{os.environ['PATH']}"
    env = {"PATH": path} | options.pop("env", {})
    return project.wrap("--cache", "cache", *command, env=env, **options)


@pytest.mark.parametrize("ccache", CCACHES)
@pytest.mark.parametrize("tool", ["ninja", "make"])
@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_the_second_build_is_all_hits_and_the_same(project, compiler, tool, ccache):
    sources = [project.write(f"f{n}.cpp", f"const char *f{n} = __FILE__;") for n in range(3)]
    project.bin = os.path.dirname(need(compiler))
    project.ninja_file(sources, compiler)
    project.makefile(sources, compiler)
    project.run(tool := need(tool))
    plain = [(project.root / f"{source}.o").read_bytes() for source in sources]
    assert counts(cached(project, tool, "-j2", ccache=ccache)) == (0, 0)  # nothing is out of date
    for expected in ((0, 3), (3, 0)):
        project.forget()
        assert counts(cached(project, tool, "-j2", ccache=ccache)) == expected
        assert [(project.root / f"{source}.o").read_bytes() for source in sources] == plain


@pytest.mark.parametrize("ccache", CCACHES)
@pytest.mark.parametrize(
    "dependencies", ["", "--generate-dependencies-with-compile --dependency-output a.d"]
)
def test_a_header_that_only_one_architecture_includes(project, dependencies, ccache):
    project.write("a.cu", KERNEL)
    line = f"{need('nvcc')} {TWO_ARCHITECTURES} {dependencies} -c a.cu -o a.o"

    def build(value, **options):
        if value:
            write_aged(project, "new.h", f"#define VALUE {value}\n")
        return counts(cached(project, *line.split(), ccache=ccache, **options))

    assert [build(1), build(0), build(2)] == [(0, 1), (1, 0), (0, 1)]
    assert build(0, env={"NVCC_APPEND_FLAGS": "-lineinfo"}) == (0, 1)


def test_a_header_that_newly_hides_another(project):
    project.write("a.c", "#include <value.h>\nint a = VALUE;")
    project.write("second/value.h", "#define VALUE 1")
    command = ["gcc", "-Ifirst", "-isystem", "second", "-MMD", "-c", "a.c"]
    cached(project, *command)
    project.write("first/value.h", "#define VALUE 2")
    assert counts(cached(project, *command)) == (0, 1)


@pytest.mark.parametrize("ccache", CCACHES)
@pytest.mark.parametrize(
    "outputs", ["", "-MD -o out.o", "-MD -MP -MT target -MF lists/a.o.d -o out.o"]
)
def test_a_header_that_newly_hides_another_from_one_architecture(project, outputs, ccache):
    project.write("a.cu", KERNEL)
    for folder in ("first", "lists"):
        (project.root / folder).mkdir()
    line = f"{need('nvcc')} {TWO_ARCHITECTURES} -Ifirst -Isecond -c a.cu {outputs}"

    def build():
        return counts(cached(project, "sh", "-c", line, ccache=ccache))

    write_aged(project, "second/new.h", "#define VALUE 1")
    assert [build(), build()] == [(0, 1), (1, 0)]
    write_aged(project, "first/new.h", "#define VALUE 2")
    assert [build(), build()] == [(0, 1), (1, 0)]
    assert (project.root / ("out.o" if outputs else "a.o")).exists()


def test_what_cannot_be_cached_safely_is_compiled(project):
    project.write("a.cu", "__global__ void f() {}")
    output = cached(project, need("nvcc"), "-MMD", "-c", "a.cu")
    assert "1 not cacheable" in output and (project.root / "a.o").exists()


def test_a_build_keeps_its_own_ccache(project):
    line = "; ".join(f"ccache gcc -c {name}" for name in project.sources(2, "int a;", "f{}.c"))
    output = cached(project, "sh", "-c", line, env={"CCACHE_DIR": str(project.root / "own")})
    assert output.count("keeps its own cache") == 1 and counts(output) == (0, 0)


@pytest.mark.parametrize("script", [None, "echo ccache version 3.7.7"], ids=["missing", "old"])
def test_a_ccache_that_will_not_do(project, script):
    (project.root / "bin").mkdir()
    if script:
        project.script("bin/ccache", script)
    env = {"PATH": str(project.root / "bin")}
    output = project.wrap("--cache", "cache", "/bin/true", status=2, env=env)
    assert "ccache 4.7 or newer" in output and len(output.splitlines()) == 1


SETUP = """import os, setuptools
sources = [os.path.abspath(f"f{n}.c") for n in range(4)]
flags = [f"-I{os.path.abspath('include')}"]
module = setuptools.Extension("parts", sources, extra_compile_args=flags)
setuptools.setup(name="parts", version="1", ext_modules=[module])
"""


def test_pip_goes_on_in_its_next_folder(project):
    project.write("parts-1/setup.py", SETUP)
    project.write("parts-1/include/part.h", "#define PART 1\n")
    for n in range(4):
        stop = '#include "stop.h"\n' * (n == 3)
        project.write(f"parts-1/f{n}.c", f'#include "part.h"\n{stop}char *f{n} = __FILE__;\n')
    with tarfile.open(project.root / "parts-1.tar.gz", "w:gz") as sdist:
        sdist.add(project.root / "parts-1", "parts-1")
    shutil.rmtree(project.root / "parts-1")
    python = TOOLS / "torch/bin/python"  # it has setuptools
    pip = [sys.executable, "-m", "pip", "--python", python, "wheel", "--no-build-isolation"]
    command = ["--cpus", 1, *pip, "--no-index", "--no-cache-dir", "parts-1.tar.gz"]
    headers = {"CPATH": str(project.root / "headers")}
    assert counts(cached(project, *command, status=1, env=headers)) == (0, 3)
    project.write("headers/stop.h", "")
    assert counts(cached(project, *command, env=headers)) == (3, 1)
    assert list(project.root.glob("parts-1-*.whl"))


def test_a_build_goes_on_after_its_time_limit(project):
    project.write("a.c", "int a;")
    command = [*JOBSERVER, "--cache", "cache", "--time-limit", "4s", "sh", "-c"]
    first = project.run(*command, "gcc -c a.c; sleep 60", status=124)
    assert counts(first) == (0, 1) and counts(project.run(*command, "gcc -c a.c")) == (1, 0)


def test_the_ccache_that_torch_finds_by_itself_gives_way(project):
    project.write("a.cpp", "int a;")
    rule = "rule compile\n  command = $cxx -c $in -o $out\nbuild a.o: compile a.cpp\n"
    project.write("build.ninja", f"ninja_required_version = 1.3\ncxx = ccache c++\n{rule}")
    assert counts(cached(project, "ninja")) == (0, 1)
