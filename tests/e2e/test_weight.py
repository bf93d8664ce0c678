"""Our own processes stay under the figure in docs/limits.md, whatever the input.

WEIGHT_SCALE=10 runs the first at ten times PyTorch's size, and `-s` prints the figures.
"""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from jobserver.costs.curve import Curve
from jobserver.costs.exchange import export_lines
from jobserver.costs.history import history_path
from jobserver.costs.keys import SHIPPED_COSTS
from jobserver.costs.records import Record, Variant
from jobserver.costs.store import Store
from jobserver.journal import REPORT_NAMES
from jobserver.progress.backlog import Backlog
from jobserver.system.subprocesses import (
    CLOSING_BYTES,
    HELPER_BYTES,
    ask_copy,
    module_command,
    start_helper,
)
from tests.e2e.harness import JOBSERVER
from tests.journal.scripted import Script

MOST_MIB = 60
SCALE = int(os.environ.get("WEIGHT_SCALE", "1"))
HELPERS = ("jobserver.ninja.reorder", "jobserver.progress.survey")
FLAGS = " ".join(f"-I/home/user/project/third_party/library{n:03}/include" for n in range(90))


def own_processes(wrapper):
    """Its children but the command, and theirs, each with its command line."""
    found = {wrapper: []}
    for child in wrapper.children():
        with contextlib.suppress(psutil.Error):
            if "jobserver" in " ".join(child.cmdline()[1:]):
                found |= {each: each.cmdline() for each in (child, *child.children())}
    return found


def kib(process, field):
    for line in Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines():
        if line.startswith(field):
            return int(line.split()[1])
    return 0


def weigh(project, *arguments, status=0, each_look=len):
    """Runs a build, and checks the bound. Returns its output, and the most helpers at once."""
    build = project.start(*JOBSERVER, "--cpus", 2, *arguments)
    wrapper, peaks, most_helpers = psutil.Process(build.pid), {"Pss_Anon:": 0, "Pss:": 0}, 0
    while build.poll() is None:
        with contextlib.suppress(psutil.Error, OSError):
            ours = own_processes(wrapper)
            for field, peak in peaks.items():
                peaks[field] = max(peak, sum(kib(process, field) for process in ours) / 1024)
            helpers = {tuple(line) for line in ours.values() if set(HELPERS) & set(line)}
            most_helpers = max(most_helpers, len(helpers))
            each_look(helpers)
        time.sleep(0.05)
    output = project.finish(build, status)
    print(f"anonymous {peaks['Pss_Anon:']:.1f} MiB, PSS {peaks['Pss:']:.1f} MiB")
    assert 5 < peaks["Pss:"] <= MOST_MIB and "Traceback" not in output, output
    return output, most_helpers


def cmake_like(project, edges, name="build.ninja", own_flags=False, wanted=100):
    """Libraries of a hundred files, after a generator. Only the first `wanted` files are built."""
    stem = name.removesuffix(".ninja")
    sources = project.sources(wanted, "", pattern=stem + "/f{}.cpp")
    with open(project.root / name, "w") as file:
        file.write(
            f"builddir = {stem}\nrule step\n  command = touch $out\nbuild {stem}.h: step\n"
            f"rule CXX\n  command = {project.command('g++')} $in -o $out $DEFINES $INCLUDES\n"
            "  description = $out\n"
        )
        for n in range(edges):
            source = sources[n] if n < wanted else f"/home/user/project/src/part{n // 100}/f{n}.cpp"
            folder = f"caffe2/CMakeFiles/library{n // 100}.dir"
            output = f"{source}.o" if n < wanted else f"{folder}/src/native/cpu/kernel{n}.cpp.o"
            file.write(
                f"build {output}: CXX {source} || {stem}.h\n  DEFINES = -Dlib{n // 100}_EXPORTS\n"
                f"  DEP_FILE = {output}.d\n  FLAGS = -O2\n  OBJECT_DIR = {folder}\n"
                f"  INCLUDES = {FLAGS} -DID={n if own_flags else n // 100}\n\n"
            )
        file.write(f"default {' '.join(f'{source}.o' for source in sources)}\n")
    return sources


def records(count):
    """Namesakes, which are the worst case for a look-up."""
    curve = Curve([t / 2 for t in range(10)], [t * 10**7 for t in range(10)])
    return (Record(f"src/d{n}/f0.cpp", "cc1plus", Variant(), curve) for n in range(count))


def was_reordered(project):
    return any("derived" in event for event in project.journal("ninja"))


def test_a_manifest_like_pytorchs_is_reordered_and_surveyed(project):
    sources = cmake_like(project, 7500 * SCALE)
    project.write(sources[0], "until go")
    project.write(sources[1], "until go")
    surveys = []

    def end_after_a_survey(lines):
        if any(HELPERS[1] in line for line in lines):
            surveys.append(time.monotonic())
        elif surveys:
            project.write("go", "")

    weigh(project, "--deadline", "1h", "ninja", each_look=end_after_a_survey)
    project.assert_built(sources)
    assert was_reordered(project) == (SCALE == 1)


def test_a_survey_of_such_a_manifest_fits_its_allowance(project):
    cmake_like(project, 7500)
    manifest = project.root / "build.ninja"
    manifest.write_text(manifest.read_text().rpartition("default")[0])
    ninja = {"id": "n", "job": "", "exe": "", "manifest": manifest.name, "targets": [], "width": 2}
    script = Script()
    script.add(0, "ninja", folder=str(project.root), **ninja)
    script.add(0, "job", id="j", ninja="n", source="", program="touch")
    with open(script.save(project.root)) as journal:
        streams = {"stdin": journal, "stdout": subprocess.PIPE}
        survey = start_helper(str(project.root), HELPERS[1], "9999", "none", "", **streams)
    assert Backlog(survey.communicate()[0]).size == 7501


def test_a_manifest_that_needs_more_keeps_its_order(project):
    sources = cmake_like(project, 7500, own_flags=True)
    output, _ = weigh(project, "-v", "ninja")
    project.assert_built(sources)
    assert "its manifest is too large" in output and not was_reordered(project)


def test_nested_ninjas_take_turns_to_read_their_manifests(project):
    sources = [cmake_like(project, 1000, f"n{n}.ninja", wanted=80) for n in range(3)]
    project.steps([f"ninja -f n{n}.ninja" for n in range(3)])
    _, most_helpers = weigh(project, "--cpus", 3, "ninja", "-f", "steps.ninja")
    project.assert_built(source for some in sources for source in some)
    assert most_helpers == 1 and was_reordered(project)


@pytest.mark.parametrize("options", [(), ("--no-gate",)])
def test_the_largest_costs_file_and_history_are_used(project, options):
    sources = project.sources(2, "to 5 0.3", pattern="src/d7/f{}.cpp")
    project.ninja_file(sources)
    header, line = export_lines(records(1))
    copies = (line.replace("/d0/", f"/d{n}/") for n in range((31 << 20) // (len(line) + 5)))
    project.write(SHIPPED_COSTS, header + "".join(copies))
    with contextlib.closing(Store(history_path(None), True, 1)) as store:
        store.write(records(20_000), {})
    output, _ = weigh(project, *options, "ninja")
    project.assert_built(sources)
    assert "warning" not in output
    if not options:
        assert {phase["forecast_bytes"] for phase in project.journal("phase")} == {9 * 10**7}


def test_a_long_journal_is_given_up_in_silence(tmp_path):
    script = Script()
    for n in range(15_000):
        script.compile(n, n, n + 1, f"f{n}.cpp")
    command = module_command("jobserver.report.ending", "", allowance=CLOSING_BYTES)
    with open(script.finish(15_000).save(tmp_path)) as journal:
        result = subprocess.run(command, stdin=journal, capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (2, b"", b"")


def test_a_report_that_was_asked_for_has_no_allowance_to_keep(project):
    project.ninja_file(project.sources(2, ""))
    program = (
        "import runpy, jobserver.system.subprocesses as ours; ours.CLOSING_BYTES = 1\n"
        "runpy.run_module('jobserver', run_name='__main__')"
    )
    project.run(sys.executable, "-c", program, "--report", "out", "ninja")
    assert all((project.root / "out" / name).stat().st_size for name in REPORT_NAMES.values())


def test_a_helper_is_told_while_it_still_has_memory_to_handle_it(tmp_path):
    def grow():
        held = None
        try:
            while True:
                held = held, sum(range(50))
        except MemoryError:
            return str(len([[] for _ in range(1000)]))

    assert ask_copy(str(tmp_path), grow) == "1000"


def test_a_helper_that_needs_more_fails_and_frees_the_turn(tmp_path):
    folder = str(tmp_path)
    assert ask_copy(folder, lambda: str(len(bytearray(HELPER_BYTES * 8)))) == ""
    assert ask_copy(folder, lambda: "fits") == "fits"
