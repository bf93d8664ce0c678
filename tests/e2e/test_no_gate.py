"""Without the gate: tokens, a safe MAX_JOBS, a load limit, and pauses."""

import pytest

from tests.cgroups import MemoryCgroup
from tests.toolchain import MAKES, versioned


@pytest.mark.parametrize("make", MAKES)
def test_tokens_are_still_served(project, make):
    project.makefile(project.sources(7, "meet 3 to 0 0.1"))
    options = ["--no-gate", "--cpus", 3, "--memory", "7G"]
    output = project.wrap(*options, versioned(make), env={"MAKEFLAGS": "-j9"})
    assert project.most_at_once() == 3
    assert output.count("without the gate") == 1


@pytest.mark.parametrize("teacher", [[], ["--no-gate"]], ids=["gate", "no-gate"])
def test_job_counts_fit_the_memory_and_follow_the_history(project, teacher):
    show = ["sh", "-c", 'echo "$MAX_JOBS $CMAKE_BUILD_PARALLEL_LEVEL [$LD_PRELOAD] $MAKEFLAGS"']
    options = ["-q", "--no-gate", "--cpus", 8, "--memory", "250M"]
    project.env["CMAKE_GENERATOR"] = "Ninja"
    assert project.wrap(*options, *show).startswith("1 1 [] -l")
    project.ninja_file(project.sources(2, "to 35 0.05 to 35 1.5"), "nvcc --threads 2")
    project.wrap(*teacher, "ninja", "-j2")
    assert project.wrap(*options, *show).startswith("3 3 [] -l")


def test_a_build_with_its_own_j_is_paused_and_learned(project):
    # Together they would pass the limit, and neither ends until the other is well under way.
    sources = project.sources(2, "meet 2 to 150 2.0 to 150 0.5")
    project.ninja_file(sources)
    with MemoryCgroup(300) as cgroup:
        project.wrap("--no-gate", "ninja", "-j2", cgroup=cgroup)
        assert cgroup.oom_kills() == 0
    project.assert_built(sources)
    assert project.journal("pause") and "f1.cpp" in project.wrap("history")


@pytest.mark.parametrize(("generator", "expected"), [("Unix Makefiles", 1), ("Ninja", 2)])
def test_cmake_is_given_a_job_count_only_for_ninja(project, generator, expected):
    project.write("f.cpp", f"meet {expected} to 0 0.1")
    work = f"{project.bin}/work {project.root}/f.cpp"
    targets = "".join(f"add_custom_target(t{n} ALL {work})\n" for n in range(5))
    project.write("CMakeLists.txt", f"project(p NONE)\n{targets}")
    cmake = versioned("cmake-system")
    project.run(cmake, "-G", generator, "-B", "b")
    project.wrap("--no-gate", "--cpus", 2, "--memory", "7G", cmake, "--build", "b")
    assert project.most_at_once() == expected
