"""The audit, with real processes on a real pool. Each call of `run` is one audit."""

import contextlib
import os
import subprocess
import sys

import psutil
import pytest

from jobserver.make.audit import Audit
from jobserver.make.pool import FIRST_QUIET_FD, OwnPool
from tests.e2e.harness import wait_until

CAP = 4
PLENTY = 6  # audits, more than any correction takes


@pytest.fixture
def pool(tmp_path):
    with contextlib.closing(OwnPool(str(tmp_path))) as made:
        made.settle(load=1, tokens=CAP - 1)
        yield made


@pytest.fixture
def start():
    """Starts a process, and returns its pid once it has printed a line. It ends with its stdin."""
    with contextlib.ExitStack() as stack:

        def start_one(*command):
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            stack.enter_context(process).stdout.readline()
            return process.pid

        yield start_one


def take(pool, count):
    os.read(pool.fd, count)
    pool.gather(CAP, load=1, waiting=0)
    assert pool.out == count


def out_after(audits, pool, makes=(), suspects=()):
    audit = Audit(pool)
    for _ in range(audits):
        audit.run(makes, lambda: list(suspects))
    return pool.out


def parent_of(start, children, first="true"):
    return start("bash", "-c", f"{first}; {'cat <&0 & ' * children}echo; wait")


def test_lost_tokens_come_back_but_not_at_the_first_sight(pool):
    take(pool, 2)
    assert out_after(2, pool) == 2
    assert out_after(3, pool) == 0


def test_a_make_keeps_one_for_each_child_after_its_first(pool, start):
    take(pool, 3)
    assert out_after(PLENTY, pool, makes=[parent_of(start, 3)]) == 2


def test_tokens_that_were_made_up_are_counted(pool, start):
    assert out_after(PLENTY, pool, makes=[parent_of(start, 3)]) == 2


def test_a_count_that_is_right_in_between_is_left_alone(pool):
    audit = Audit(pool)
    for out in (1, 1, 0, 1, 1):
        pool.out = out
        audit.run([], list)
    assert pool.out == 1


def test_a_process_that_opened_the_fifo_itself_may_hold_tokens(pool, start):
    holder = start("sh", "-c", f"exec 3<>{pool.path}; echo; exec cat")
    take(pool, 1)
    assert out_after(PLENTY, pool, suspects=[holder]) == 1


@pytest.mark.parametrize(("children", "out"), [(1, 0), (2, 1)])
def test_one_that_inherited_it_must_have_parallel_work_to_show(pool, start, children, out):
    heir = parent_of(start, children, f"exec {FIRST_QUIET_FD}<>{pool.path}")
    take(pool, 1)
    assert out_after(PLENTY, pool, suspects=[heir]) == out


def test_a_script_keeps_its_token_until_it_ends(pool, start):
    opened = f"os.dup2(fd := os.open({pool.path!r}, os.O_RDWR), {FIRST_QUIET_FD}); os.close(fd)"
    script = start(sys.executable, "-c", f"import os; {opened}; print(flush=True); os.read(0, 1)")
    take(pool, 1)
    assert out_after(PLENTY, pool, suspects=[script]) == 1
    process = psutil.Process(script)
    process.kill()
    wait_until(lambda: process.status() == psutil.STATUS_ZOMBIE, "it has ended")
    assert out_after(PLENTY, pool, suspects=[script]) == 0


def test_a_make_with_no_gate_keeps_the_tokens_of_jobs_that_wait(pool, start, tmp_path):
    (tmp_path / "Makefile").write_text("all:; @echo; cat")
    make = start("bash", "-c", f"exec make -sC {tmp_path} {FIRST_QUIET_FD}<>{pool.path}")
    take(pool, 2)
    assert out_after(PLENTY, pool, suspects=[make]) == 2
