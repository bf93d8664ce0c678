"""The module takes sizes from the costs that a project ships, and says what it only guessed."""

import os

import pytest

from jobserver.costs.curve import Curve
from jobserver.costs.exchange import export_lines
from jobserver.costs.keys import SHIPPED_COSTS
from jobserver.costs.records import Record, Variant

MACHINE = ("-DJOBSERVER_CPUS=8", "-DJOBSERVER_MEMORY=8G")
HEADER = '{"jobserver_history": 1}\n'


def exported(peaks, tool="cc", finished=True):
    curves = {source: Curve([0, 1, 2], [0, (mib << 20) - 1, 9]) for source, mib in peaks.items()}
    return "".join(export_lines(Record(s, tool, Variant(), c, finished) for s, c in curves.items()))


def library(project, sources, more=""):
    """CMake compiles .cu files here as C++, which saves looking for nvcc."""
    as_cxx = f"set_source_files_properties({sources} PROPERTIES LANGUAGE CXX)\n"
    project.describe(f"{as_cxx}add_library(lib OBJECT {sources})\n{more}", sources)


def test_only_real_attention_kernels_are_guessed_heavy_and_the_output_says_so(project):
    library(project, "cuda/fattn-tile.cu cuda/flash_fwd.cu a.cpp")
    output = project.configure(*MACHINE)
    assert "6656 MiB for attention kernels, by their names (1, such as flash_fwd.cu)" in output
    assert "1536 MiB for CUDA sources (1, such as fattn-tile.cu)" in output
    assert "-DJOBSERVER_ATTENTION_MEMORY=SIZE" in output
    assert "attention kernels" not in project.configure("-DJOBSERVER_ATTENTION_MEMORY=1G")


@pytest.mark.parametrize("recorded_in", ["", "/another/machine/"])
def test_shipped_costs_beat_the_guess_and_jobserver_heavy_beats_both(project, recorded_in):
    kernels = [f"fmha/é{number}.cu" for number in range(9)]
    library(project, " ".join(kernels))
    peaks = {"odd[;${x}.cu": 1, "other/é0.cu": 9000, **dict.fromkeys(kernels, 300)}
    text = exported({recorded_in + source: mib for source, mib in peaks.items()})
    project.write({SHIPPED_COSTS: "\ufeff" + text.replace("\n", "\r\n")})
    output = project.configure(*MACHINE)
    assert "9 of the sources" in output and "guessed" not in output
    assert project.pools()[0] == {"jobserver_compile": 8}

    library(project, " ".join(kernels), "jobserver_heavy(lib MEMORY 3G)\n")
    project.configure()
    assert project.pools()[0] == {"jobserver_heavy_3072M": 2}


def test_a_source_that_was_measured_heavy_is_held_back(project):
    library(project, "a.cpp b.cpp c.cpp light.cpp")
    project.write({SHIPPED_COSTS: exported({"a.cpp": 3000, "b.cpp": 2900, "c.cpp": 2800})})
    project.configure(*MACHINE)
    depths, pools = project.pools()
    assert depths[pools["a.cpp.o"]] == 2
    assert (pools["light.cpp.o"] == "jobserver_compile") == project.per_source


def test_bad_costs_get_one_warning_and_change_nothing(project):
    library(project, "a.cpp", "add_library(second OBJECT a.cpp)\n")
    project.configure(*MACHINE)
    before = project.pools()
    good = exported({"a.cpp": 5000})
    huge = '{"source": "a.cpp", "curve": [[0, 0], [1, 10000000000000000000]]}'
    path = project.source / SHIPPED_COSTS
    spoiled = (good.removeprefix(HEADER), good + good[:-9], good.replace("\n", "\r"))
    for text in (*spoiled, "", HEADER + huge, None):
        path.unlink(missing_ok=True)
        os.mkfifo(path) if text is None else path.write_text(text)
        assert project.configure().count("CMake Warning") == 1, text
        assert project.pools() == before


def test_links_are_sized_from_the_costs_and_a_lower_bound_is_not_the_whole(project):
    targets = "add_library(one SHARED a.cpp)\nadd_executable(two a.cpp)\n"
    targets += "set_target_properties(two PROPERTIES OUTPUT_NAME app)\n"
    project.describe(targets, "a.cpp")
    links = exported({"b/libone.so.1": 22, ".../app": 22}, "ld")
    machine = ("-DJOBSERVER_CPUS=2", "-DJOBSERVER_MEMORY=1500M")
    for costs, depth in [
        (exported({"a.cpp": 100}), 2),
        (exported({"a.cpp": 100}, finished=False), 1),
        (exported({"a.cpp": 100}, "cudafe++"), 1),
    ]:
        project.write({SHIPPED_COSTS: links + costs})
        output = project.configure(*machine)
        assert project.pools()[0] == {"jobserver_compile": depth, "jobserver_link": 2}
        assert "2 of the links" in output and ("cut short" in output) == (depth == 1)
