"""With a cap of N, exactly N jobs run: each test checks for too few as well as too many."""

import os
import sys
from pathlib import Path

import pytest

from tests.e2e.harness import JOBSERVER, through_python, wait_until
from tests.toolchain import CMAKES, MAKES, NINJAS, need, versioned

CAP = 3
NAP = f"meet {CAP} to 0 0.1"
WRAP = ("--cpus", CAP)


def first_on_path(*programs):
    return {"PATH": os.pathsep.join([*(str(Path(p).parent) for p in programs), os.environ["PATH"]])}


@pytest.mark.parametrize("make", MAKES)
@pytest.mark.parametrize("flags", [["-j"], ["-sj16", "-l", "1"], ["--jobs=2"]], ids=str)
def test_make_across_a_python_step(project, make, flags):
    project.makefile(project.sources(7, NAP), "work")
    project.wrap(*WRAP, *through_python(versioned(make), *flags))
    assert project.most_at_once() == CAP


@pytest.mark.parametrize("ninja", NINJAS)
@pytest.mark.parametrize("flags", [[], ["-j2", "-l", "0.001"]], ids=str)
def test_ninja_across_a_python_step(project, ninja, flags):
    project.ninja_file(project.sources(7, NAP), "work")
    project.wrap(*WRAP, *through_python(versioned(ninja), *flags))
    assert project.most_at_once() == CAP


@pytest.mark.parametrize("ninja", NINJAS)
def test_ninja_under_ninja(project, ninja):
    ninja, edges = versioned(ninja), ""
    for part in "ab":
        project.sources(5, NAP, part + "/f{}.cpp")
        project.ninja_file([f"f{n}.cpp" for n in range(5)], "work", name=f"{part}/build.ninja")
        edges += f"build {part}.done: run\n  line = {ninja} -C {part} -j8\n"
    project.ninja_file([], extra=edges)
    project.wrap(*WRAP, ninja)
    assert (project.most_at_once(), len(project.starts())) == (CAP, 10)


@pytest.mark.parametrize("make", MAKES)
@pytest.mark.parametrize("tool", ["work", "g++"])
def test_make_with_its_own_j_and_l_under_ninja(project, make, tool):
    # The last ones wait for each other, by when ninja's own jobs have had their turn.
    last = project.sources(CAP, f"meet {9 + CAP + 3}", "sub-last{}.cpp")
    project.makefile(project.sources(9, NAP, "sub{}.cpp") + last, tool)
    sub_build = f"build sub: run\n  line = {versioned(make)} -j8 -l8\n"
    project.ninja_file(project.sources(3, NAP), tool, sub_build)
    project.wrap(*WRAP, need("ninja"))
    assert project.most_at_once() == project.most_at_once("sub") == CAP


@pytest.mark.parametrize("make", MAKES)
def test_recursive_make_and_ninja_under_make(project, make):
    project.makefile(project.sources(4, NAP, "a{}.cpp"), "work", name="a.mk")
    project.makefile(project.sources(4, NAP, "b{}.cpp"), "work", name="b.mk")
    project.ninja_file(project.sources(4, NAP, "c{}.cpp"), "work")
    make = versioned(make)
    project.write(
        "Makefile", f"all: a b c\na:; $(MAKE) -f a.mk\nb:; {make} -j9 -f b.mk\nc:; ninja\n"
    )
    project.wrap(*WRAP, make, "-j2")
    assert (project.most_at_once(), len(project.starts())) == (CAP, 12)


def test_builds_started_side_by_side(project):
    for part in "ab":
        project.makefile(project.sources(5, NAP, part + "{}.cpp"), "work", name=f"{part}.mk")
    project.ninja_file(project.sources(5, NAP), "work")
    project.wrap(*WRAP, "sh", "-c", "make -j9 -f a.mk & make -j -f b.mk & ninja; wait")
    assert (project.most_at_once(), len(project.starts())) == (CAP, 15)


def test_compilers_with_no_build_tool(project):
    lines = [f"{project.command('g++')} {name} -o {name}.o &" for name in project.sources(7, NAP)]
    project.wrap(*WRAP, "sh", "-c", " ".join(lines) + " wait")
    assert project.most_at_once() == CAP


@pytest.mark.parametrize("tool", ["ninja", "make"])
@pytest.mark.parametrize("files", [1, 3])
def test_each_architecture_of_nvcc_takes_a_slot(project, tool, files):
    sources = project.sources(files, NAP, "k{}.cu")
    project.ninja_file(sources, "nvcc --threads 4")
    project.makefile(sources, "nvcc --threads 4")
    project.wrap(*WRAP, tool, "-j2")
    assert project.most_at_once() == CAP


@pytest.mark.parametrize("make", MAKES)
def test_make_j1_stays_serial_all_the_way_down(project, make):
    project.makefile(project.sources(3, "to 0 0.05"), "work", name="sub.mk")
    project.write("Makefile", "all:; $(MAKE) -f sub.mk\n")
    project.wrap(*WRAP, versioned(make), "-j1")
    assert project.most_at_once() == 1


def test_ninja_j1_stays_serial(project):
    project.ninja_file(project.sources(3, "to 0 0.05"), "work")
    project.wrap(*WRAP, versioned("ninja-pypi-1.11"), "-j1")
    assert project.most_at_once() == 1


@pytest.mark.parametrize("tool", ["ninja-system", *MAKES])
@pytest.mark.parametrize(("jobs", "expected"), [(2, 2), (8, CAP)])
def test_keep_j_is_an_upper_bound(project, tool, jobs, expected):
    sources = project.sources(7, f"meet {expected} to 0 0.1")
    project.ninja_file(sources, "work")
    project.makefile(sources, "work")
    project.wrap(*WRAP, "--keep-j", versioned(tool), f"-j{jobs}")
    assert project.most_at_once() == expected


@pytest.mark.parametrize("make", MAKES)
@pytest.mark.parametrize("flags", ['"$MAKEFLAGS -k -j2"', "-j8"])
def test_a_script_that_changes_makeflags(project, make, flags):
    project.makefile(project.sources(7, NAP), "work")
    project.wrap(*WRAP, "sh", "-c", f"MAKEFLAGS={flags} {versioned(make)}")
    assert project.most_at_once() == CAP


@pytest.mark.parametrize("make", MAKES)
@pytest.mark.parametrize("flag", ["-j8", "-j"])
def test_a_makefile_that_gives_itself_jobs(project, make, flag):
    project.makefile(project.sources(4, NAP, "sub{}.cpp"), "work", name="sub.mk")
    extra = f"MAKEFLAGS += {flag}\nall: sub\nsub:; $(MAKE) -f sub.mk\n"
    project.makefile(project.sources(7, NAP), "work", extra)
    project.run(*JOBSERVER, *WRAP, versioned(make))
    assert (project.most_at_once(), len(project.starts())) == (CAP, 11)


def test_the_users_makeflags_reach_make(project):
    project.write("Makefile", "all:; echo [$(GREETING)]\n")
    output = project.wrap("-q", "make", env={"MAKEFLAGS": r"s -- GREETING=good\ day"})
    assert output == "[good day]\n"


@pytest.mark.parametrize("cmake", CMAKES)
@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_cmake(project, cmake, generator):
    project.write("f.cpp", NAP)
    targets = "".join(
        f"add_custom_target(t{n} ALL {project.bin}/work {project.root}/f.cpp)\n" for n in range(7)
    )
    project.write(
        "CMakeLists.txt", f"cmake_minimum_required(VERSION 3.20)\nproject(p NONE)\n{targets}"
    )
    cmake = versioned(cmake)
    project.wrap(*WRAP, "sh", "-c", f"{cmake} -G '{generator}' -B b . && {cmake} --build b -j 16")
    assert project.most_at_once() == CAP


def test_cargo(project):
    project.write("f.cpp", "meet 3 to 0 0.3")
    crates = [f"c{index}" for index in range(5)]
    project.write("Cargo.toml", f"[workspace]\nresolver = '2'\nmembers = {crates}\n")
    for crate in crates:
        project.write(f"{crate}/Cargo.toml", f"[package]\nname = '{crate}'\nedition = '2021'\n")
        project.write(f"{crate}/src/lib.rs", "")
    work = f"{project.bin}/work {project.root}/f.cpp"
    slow = f'#!/bin/sh\ncase "$*" in *lib.rs*) {work};; esac\nexec "$@"\n'
    (project.root / project.write("slow", slow)).chmod(0o755)
    env = {"RUSTC_WRAPPER": str(project.root / "slow")}
    project.wrap(*WRAP, *through_python(need("cargo"), "build", "--offline"), env=env)
    assert project.most_at_once() == CAP
    assert len([p for p in project.journal("phase") if p["source"].endswith("lib.rs")]) == 5


@pytest.mark.parametrize("make", MAKES)
@pytest.mark.parametrize("mode", ["auto", "jobserver"])
def test_gcc_lto(project, make, mode):
    project.write("f.cpp", NAP)
    functions = "".join(
        f"__attribute__((noipa)) int f{n}(void) {{ return {n}; }}\n" for n in range(7)
    )
    calls = " + ".join(f"f{n}()" for n in range(7))
    project.write("main.c", f"{functions}int main(void) {{ return {calls}; }}\n")
    # gcc looks for its assembler in the -B folder first, and runs it once for each partition.
    assembler = f'#!/bin/sh\n{project.bin}/work {project.root}/f.cpp\nexec {need("as")} "$@"\n'
    (project.root / project.write("slow/as", assembler)).chmod(0o755)
    project.run("gcc", "-O1", "-flto", "-c", "main.c")
    link = ["gcc", "-Bslow", f"-flto={mode}", "-flto-partition=max", "main.o", "-o", "main"]
    project.wrap(*WRAP, *through_python(*link), env=first_on_path(versioned(make)))
    assert project.most_at_once() == CAP
    project.run("./main", status=21)


@pytest.mark.parametrize("make", MAKES)
@pytest.mark.parametrize("prefix", ["+", ""], ids=["recursive", "plain"])
def test_joins_an_outer_make(project, make, prefix):
    for part in "ab":
        project.ninja_file(project.sources(6, NAP, part + "{}.cpp"), name=f"{part}.ninja")
    project.write("Makefile", f"all: a b\na b:; {prefix}{' '.join(JOBSERVER)} ninja -f $@.ninja\n")
    output = project.run(versioned(make), f"-j{CAP}")
    assert (project.most_at_once(), len(project.starts())) == (CAP, 12)
    assert "outer make" in output
    assert "INTERNAL" not in output  # make counts its tokens as it ends


def test_joins_an_outer_jobserver(project):
    project.ninja_file(project.sources(7, NAP), "work")
    output = project.wrap(*WRAP, *through_python(*JOBSERVER, "ninja"))
    assert project.most_at_once() == CAP
    assert output.count("of memory (") == 1


@pytest.mark.parametrize("parent", ["sh", *MAKES])
def test_a_client_that_we_do_not_know_gets_the_cap_less_one(project, parent):
    pool = "os.open(os.environ['MAKEFLAGS'].split('fifo:')[1], os.O_RDONLY)"
    project.write("client.py", f"import os; print(len(os.read({pool}, 99)))")
    project.write("Makefile", f"all:; @{sys.executable} client.py")
    command = [sys.executable, "client.py"] if parent == "sh" else [versioned(parent)]
    assert project.wrap("-q", "--cpus", 5, *command) == "4\n"


def test_compilers_of_a_client_that_we_do_not_know_are_not_counted_twice(project):
    client = f"""
import os, subprocess
os.read(os.open(os.environ["JOBSERVER_FIFO"], os.O_RDONLY), {CAP - 1})
for job in [subprocess.Popen(["{project.bin}/cc1plus", "f0.cpp"]) for _ in range({CAP})]: job.wait()
"""
    project.sources(1, NAP)
    project.wrap(*WRAP, sys.executable, "-c", client)
    assert project.most_at_once() == CAP


def test_max_jobs_is_the_cap_and_is_named(project):
    project.ninja_file(project.sources(7, NAP), "work")
    output = project.wrap("ninja", env={"MAX_JOBS": str(CAP)})
    assert project.most_at_once() == CAP
    assert "3 CPUs (MAX_JOBS)" in output.splitlines()[0]


def test_256_jobs_at_once(project):
    project.ninja_file(project.sources(300, "until go"), "work")
    build = project.start(*JOBSERVER, "--cpus", 256, "ninja")
    wait_until(lambda: len(project.starts()) >= 256, "256 jobs run")
    project.write("go", "")
    project.finish(build)
    assert (project.most_at_once(), len(project.starts())) == (256, 300)
