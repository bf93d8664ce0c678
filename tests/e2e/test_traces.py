"""A restart of a real tool leaves no file behind, and loses no input."""

import os
import shlex

import pytest

from tests.toolchain import need, versioned

# The first program to rename a file fails as if for memory, with its whole draft still there.
STARVE_AT_RENAME = r"""#define _GNU_SOURCE
#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>
int rename(const char *from, const char *to) {
  int (*real)(const char *, const char *) = dlsym(RTLD_NEXT, "rename");
  if (mkdir("starved", 0777)) return real(from, to);
  write(2, "LLVM ERROR: out of memory\n", 26);
  _exit(1);
}
"""
# Over a gigabyte in clang.
HEAVY = """template <int D, long P>
struct N { enum { v = N<D - 1, P * 2>::v | N<D - 1, P * 2 + 1>::v }; };
template <long P> struct N<0, P> { enum { v = 1 }; };
int f() { return N<17, 1>::v; }
"""


def files(project):
    return {path.name for path in project.root.rglob("*") if path.is_file()}


@pytest.fixture
def inputs(project):
    (project.root / "out").mkdir()
    project.write("a.c", "int _start(void) { return 0; }\n")
    project.run("gcc", "-c", "a.c", "-o", "in.o")


@pytest.mark.parametrize(
    ("line", "output"),
    [
        ("clang -c a.c -o out/x.o", "x.o"),
        ("clang -c a.c", "a.o"),
        ("clang @options", "x.o"),
        ("ld.lld in.o -o out/x", "x"),
        ("ld.lld in.o --output=out/x", "x"),
        ("mold-new in.o --no-fork -oout/x", "x"),
    ],
)
def test_the_draft_of_a_phase_that_died_is_removed(project, inputs, line, output):
    project.write("options", "-c a.c -o 'out/x.o'")
    project.write("out/y-0123abcd.o.tmp", "a neighbour's")
    project.run(
        "gcc", "-w", "-shared", "-fPIC", project.write("s.c", STARVE_AT_RENAME), "-o", "s.so"
    )
    tool, *arguments = line.split()
    before = files(project)
    preload = f"LD_PRELOAD={project.root}/s.so"
    project.wrap("env", preload, (versioned if "-" in tool else need)(tool), *arguments)
    assert len(project.journal("retry")) == 1
    assert files(project) - before == {output}


def test_a_clang_that_we_kill_leaves_no_draft(project):
    """No option names the output here, so only its open files show the draft."""
    project.write("a.cpp", HEAVY)
    output = project.wrap("--memory", "60M", need("clang++"), "-S", "a.cpp", status=None)
    assert project.journal("too_large"), output
    assert not [name for name in files(project) if name.endswith(".tmp")]


def is_restartable(project, line):
    tool, *arguments = shlex.split(line.format(project.root))
    project.wrap(need(tool), *arguments)
    [phase] = project.journal("phase")
    return phase["restartable"]


@pytest.mark.parametrize(
    "arguments",
    [
        "-o in.o in.o",
        "-o ./in.o in.o",
        "-o {}/in.o out/../in.o",
        "--output=in.o link.o",
        "-oin.o hard.o",
        "-o in.o @options",
        "-o in.o script.ld",
        "-o in.o --whole-archive thin.a",
        "-o in.o -L. -l:in.o",
    ],
)
def test_a_link_in_place_is_never_restarted(project, inputs, arguments):
    os.symlink("in.o", project.root / "link.o")
    os.link(project.root / "in.o", project.root / "hard.o")
    project.write("options", "./in.o")
    project.write("script.ld", "INPUT(in.o)")
    project.run("ar", "rcT", "thin.a", "in.o")
    assert not is_restartable(project, f"ld.lld -r {arguments}")


def test_an_ordinary_relink_is(project, inputs):
    project.write("libx.so", "from an earlier build")
    assert is_restartable(project, "ld.lld -shared -soname libx.so -o libx.so in.o")
