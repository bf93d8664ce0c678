"""Limits that a build puts on its own ninja, and other programs of that name."""

import os
import sys

import pytest

from tests.toolchain import need, versioned

FIFO = "--jobserver-auth=fifo:$PWD/pool"
PIPE = "--jobserver-auth=8,9"
CLIENTS = [("ninja-1.13.2", FIFO), ("ninja-pypi-1.13", FIFO), ("ninja-pypi-1.11", PIPE)]

# It runs three jobs at once, in its own process group, and knows none of ninja's options.
OTHER_NINJA = r"""
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int argc, char **argv) {
  int status, failed = 0;
  if (argc != 4) return 64;
  for (int job = 1; job < argc; job++)
    if (!fork()) _exit(execl("/bin/sh", "sh", "-c", argv[job], NULL));
  while (wait(&status) > 0) failed += WIFSIGNALED(status) ? 10 : status != 0;
  return failed;
}
"""


def with_own_pool(project, cap, tokens, flags, ninja):
    project.run("mkfifo", "pool")
    line = f"exec 8<>pool 9<>pool; printf '{'+' * tokens}' >&9; MAKEFLAGS=\"{flags}\" {ninja}"
    project.run(sys.executable, "-m", "jobserver", "--cpus", cap, "sh", "-c", line)
    return project.most_at_once()


@pytest.mark.parametrize(("ninja", "auth"), CLIENTS)
@pytest.mark.parametrize(("cap", "tokens", "expected"), [(4, 0, 1), (4, 1, 2), (2, 5, 2)])
def test_the_builds_own_pool_is_obeyed_within_the_cap(project, ninja, auth, cap, tokens, expected):
    project.ninja_file(project.sources(6, f"meet {expected} to 0 0.05"))
    assert with_own_pool(project, cap, tokens, f"-j {auth}", versioned(ninja)) == expected


def test_also_where_our_own_offer_follows_it(project):
    project.ninja_file(project.sources(4, "to 0 0.05"))
    flags = f"-j {FIFO} -- --jobserver-auth=fifo:$JOBSERVER_FIFO"
    assert with_own_pool(project, 4, 0, flags, versioned("ninja-1.13.2")) == 1


@pytest.mark.parametrize(("ninja", "options"), [("ninja-1.12.1", ""), ("ninja-1.13.2", "-j2")])
def test_a_ninja_that_would_not_join_that_pool_fills_the_cap(project, ninja, options):
    project.ninja_file(project.sources(6, "meet 4"))
    assert with_own_pool(project, 4, 0, f"-j {FIFO}", f"{versioned(ninja)} {options}") == 4


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs a CPU to leave out")
def test_a_ninja_that_is_pinned_to_fewer_cpus_keeps_its_own_width(project):
    project.ninja_file(project.sources(6, "meet 2 to 0 0.05"))
    pinned = [need("taskset"), "-c", min(os.sched_getaffinity(0))]
    project.wrap("--cpus", 4, *pinned, versioned("ninja-system"))
    assert project.most_at_once() == 2


def test_another_program_named_ninja_keeps_its_arguments_and_its_jobs_take_turns(project):
    project.run(need("gcc"), project.write("other.c", OTHER_NINJA), "-o", "ninja")
    sources = [project.write("bad.cpp", "exit 1"), *project.sources(2, "to 0 0.05")]
    jobs = [f"{project.command('work')} {source} -o {source}.o" for source in sources]
    project.wrap("--cpus", 1, "./ninja", *jobs, status=1)
    project.assert_built(sources[1:])
    assert project.most_at_once("f") == 1
