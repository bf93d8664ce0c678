"""The hint about a missing dependency appears only where we can be the cause."""

import os

import pytest

from jobserver.wrapper.blame import Blame
from tests.toolchain import need

HINT = "may lack a dependency"
TOOLS = ["make", "ninja"]
WAIT = "until [ -e tried ]; do sleep 0.01; done"


def hinted(project, tool, *lines, cpus=4):
    """Each job waits until all have begun, so the build is surely wider than its -j2."""
    meet = f"until [ $(ls *.begun | wc -l) = {len(lines)} ]; do sleep 0.01; done"
    project.steps([f": >{n}.begun; {meet}; {line}" for n, line in enumerate(lines)])
    command = [tool, "-j2", "-f", f"steps.{tool}"]
    return HINT in project.wrap("--cpus", cpus, *command, status=2 if tool == "make" else 1)


def compile_of(project, text, options="-c -o a.o"):
    line = f"{need('gcc')} {options} {project.write('a.c', text)}"
    return f"{line} ; status=$?; touch tried; exit $status"


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ('#include "made.h"\n', "-c -o a.o", True),
        ("int main() {}\n", "-lmade", True),
        ("syntax error\n", "-c -o a.o", False),
        ("void f(); int main() { f(); }\n", "", False),
        ("int a;\n", "-S -o /dev/full", False),
    ],
    ids=["no header", "no library", "compile error", "link error", "full disk"],
)
def test_a_failure_beside_a_generator(project, tool, text, options, expected):
    assert hinted(project, tool, WAIT, WAIT, compile_of(project, text, options)) == expected


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("text", ['#include "typo.h"\n', 'asm("nonsense");\n'])
def test_no_hint_where_only_compiles_run(project, tool, text):
    waiting = f"{project.command('g++')} {project.write('b.cpp', 'until tried')} -o b.o"
    assert not hinted(project, tool, waiting, waiting, compile_of(project, text))


@pytest.mark.parametrize("tool", TOOLS)
def test_a_step_that_fails_while_the_build_is_wide_gets_it(project, tool):
    assert hinted(project, tool, WAIT, WAIT, "touch tried; false")


def test_no_hint_after_a_compile_that_did_not_fit(project):
    compiles = [f"{project.command('g++')} {s} -o {s}.o" for s in project.sources(3, "meet 3")]
    project.write("f2.cpp", "meet 3 to 400 1")
    project.steps(compiles)
    output = project.wrap("--cpus=4", "--memory=200M", "make", "-j2", "-fsteps.make", status=2)
    assert "does not fit" in output and HINT not in output


@pytest.mark.parametrize(("blocks", "files"), [(0, 10**6), (10**6, 0), (10**6, 10**6)])
def test_no_hint_for_a_step_that_may_have_met_a_full_disk(monkeypatch, blocks, files):
    disk = os.statvfs_result((4096, 4096, 10**7, blocks, blocks, 10**7, files, files, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda folder: disk)
    blame = Blame()
    blame.has_widened = True
    assert bool(blame.hint(False, has_compiled=False)) == bool(blocks and files)


def test_our_order_is_named_only_for_a_module_that_another_compile_writes():
    blame = Blame()
    blame.note_phase_failure("a.c:1: fatal error: a.h: No such file or directory", True)
    assert not blame.hint(True, has_compiled=True)
    blame.note_phase_failure("Fatal Error: Cannot open module file 'm.mod' for reading", False)
    assert blame.hint(True, has_compiled=True).startswith("we reordered")
