"""A tool runs wider than it was told only if it asked to be parallel at all."""

import shlex

import pytest

from tests.e2e.harness import JOBSERVER, through_python
from tests.toolchain import MAKES, NINJAS, need, versioned

CAP = 3
WRAP = ("--cpus", CAP)
NAP = "to 0 0.1"
# Side by side, `clean` would remove what `all` has made.
RELIES_ON_ORDER = """.PHONY: clean all rebuild
rebuild: clean all
clean:; @sleep 0.2; rm -f program
all:; @touch program
again:; @$(MAKE) clean all
overrides:; @$(MAKE) $(MAKEOVERRIDES) rebuild
"""


@pytest.mark.parametrize("make", MAKES)
@pytest.mark.parametrize("options", [[], ["--no-gate", "--memory", "7G"]], ids=["gate", "no gate"])
@pytest.mark.parametrize("line", ["{}", "{} clean all", "{} again", "{} -f remade.make"])
def test_a_make_with_no_j_stays_serial(project, make, options, line):
    project.write("Makefile", RELIES_ON_ORDER)
    project.write("remade.make", "top:; @$(MAKE) rebuild\n-include made\nmade:; @touch made\n")
    project.wrap(*WRAP, *options, "sh", "-c", line.format(versioned(make)))
    assert (project.root / "program").exists()


@pytest.mark.parametrize("make", MAKES)
@pytest.mark.parametrize(
    "line",
    [
        "{} overrides V=1",
        'MAKEFLAGS="$MAKEFLAGS -k" {}',
        "ninja -f steps.ninja",
        "env -u LD_PRELOAD {}",
    ],
)
def test_so_it_does_wherever_it_runs(project, make, line):
    project.write("Makefile", RELIES_ON_ORDER)
    project.steps([versioned(make)])
    project.wrap(*WRAP, "sh", "-c", line.format(versioned(make)))
    assert (project.root / "program").exists()


def test_so_it_does_under_another_user(public):
    public.write("Makefile", RELIES_ON_ORDER)
    nobody = [need("setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups"]
    assert public.wrap("-q", *WRAP, *nobody, "make") == ""
    assert (public.root / "program").exists()


def write_crate(project, build_script):
    project.write("Cargo.toml", "[package]\nname = 'a'\nedition = '2021'\n")
    project.write("src/lib.rs", "")
    project.write("build.rs", f"fn main() {{ {build_script} }}")


def test_so_it_does_in_a_build_script_of_cargo(project):
    project.write("Makefile", RELIES_ON_ORDER)
    write_crate(project, 'std::process::Command::new("make").status().unwrap();')
    project.wrap(*WRAP, need("cargo"), "check", "--offline")
    assert (project.root / "program").exists()


@pytest.mark.parametrize("make", MAKES)
def test_a_plain_makefile_sees_the_flags_that_it_would_without_us(project, make):
    show = "$(info [$(MAKEFLAGS)])\nall:; @echo '[$(MAKEFLAGS)] [$(MAKEOVERRIDES)]'\n"
    project.write("sub.make", show)
    project.write("Makefile", f"MAKEFLAGS += -r\n{show}\t@$(MAKE) -f sub.make B=2\n")
    command = [versioned(make), "-k", "A=1"]
    assert project.wrap("-q", *command) == project.run(*command)


@pytest.mark.parametrize("make", MAKES)
@pytest.mark.parametrize("flag", ["-j", "-j2"])
@pytest.mark.parametrize("recipe", ["$(MAKE)", "{make}", "+{python} {make}"])
def test_a_make_below_a_parallel_one_is_parallel_if_it_would_be_without_us(
    project, make, flag, recipe
):
    recipe = recipe.format(make=versioned(make), python=shlex.join(through_python()))
    project.write("Makefile", f"all:; {recipe} -f sub.make\n")
    project.write("sub.make", "all:; @echo '[$(filter -j%,$(MAKEFLAGS))]'")
    is_parallel = f"[{flag}]" in project.run(versioned(make), flag)
    project.makefile(
        project.sources(4, f"meet {CAP if is_parallel else 1} {NAP}"), "work", name="sub.make"
    )
    project.run(*JOBSERVER, *WRAP, versioned(make), flag)
    assert project.most_at_once() == (CAP if is_parallel else 1)


@pytest.mark.parametrize("make", MAKES)
def test_a_parallel_make_below_a_plain_one_fills_the_cap(project, make):
    project.makefile(project.sources(5, f"meet {CAP} {NAP}"), "work", name="sub.make")
    project.write("Makefile", "all:; @$(MAKE) -j2 -f sub.make\n")
    project.wrap(*WRAP, versioned(make))
    assert project.most_at_once() == CAP


@pytest.mark.parametrize(
    ("make", "auth"), [*((make, "8,9") for make in MAKES), ("make-4.4.1", "fifo:$PWD/pool")]
)
@pytest.mark.parametrize(("tokens", "expected"), [(0, 1), (1, 2), (9, CAP)])
@pytest.mark.parametrize("before", ["", "$MAKEFLAGS "], ids=["set", "appended"])
def test_a_pool_of_the_builds_own_is_obeyed_within_the_cap(
    project, make, auth, tokens, expected, before
):
    script = f"meet {expected} {NAP}"
    project.makefile(project.sources(4, script, "sub{}.cpp"), "work", name="sub.make")
    project.makefile(project.sources(4, script), "work", "all: sub\nsub:; @$(MAKE) -f sub.make\n")
    fill = f"mkfifo pool; exec 8<>pool 9<>pool; printf '{'+' * tokens}' >&9"
    line = f'{fill}; MAKEFLAGS="{before}-j --jobserver-auth={auth}" {versioned(make)}'
    project.wrap(*WRAP, "sh", "-c", line)
    assert (project.most_at_once(), len(project.starts())) == (expected, 8)


@pytest.mark.parametrize("make", MAKES)
@pytest.mark.parametrize(("flags", "expected"), [([], 1), (["-j2"], 2)], ids=str)
def test_keep_j_through_python_and_sub_makes(project, make, flags, expected):
    for part in "ab":
        sources = project.sources(3, f"meet {expected} {NAP}", part + "{}.cpp")
        project.makefile(sources, name=f"{part}.make")
    project.write("Makefile", "all: a b\na b:; @$(MAKE) -f $@.make\n")
    project.wrap(*WRAP, "--keep-j", *through_python(versioned(make), *flags))
    assert project.most_at_once() == expected


@pytest.mark.parametrize("ninja", [NINJAS[0], "ninja-1.13.2"])
def test_keep_j_leaves_a_plain_make_under_ninja_serial(project, ninja):
    project.makefile(project.sources(4, NAP))
    project.steps(["make"])
    project.wrap(*WRAP, "--keep-j", versioned(ninja), "-f", "steps.ninja")
    assert project.most_at_once() == 1


@pytest.mark.parametrize("tool", ["make", "ninja"])
def test_keep_j_keeps_the_order_though_history_knows_a_longer_file(project, tool):
    sources = [*project.sources(3, NAP), project.write("long.cpp", "to 20 0.5")]
    project.ninja_file(sources)
    project.makefile(sources)
    project.wrap("--cpus", 4, tool, "-j4")
    project.forget()
    project.wrap("--cpus", 1, "--keep-j", tool, "-j2")
    assert "long.cpp" not in project.starts()[:2]  # any two that it starts together race


@pytest.mark.parametrize(("options", "expected"), [(["--keep-j"], 2), ([], 1)], ids=str)
def test_cargo_keeps_its_j_under_keep_j_and_its_j1_always(project, options, expected):
    project.write("f.cpp", f"meet {expected} to 0 0.3")
    project.write("Cargo.toml", "[workspace]\nresolver = '2'\nmembers = ['a', 'b', 'c']\n")
    for crate in "abc":
        project.write(f"{crate}/Cargo.toml", f"[package]\nname = '{crate}'\nedition = '2021'\n")
        project.write(f"{crate}/src/lib.rs", "")
    work = f"{project.bin}/work {project.root}/f.cpp"
    slow = project.script("slow", f'case "$*" in *lib.rs*) {work};; esac\nexec "$@"')
    command = [need("cargo"), "check", "--offline", "-j", expected]
    project.wrap(*WRAP, *options, *command, env={"RUSTC_WRAPPER": slow})
    assert (project.most_at_once(), len(project.starts())) == (expected, 3)


@pytest.mark.parametrize("make", MAKES)
@pytest.mark.parametrize("is_sub_make", [False, True], ids=["top", "sub-make"])
def test_a_make_that_starts_itself_again_keeps_every_slot(project, make, is_sub_make):
    # The second included file appears only after the first, so make starts three times.
    remade = "-include one\none:; @echo '-include two' >one\ntwo:; @touch two\n"
    project.makefile(project.sources(7, f"meet {CAP} {NAP}"), extra=remade)
    project.write("top.make", "all:; @$(MAKE)\n")
    project.wrap(*WRAP, versioned(make), "-j2", *(["-f", "top.make"] if is_sub_make else []))
    assert (project.root / "two").exists()
    assert project.most_at_once() == CAP


@pytest.mark.parametrize(
    ("command", "files", "lines"), [("make", 4, 1), ("make -j1", 3, 0), ("make", 1, 0)]
)
def test_a_make_that_leaves_cpus_idle_for_long_gets_one_line(project, command, files, lines):
    project.makefile(project.sources(files, f"to 1 {14 / files}"))
    assert project.wrap(*WRAP, *command.split()).count("Add -j") == lines
