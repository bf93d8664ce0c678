"""A file is known again after a move, and is told from another of its name."""

import subprocess
import sys

import pytest

from jobserver.costs.curve import Curve
from jobserver.costs.history import History
from jobserver.costs.keys import project_and_key
from jobserver.costs.records import Record, Variant
from jobserver.scheduler.forecast import Forecaster
from jobserver.toolchains.commands import describe_command, describe_phase
from jobserver.toolchains.table import TOOLS
from jobserver.wrapper.history_lookup import HistoryLookup


@pytest.mark.parametrize(
    "folder",
    [
        "/tmp/pip-req-build-k3j2h1x9",
        "/tmp/pip-install-a_b1c2d3/flash-attn_0123456789abcdef0123456789abcdef",
        "/var/tmp/.tmpAbC123",
        "/cache/_bazel_me/0a1b/sandbox/linux-sandbox/7/execroot/_main",
        "/conda/conda-bld/flash-attn_1700000000000/work",
    ],
)
def test_random_folders_are_left_out(folder):
    assert project_and_key(f"{folder}/csrc/a.cu")[1] == "csrc/a.cu"


def test_a_file_in_no_project_keeps_its_whole_path():
    assert project_and_key("/nowhere/src/a.cu")[1] == "/nowhere/src/a.cu"


def test_a_moved_checkout_and_its_vendored_projects(tmp_path):
    for place in ("here", "there/deeper"):
        root = tmp_path / place
        for project in ("", "third_party/x", "third_party/y"):
            (root / project / ".git").mkdir(parents=True)
        names = ["src/utils.cpp", "third_party/x/src/utils.cpp", "third_party/y/src/utils.cpp"]
        assert [project_and_key(str(root / name))[1] for name in names] == names


def test_nvccs_temporaries_give_their_sources_stem():
    run = describe_phase(
        TOOLS["ptxas"], ["-arch=sm_90", "/tmp/tmpxft_0000ab_00000000-6_fwd.ptx"], "/"
    )
    assert (run.source, run.stem, run.architecture) == ("", "fwd", "sm_90")


def test_a_device_link_is_known_by_its_output(tmp_path):
    lookup = HistoryLookup(History(str(tmp_path / "history")), lambda *_: None)
    run = describe_phase(TOOLS["nvlink"], ["a.o", "-o", "/tmp/tmpxft_0a_00-3_link.cubin"], "/out")
    script = "from subprocess import *; p = Popen('cat'); print(p.pid, flush=True); p.wait()"
    nvcc = [sys.executable, "-c", script, "-dlink", "a.o", "-o", "one.dir/link.o"]
    with subprocess.Popen(nvcc, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver:
        assert lookup.source_of(run, "", int(driver.stdout.readline())) == "/out/one.dir/link.o"


def test_a_command_names_its_source_and_threads():
    targets = "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90"
    command = f"cd sub && nvcc {targets} -t4 -include x.cpp -c 'a b.cu' -o a.o"
    assert describe_command(command, "/p") == ("/p/sub/a b.cu", 2, 2)


@pytest.mark.parametrize(
    ("source", "variant", "peak"),
    [
        ("a/utils.cpp", Variant("sm_80", "-O2", "12"), 1),
        ("b/utils.cpp", Variant("sm_80", "-O2", "12"), 2),
        ("a/utils.cpp", Variant("sm_90", "-O2", "12"), 3),
        ("a/utils.cpp", Variant("sm_80", "-O0", "12"), 4),
        ("a/utils.cpp", Variant("sm_80", "-O2", "13"), 5),
    ],
)
def test_variants_are_told_apart_and_a_near_miss_is_the_first_guess(
    tmp_path, source, variant, peak
):
    history = History(str(tmp_path / "history"))
    usual = Variant("sm_80", "-O2", "12")
    history.add(Record("a/utils.cpp", "cc", usual, Curve.flat(1, 1)))
    history.add(Record(source, "cc", variant, Curve.flat(peak, 1)))
    history.save()
    lookup = HistoryLookup(history, Forecaster().learn_from_history)
    asked = [(source, variant), ("a/utils.cpp", usual), (f"moved/{source}", variant)]
    asked.append((source, Variant("sm_120", "-O3", "14")))
    peaks = [lookup.curve_of_phase(name, "cc", variant).peak for name, variant in asked]
    assert peaks == [peak, 1, peak, peak]
    history.close()
