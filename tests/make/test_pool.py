"""The pool's count of tokens, with a client that acts at the worst moment."""

import contextlib
import os

import pytest

from jobserver.make.pool import OwnPool

CAP = 3


@pytest.fixture
def pool(tmp_path):
    with contextlib.closing(OwnPool(str(tmp_path))) as made:
        made.settle(load=1, tokens=CAP - 1)
        yield made


def take(pool):
    assert os.read(pool.fd, 1) == b"+"


def give_back(pool, count=1):
    os.write(pool.returns_fd, b"+" * count)


def slots_left(pool):
    pool.gather(CAP, load=1, waiting=0)
    return CAP - pool.out


def test_a_token_taken_while_a_return_is_collected_counts_once(pool):
    def make_starts_another_job():
        take(pool)
        return 1

    take(pool)
    give_back(pool)
    pool.collect_returns(make_starts_another_job)
    assert slots_left(pool) == CAP - 1


def test_returning_too_many_does_not_free_what_a_make_holds(pool):
    take(pool)
    take(pool)
    give_back(pool, 20)
    pool.collect_returns(lambda: 1)
    assert slots_left(pool) == CAP - 1
