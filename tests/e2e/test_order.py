"""A build that works because of its order still works, though the history favours its last file.

Each generator ends only when the second short file has started. So the build needs neither luck
nor time, and the long file is right if it starts after that one.
"""

import pytest

from tests.toolchain import CMAKES, MAKES, NINJAS, need, versioned

GENERATE = "until grep -qs '^+.* f1.cpp' standin.log; do sleep 0.01; done"


def sources_with_a_long_last(project, short):
    """With a history that knows them."""
    sources = [*project.sources(short, "to 1 0.02"), project.write("long.cpp", "to 5 0.8")]
    project.makefile(sources)
    project.wrap("--cpus", 4, "make", "-j4")
    project.forget()
    return sources


def assert_long_file_kept_its_turn(project):
    starts = project.starts()
    assert starts.index("long.cpp") > starts.index("f1.cpp"), starts


@pytest.mark.parametrize("ninja", NINJAS)
@pytest.mark.parametrize("short", [6, 80], ids=["all in sight", "derived manifest"])
def test_a_long_compile_goes_ahead_only_once_the_generator_has_ended(project, ninja, short):
    sources = sources_with_a_long_last(project, short)
    project.ninja_file(sources, extra=f"build stamp: run\n  line = {GENERATE}; touch stamp\n")
    project.wrap("--cpus", 2, versioned(ninja), "-j2")
    assert_long_file_kept_its_turn(project)
    assert ("derived" in project.journal("ninja")[-1]) == (short == 80)
    if short == 80:
        assert project.starts().index("long.cpp") < 60


@pytest.mark.parametrize("ninja", NINJAS)
@pytest.mark.parametrize("first", ["run\n  line = touch tool.o", "compile tool.cpp"])
def test_nor_does_it_pass_a_generator_that_is_not_ready_yet(project, ninja, first):
    sources = sources_with_a_long_last(project, 6)
    project.write("tool.cpp", "to 1 0.02")
    generator = f"build stamp: run tool.o\n  line = {GENERATE}; touch stamp\n"
    project.ninja_file(sources, extra=f"build tool.o: {first}\n{generator}")
    project.wrap("--cpus", 2, versioned(ninja), "-j2")
    assert_long_file_kept_its_turn(project)


@pytest.mark.parametrize("ninja", NINJAS)
def test_on_one_cpu_steps_start_just_where_ninja_would_start_them(project, ninja):
    sources = sources_with_a_long_last(project, 2)
    step = f"build {{0}}: run {{1}}\n  line = echo '+ 0 {{0}}' >> {project.log}; touch {{0}}\n"
    manifest = project.root / project.ninja_file(
        sources, extra=step.format("a", "") + step.format("b", "a") + step.format("c", "b")
    )
    manifest.write_text(manifest.read_text() + step.format("z", ""))
    project.wrap("--cpus", 1, versioned(ninja), "-j2")
    starts = project.starts()
    assert (starts[:4], starts[6:]) == (["a", "b", "c", "long.cpp"], ["z"])


@pytest.mark.parametrize("inner", ["make -j2", "ninja -f sub.ninja"])
def test_a_sub_build_that_is_compiling_is_no_barrier(project, inner):
    sources = sources_with_a_long_last(project, 6)
    project.write("f0.cpp", "meet 2")
    own = [project.write("sub.cpp", "until long.cpp.o")]
    project.makefile(own)
    project.ninja_file(own, name="sub.ninja")
    project.ninja_file(sources, extra=f"build sub: run\n  line = {inner}\n")
    project.wrap("--cpus", 2, versioned("ninja-system"))
    assert project.starts().index("long.cpp") < project.starts().index("f1.cpp")


@pytest.mark.parametrize("make", MAKES)
@pytest.mark.parametrize("recipe", ["{}", "$(MAKE) inner\ninner:; @{}"], ids=["own", "sub-make's"])
def test_no_compile_passes_a_generator_under_make(project, make, recipe):
    sources = sources_with_a_long_last(project, 4)
    makefile = project.root / project.makefile(sources)
    generator = f"all: stamp\nstamp:; @{recipe.format(GENERATE)}\n"
    head, rule = makefile.read_text().split("\n", 1)
    makefile.write_text(f"{head.replace(':', ': stamp')}\n{rule}{generator}")
    project.wrap("--cpus", 2, versioned(make), "-j2")
    assert_long_file_kept_its_turn(project)


@pytest.mark.parametrize("ninja", ["ninja-system", "ninja-1.13.2"])
def test_a_cmake_program_still_finds_a_library_that_it_does_not_declare(project, ninja):
    names = [project.write(f"m{n}.c", f"int m{n}(void) {{ return 0; }}\n") for n in range(4)]
    project.write("part.c", "int part(void) { return 0; }\n")
    project.write("main.c", "#error not yet\n")
    project.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.20)\nproject(p C)\nadd_library(part part.c)\n"
        f"add_library(more {' '.join(names)})\nadd_executable(app main.c)\n"
        "target_link_libraries(app -L. -l:libpart.a)\n",
    )
    tools = (f"-DCMAKE_MAKE_PROGRAM={versioned(ninja)}", f"-DCMAKE_C_COMPILER={need('gcc')}")
    project.run(versioned(CMAKES[0]), "-GNinja", "-Bout", *tools)
    project.wrap("--cpus", 1, versioned(ninja), "-C", "out", status=1)
    project.run(versioned(ninja), "-C", "out", "clean")
    project.write("main.c", "int part(void);\nint main(void) { return part(); }\n")
    project.wrap("--cpus", 1, versioned(ninja), "-C", "out")
    started = [job["id"] for job in project.journal("start")]
    first = min(project.journal("job"), key=lambda job: started.index(job["id"]))
    assert first["source"].endswith("main.c")


def test_a_ninja_that_can_show_few_jobs_keeps_its_order(project):
    sources = sources_with_a_long_last(project, 6)
    project.ninja_file(sources, extra=f"build stamp: run\n  line = {GENERATE}; touch stamp\n")
    project.wrap("--cpus", 2, "sh", "-c", f"ulimit -n 34; {versioned('ninja-system')} -j2")
    assert project.journal("ninja")[0]["width"] == 2
    assert_long_file_kept_its_turn(project)
