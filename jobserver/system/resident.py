"""How much memory processes hold, with the pages that they share counted once."""

import os
import re
import time
from collections.abc import Iterable
from typing import NamedTuple

from jobserver.system.processes import parent_of, read

_PAGE = os.sysconf("SC_PAGE_SIZE")
_WORTH_A_LOOK = 2 << 20  # a smaller process counts in full
_LOOK_SHARE = 0.01  # of one CPU for each forked process: the kernel walks all of its pages
_SHARED = re.compile(rb"^Shared_Dirty: +(\d+)", re.MULTILINE)

_looks: dict[int, tuple[int, float]] = {}  # by pid: its shared bytes, and until when we trust that


class Resident(NamedTuple):
    own: int  # anonymous memory: what the kernel cannot take back
    mapped: int  # code and other files


def resident(pid: int) -> Resident | None:
    """None if it is gone."""
    fields = read(f"/proc/{pid}/statm").split()
    total, mapped = map(int, fields[1:3]) if len(fields) > 2 else (0, 0)
    return Resident((total - mapped) * _PAGE, mapped * _PAGE) if total else None


def resident_by_process(pids: Iterable[int]) -> dict[int, Resident]:
    """What a forked process still shares with a parent among `pids` counts as the parent's."""
    found = {pid: memory for pid in pids if (memory := resident(pid))}
    large = {pid: memory.own for pid, memory in found.items() if memory.own > _WORTH_A_LOOK}
    for pid, own in large.items() if len(large) > 1 else ():
        if of_parent := large.get(parent_of(pid)):
            # The kernel calls nothing shared after a vfork, where the two are one and the same.
            shared = own if own == of_parent else min(own, of_parent, _shared_bytes(pid))
            found[pid] = found[pid]._replace(own=own - shared)
    return found


def sum_of_resident_sizes(pids: Iterable[int]) -> int:
    """As ps shows them, with a shared page counted for each process that has it."""
    return sum(sum(memory) for pid in pids if (memory := resident(pid)))


def _shared_bytes(pid: int) -> int:
    now = time.monotonic()
    for old in [each for each, (_, until) in _looks.items() if until < now]:
        del _looks[old]
    if pid not in _looks:
        began = time.thread_time()
        rollup = read(f"/proc/{pid}/smaps_rollup")
        found = _SHARED.search(rollup)
        if not rollup and not resident(pid):
            return 1 << 62  # it has just ended, and holds nothing
        cost = time.thread_time() - began
        _looks[pid] = int(found[1]) << 10 if found else 0, now + cost / _LOOK_SHARE
    return _looks[pid][0]
