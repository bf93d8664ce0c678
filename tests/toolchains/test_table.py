"""One command line for each kind of tool in the table, as its driver writes it."""

import shlex

import pytest

from jobserver.toolchains import nvcc
from jobserver.toolchains.commands import describe_command, describe_phase, describe_step, is_probe
from jobserver.toolchains.programs import Programs


def describe(line):
    exe, *arguments = shlex.split(line)
    tool = Programs().tool(exe)
    return tool, describe_phase(tool, arguments, "/p")


@pytest.mark.parametrize(
    ("line", "source", "architecture", "restartable"),
    [
        ("/usr/lib/gcc/cc1plus -quiet a.cpp -march=x86-64 -o /tmp/cc1.s", "a.cpp", "x86-64", True),
        ("f951 a.f90 -o /tmp/cc1.s", "a.f90", "", True),
        ("cudafe++ --orig_src_file_name k.cu /tmp/tmpxft_01_00-5_k.cpp4.ii", "k.cu", "", True),
        ("cicc --orig_src_file_name k.cu -arch compute_90a t.ii -o t.ptx", "k.cu", "sm_90a", True),
        ("ptxas-blackwell --gpu-name=sm_100a t.cu -o t.o", "t.cu", "sm_100a", True),
        ("tileiras k.bytecode -o k.cubin --gpu-name sm_120", "k.bytecode", "sm_120", False),
        ("clang-17 -cc1 -target-cpu gfx90a -o a.o a.hip", "a.hip", "gfx90a", True),
        ("flang-21 -fc1 -target-cpu znver3 -o a.o a.F90", "a.F90", "znver3", True),
        ("flang-new -c a.f90", "a.f90", "", True),
        ("nvc++ -c a.cpp -o a.o", "a.cpp", "", False),
        ("icpx -fsycl -c a.cpp -o a.o", "a.cpp", "", False),
        ("rustc --crate-name fast src/lib.rs", "src/lib.rs", "", True),
        ("aarch64-linux-gnu-ld.bfd -o app a.o", "app", "", True),
        ("mold -shared -o lib.so a.o", "lib.so", "", True),
        ("nvlink --arch=sm_80 -arch sm_80 a.o -o linked.o", "linked.o", "sm_80", True),
    ],
)
def test_a_tool_is_recognised(line, source, architecture, restartable):
    tool, run = describe(line)
    assert (run.source, run.architecture) == (f"/p/{source}", architecture)
    assert tool.restartable == restartable
    assert not (run.is_query or run.consumes_input)


@pytest.mark.parametrize("name", ["deploy-ld", "armory-ld", "my-clang", "ld-audit", "sh"])
def test_a_name_that_only_resembles_a_tools_is_none(name):
    assert Programs().tool(f"/p/{name}") is None


def test_only_the_user_can_name_a_script():
    assert Programs().tool("/bin/dash", "ld", "/p/ld") is None
    assert Programs(["gen=restart"]).tool("/bin/dash", "sh", "/p/gen").restartable


@pytest.mark.parametrize("line", ["mold -run ninja -j16", "clang --version", "ld -v", "rustc -vV"])
def test_a_run_that_compiles_nothing(line):
    assert describe(line)[1].is_query


@pytest.mark.parametrize(
    "line",
    [
        "cc1 - -o a.s",
        "cc1 -include /dev/stdin a.c -o a.s",
        "cc1 -imacros/dev/fd/63 a.c -o a.s",
        "clang @/proc/self/fd/10 a.c",
    ],
)
def test_a_run_that_cannot_be_repeated(line):
    assert describe(line)[1].consumes_input


def test_a_crate_has_a_label_and_a_configure_test_is_a_probe():
    assert describe("rustc --crate-name fast src/lib.rs")[1].label == "fast"
    assert is_probe("/p/conftest.c") and is_probe("/b/CMakeFiles/CMakeScratch/Try-1/src.c")
    assert not is_probe("/p/conftest/real.c")


@pytest.mark.parametrize(
    ("line", "name"),
    [("python3 gen.py out.h", "out.h"), ("as -o a.o a.s", "a.o"), ("./gen -c 'a b'", "gen")],
)
def test_a_step_is_known_by_its_output(line, name):
    assert describe_step(shlex.split(line), "/p") == f"/p/{name}"


@pytest.mark.parametrize(
    ("given", "changed"),
    [("--threads 1", {2: "4"}), ("-t=2", {1: "-t=4"}), ("-t2", {1: "-t4"}), ("-time x", {})],
)
def test_nvccs_count_of_threads_is_overwritten_in_place(given, changed):
    assert nvcc.arguments_for_threads(["nvcc", *given.split()], 4) == changed


@pytest.mark.parametrize(
    ("command", "is_compile"),
    [
        ("g++ -o a.o a.cpp -c", True),
        ("g++ -o a.o a.cpp -c; touch done", True),
        ("g++ -o a.o a.cpp -c&&true", True),
        ("g++\t-o a.o\ta.cpp\t-c\t-O2", True),
        ("nvcc a.cpp --device-c", True),
        ("g++ -o a a.cpp -coverage", False),
    ],
)
def test_the_option_to_compile_may_be_anywhere(command, is_compile):
    assert describe_command(command, "/p") == (("/p/a.cpp", 1, 1) if is_compile else None)
