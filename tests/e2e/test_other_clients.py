"""Build tools and programs that do not speak GNU make 4.2's protocol, or speak it their own way."""

import json
import os

import pytest

from tests.e2e.harness import JOBSERVER, through_python, wait_until
from tests.toolchain import CMAKES, MAKES, need, versioned

CAP = 3
WRAP = ("--cpus", CAP)
NAP = f"meet {CAP} to 0 0.1"
OWN_DEFAULTS = """#include <stdlib.h>
const char *__asan_default_options(void) { return "exitcode=42:detect_leaks=0"; }
int main(int count, char **words) { return ((volatile char *)malloc(1))[count + 1]; }
"""


def bsd_makefile(project, name, sources):
    rules = "".join(f"{s}.o:\n\t@{project.command('work')} {s} -o {s}.o\n" for s in sources)
    return project.write(name, f"all: {' '.join(f'{s}.o' for s in sources)}\n{rules}")


@pytest.mark.parametrize(("flags", "expected"), [(["-j9"], CAP), (["-j2"], 2), ([], 1)], ids=str)
@pytest.mark.parametrize("parent", ["bmake", "make"])
def test_bmake_below_another_make(project, parent, flags, expected):
    sources = project.sources(7, f"meet {expected} to 0 0.1")
    bsd_makefile(project, "sub.mk", sources)
    bmake = versioned("bmake-system")
    if parent == "bmake":
        project.write("Makefile", "all: .MAKE\n\t@${MAKE} -f sub.mk\n")
        project.wrap(*WRAP, bmake, *flags)
    else:
        project.write("Makefile", f"all:; @{bmake} {' '.join(flags)} -f sub.mk\n")
        project.wrap(*WRAP, "make", *flags)
    project.assert_built(sources)
    assert project.most_at_once() == expected


@pytest.mark.parametrize("make", MAKES)
@pytest.mark.parametrize(("flags", "expected"), [("-j1", 1), ("-s -j9", CAP)])
def test_gnumakeflags(project, make, flags, expected):
    script = f"meet {expected} to 0 0.1"
    project.makefile(project.sources(4, script, "sub{}.cpp"), "work", name="sub.mk")
    project.makefile(project.sources(4, script), "work", "all: sub\nsub:; $(MAKE) -f sub.mk\n")
    project.wrap(*WRAP, versioned(make), env={"GNUMAKEFLAGS": flags})
    assert project.most_at_once() == expected


@pytest.mark.parametrize("option", ["--qui", "--verb"])
def test_a_ninja_option_that_we_do_not_know(project, option):
    project.ninja_file(project.sources(7, NAP), "work")
    project.wrap(*WRAP, versioned("ninja-1.13.2"), option, "-j9")
    assert project.most_at_once() == CAP


def test_an_option_that_ninja_does_not_know_either(project):
    project.ninja_file(project.sources(1, ""))
    assert "unrecognized option" in project.wrap("ninja", "--no-such-option", status=1)
    assert not project.starts()


@pytest.mark.parametrize("cmake", CMAKES)
@pytest.mark.parametrize("flags", ["-j8", "--parallel 8", "-C Debug -j 8"])
def test_ctest(project, cmake, flags):
    tests = (f"add_test({name} {project.bin}/work {name})\n" for name in project.sources(7, NAP))
    project.write("CTestTestfile.cmake", "".join(tests))
    ctest = os.path.join(os.path.dirname(versioned(cmake)), "ctest")
    assert "100% tests passed" in project.wrap(*WRAP, ctest, *flags.split())
    assert project.most_at_once() == CAP


@pytest.mark.parametrize("options", [[], ["--keep-j"]], ids=str)
def test_rustc_under_python_prints_nothing(project, options):
    project.write("a.rs", "pub fn f() {}\n")
    rustc = through_python(need("rustc"), "--crate-type=lib", "a.rs")
    assert project.wrap("-q", *options, *rustc) == ""


def test_cargo_hears_of_a_crates_metadata_while_rustc_still_runs(project):
    rustc = project.root / "rustc"
    os.link(project.bin / "work", rustc)
    source = project.write(
        "a.rs", f"say {json.dumps({'emit': 'metadata'}).replace(' ', '')} until go"
    )
    line = f"{rustc} --json=diagnostic-short,artifacts {source} 2>heard"
    build = project.start(*JOBSERVER, "sh", "-c", line)
    heard = project.root / "heard"
    wait_until(lambda: heard.exists() and "metadata" in heard.read_text(), "cargo has heard")
    assert project.running()
    project.write("go", "")
    project.finish(build)
    assert heard.read_text().count("metadata") == 1 == len(project.journal("phase"))


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("./a", 42),
        ("ASAN_OPTIONS=exitcode=43 ./a", 43),
        ("env -i ./a", 42),
        ("export ASAN_OPTIONS=; PATH=. a", 42),
    ],
)
def test_a_sanitized_program_keeps_its_own_options(project, line, status):
    project.run(need("gcc"), "-fsanitize=address", project.write("a.c", OWN_DEFAULTS), "-o", "a")
    assert "heap-buffer-overflow" in project.wrap("sh", "-c", line, status=status)
