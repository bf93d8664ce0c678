"""Real compilers and unusual programs work under the gate as they do without it."""

import shutil

import pytest

from tests.e2e.harness import through_python
from tests.toolchain import need, versioned

HELLO = '#include <stdio.h>\nint main(void) { puts("hello"); }\n'
# Enough to fill a pipe, so that the writer cannot finish before the reader starts.
LONG = "".join(f"int f{number}(void) {{ return {number}; }}\n" for number in range(3000)) + HELLO


@pytest.mark.parametrize(
    "line",
    [
        "gcc -pipe a.c -o a",
        "gcc -x c - -o a < a.c",
        "gcc -E a.c | gcc -x c - -o a",
        "gcc -S a.c -o - | gcc -x assembler - -o a",
        "clang -E a.c | clang -x c - -o a",
        "gcc -flto -c a.c && gcc -flto=auto a.o -o a",
    ],
)
def test_pipes_and_lto_on_one_cpu(project, line):
    need(line.split()[0])
    project.write("a.c", LONG)
    project.ninja_file([], extra=f"build a: run\n  line = {line}\n")
    project.wrap("--cpus", 1, "ninja")
    assert project.run("./a") == "hello\n"


@pytest.mark.parametrize(
    "compiler",
    [
        "gcc -fsanitize=address",
        "gcc -fsanitize=address -static-libasan",
        "gcc -static",
        "musl-gcc",
        "musl-gcc -static",
    ],
)
def test_the_build_runs_what_it_made(project, compiler):
    need(compiler.split()[0])
    project.write("a.c", HELLO)
    project.ninja_file(
        [], extra=f"build said: run\n  line = {compiler} a.c -o a && ./a >said 2>&1\n"
    )
    project.wrap("ninja")
    assert (project.root / "said").read_text() == "hello\n"


@pytest.mark.parametrize("prefix", ["fakeroot", "env -i"])
@pytest.mark.parametrize("tool", ["ninja", "make"])
def test_a_changed_environment(project, prefix, tool):
    need(prefix.split()[0])
    sources = project.sources(6, "meet 2 to 0 0.05")
    project.ninja_file(sources)
    project.makefile(sources)
    logged = [need("env"), f"STANDIN_LOG={project.log}"]
    project.wrap("--cpus", 2, *prefix.split(), *logged, need(tool), "-j2")
    project.assert_built(sources)
    assert project.most_at_once() == 2


def test_the_users_own_preload_stays(project):
    project.write("mine.c", "long gethostid(void) { return 0x4242; }")
    project.run("gcc", "-shared", "-fPIC", "mine.c", "-o", "mine.so")
    project.ninja_file([], extra="build who: run\n  line = hostid > who\n")
    project.wrap("ninja", env={"LD_PRELOAD": str(project.root / "mine.so")})
    assert (project.root / "who").read_text() == "00004242\n"
    assert project.journal("job")


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_the_outputs_are_the_same_and_nothing_rebuilds(project, generator):
    project.write("a.c", HELLO)
    project.write("b.cpp", "int b() { int unused; return 1; }")
    lists = "project(p C CXX)\nadd_compile_options(-g -Wall)\nadd_executable(a a.c b.cpp)"
    project.write("CMakeLists.txt", f"cmake_minimum_required(VERSION 3.20)\n{lists}")
    cmake, build = versioned("cmake-system"), project.root / "build"
    configure = [cmake, "-G", generator, "-B", build]
    compile_all = through_python(cmake, "--build", build, "-j2")

    def outputs():
        paths = [*build.glob("CMakeFiles/a.dir/*.o"), build / "a"]
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}

    contents = []
    for first, second in ((project.run, project.wrap), (project.wrap, project.run)):
        shutil.rmtree(build, ignore_errors=True)
        first(*configure)
        assert first(*compile_all).count("unused variable") == 1
        built = outputs()
        second(*configure)
        second(*compile_all)
        assert outputs() == built and len(built) == 3
        contents.append({path: content for path, (content, _) in built.items()})
    assert contents[0] == contents[1]


@pytest.mark.parametrize("name", ["cargo-make", "fruit-ninja"])
def test_a_name_that_only_ends_like_a_build_tools_keeps_its_arguments(project, name):
    shutil.copy(need("echo"), project.root / name)
    assert project.wrap("-q", f"./{name}", "run", "-l", "verbose", "-j3") == "run -l verbose -j3\n"
