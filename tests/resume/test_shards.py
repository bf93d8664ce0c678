"""--shard: each compile is done by one shard, and the last job only links."""

import shutil
import sys

import pytest

from tests.resume.test_cache import counts
from tests.toolchain import need
from tests.torch_python import torch_python

CMAKE = """cmake_minimum_required(VERSION 3.20)
project(parts C)
include(CheckIncludeFile)
check_include_file(stdio.h HAS_STDIO)
add_executable(generator generator.c)
add_custom_command(OUTPUT value.h COMMAND generator > value.h)
file(GLOB parts f*.c)
add_executable(program main.c value.h ${parts})
target_include_directories(program PRIVATE ${CMAKE_BINARY_DIR})
"""
MESON = "project('parts', 'c')\nexecutable('program', 'main.c', 'f0.c', 'f1.c', 'f2.c', 'f3.c')"
# As cpp_extension does: a ninja for each extension, and then a link outside it.
SETUP = """import setuptools, subprocess
from setuptools.command.build_ext import build_ext
class with_ninja(build_ext):
    def build_extension(self, extension):
        subprocess.run(["ninja", "-f", f"{extension.name}.ninja"], check=True)
        objects = [f"{source}.o" for source in extension.sources]
        subprocess.run(["gcc", "-shared", *objects, "-o", f"{extension.name}.so"], check=True)
modules = [setuptools.Extension(name, [f"{name}0.c", f"{name}1.c"]) for name in "abc"]
setuptools.setup(name="parts", ext_modules=modules, cmdclass={"build_ext": with_ninja})
"""


def in_shards(project, count, *command, outputs=("build",)):
    """The misses of each shard, and the hits and misses of the last job."""

    def clean():
        for path in (path for pattern in outputs for path in project.root.glob(pattern)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    misses = []
    for number in range(1, count + 1):
        shard = ["--cache", f"cache{number}", "--shard", f"{number}/{count}"]
        misses.append(counts(project.wrap(*shard, *command))[1])
        assert not [*project.root.glob("build/program"), *project.root.glob("*.so")]
        shutil.copytree(project.root / f"cache{number}", project.root / "all", dirs_exist_ok=True)
        clean()
    return misses, counts(project.wrap("--cache", "all", *command))


def write_parts(project, include=""):
    for n in range(5):
        project.write(f"f{n}.c", f"{include}int f{n};")
    project.write("main.c", f"{include}int main(void) {{ return 0; }}")


def test_cmake_with_a_generator(project):
    write_parts(project, '#include "value.h"\n')
    project.write("generator.c", "int main(void) { return 0; }")
    project.write("CMakeLists.txt", CMAKE)
    line = "cmake -G Ninja -B build && cmake --build build && touch wheel"
    assert in_shards(project, 3, "sh", "-c", line) == ([3, 3, 3], (7, 0))
    project.run("build/program")
    assert not list(project.root.glob("all/shard-*"))
    assert "f4.c" in project.wrap("history", "--history", "all/history.sqlite")


def test_meson(project):
    write_parts(project)
    project.write("meson.build", MESON)
    line = f"{sys.executable} -m mesonbuild.mesonmain setup build && ninja -C build"
    assert in_shards(project, 2, "sh", "-c", line) == ([3, 2], (5, 0))


def test_a_ninja_for_each_extension(project):
    project.bin = "/usr/bin"
    for name in "abc":
        sources = [project.write(f"{name}{n}.c", f"int {name}{n};") for n in range(2)]
        project.ninja_file(sources, "gcc", name=f"{name}.ninja")
    command = [torch_python(), project.write("setup.py", SETUP), "build_ext"]
    assert in_shards(project, 3, *command, outputs=["*.o"]) == ([2, 2, 2], (6, 0))
    assert len(list(project.root.glob("*.so"))) == 3


def test_a_sub_build_goes_to_one_shard(project):
    project.bin = "/usr/bin"
    project.makefile([project.write(f"sub{n}.c", f"int sub{n};") for n in range(3)], "gcc")
    sources = [project.write(f"f{n}.c", f"int f{n};") for n in range(3)]
    project.ninja_file(sources, "gcc", extra="build sub: run\n  line = make -j2\n")
    misses, last = in_shards(project, 2, "ninja", outputs=["*.o"])
    assert sorted(misses) == [2, 4] and last == (6, 0)


def test_the_split_follows_the_history(project):
    long, short = project.write("long.c", "to 5 1"), project.sources(4, "to 5 0.05", "s{}.c")
    project.ninja_file([*short, long])
    project.wrap("ninja")
    for number, expected in ((1, [long]), (2, short)):
        project.forget()
        project.wrap("--cache", "cache", "--shard", f"{number}/2", "ninja")
        assert sorted(path.stem for path in project.root.glob("*.c.o")) == expected


def test_a_compile_error_fails_the_shard(project):
    project.bin = "/usr/bin"
    project.ninja_file([project.write("a.c", "nonsense")], "gcc")
    output = project.wrap("--cache", "cache", "--shard", "1/1", "/usr/bin/ninja", status=1)
    assert "nonsense" in output and "is done" not in output


@pytest.mark.parametrize("how", ["make", "setuptools", "true"])
def test_a_build_that_cannot_be_split_is_refused(project, how):
    project.bin = "/usr/bin"
    project.makefile(project.sources(20, "int a;", "f{}.c"), "gcc")
    modules = "[s.Extension('a', [f'f{n}.c' for n in range(20)])]"
    project.write("setup.py", f"import setuptools as s; s.setup(name='a', ext_modules={modules})")
    command = [torch_python(), "setup.py", "build_ext"] if how == "setuptools" else [need(how)]
    output = project.wrap("--cache", "cache", "--shard", "1/2", *command, status=2)
    assert "cannot split" in output.splitlines()[-1] and len(list(project.root.rglob("*.o"))) < 3


@pytest.mark.parametrize("options", ["--shard 1/2", "--cache c --shard 3/2", "--cache c --no-gate"])
def test_options_that_cannot_work(project, options):
    assert len(project.wrap(*options.split(), "true", status=2).splitlines()) == 1
