"""Corrects the count of tokens that are out, after a client died with some or made some up.

Nothing tells us who read a token. But a make holds one for each child after its first, and any
other holder has been alive, with the fifo open, ever since the count stopped adding up.
"""

import os
from collections.abc import Callable, Collection, Iterable

from jobserver.make.pool import FIRST_QUIET_FD, OwnPool
from jobserver.system.processes import children_of, open_files, program_of, threads_of
from jobserver.toolchains.programs import MAKES, named

INTERVAL = 0.5
_CONFIRMATIONS = 3  # audits in a row, since a make is often between a token and its child
_INTERPRETERS = ("python", "perl", "ruby", "bash", "dash")


def tokens_of_makes(makes: Iterable[int]) -> int:
    return sum(max(0, len(children_of(pid)) - 1) for pid in makes)


class Audit:
    """Compares the pool's count with what the build's processes can be holding."""

    def __init__(self, pool: OwnPool) -> None:
        self._pool = pool
        self._errors: list[int] = []
        self._suspects: set[int] | None = None

    def run(self, makes: Collection[int], suspects: Callable[[], list[int]]) -> None:
        """`suspects` lists the processes that might take a token."""
        error = self._pool.out - tokens_of_makes(makes)
        if not error or (self._errors and (error > 0) != (self._errors[-1] > 0)):
            self._errors, self._suspects = [], None
            return
        self._errors = [*self._errors[1 - _CONFIRMATIONS :], error]
        if error > 0 and len(self._errors) > 1:
            is_first_look = self._suspects is None
            candidates = self._suspects or suspects()
            self._suspects = {
                pid
                for pid in candidates
                if pid not in makes and self._may_hold(pid, is_first_look or bool(self._suspects))
            }
            if self._suspects:
                self._errors = [error]  # those that follow it get a fresh look
                return
        if len(self._errors) == _CONFIRMATIONS:
            self._pool.out -= min(self._errors, key=abs)
            self._errors, self._suspects = [], None

    def _may_hold(self, pid: int, was_there: bool) -> bool:
        path = os.path.realpath(self._pool.path)
        descriptors = [fd for fd, target in open_files(pid) if target == path]
        if not descriptors:
            return False
        # A make with no gate has a load limit, and keeps the token of each job that waits for it.
        if min(descriptors) < FIRST_QUIET_FD or named(MAKES, program_of(pid)):
            return True
        # Many processes only inherit the fifo. A client has work in parallel to show
        # for its tokens; only a script may sit on one.
        children = len(children_of(pid))
        if children > 1 or len(threads_of(pid)) > 1:
            return True
        return was_there and not children and program_of(pid).startswith(_INTERPRETERS)
