"""Looks at the build's processes. A process that is gone reads as having nothing.

These are read up to a hundred times a second, where psutil costs five times as much.
"""

import contextlib
import functools
import os
import re
import resource
import time
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

_KERNEL_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")
_PARENTS_READ_A_SECOND = 10
_GATE_FILE = rb"/(?:gate-[0-9a-f-]+|libjobserver-gate)\.so"
_PR_SET_CHILD_SUBREAPER = 36


class CpuTime(NamedTuple):
    """Seconds, summed over threads."""

    ran: float = 0.0
    starved: float = 0.0  # ready to run, but waiting for a CPU or for a quota


def cpu_time(pids: Iterable[int], one_thread: bool = False) -> CpuTime:
    ran = starved = 0
    for pid in pids:
        for thread in (pid,) if one_thread else threads_of(pid):
            if fields := read(f"/proc/{pid}/task/{thread}/schedstat").split():
                ran, starved = ran + int(fields[0]), starved + int(fields[1])
    return CpuTime(ran / 1e9, starved / 1e9)


def cpu_seconds_of_descendants(except_below: Container[int] = ()) -> float:
    """Of all that this process has started, daemons that still run included."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    return ended.ru_utime + ended.ru_stime + cpu_seconds_of(descendants(os.getpid(), except_below))


def cpu_seconds_of(pids: Iterable[int]) -> float:
    """Of these processes, and of the children that they have waited for."""
    ticks = sum(int(field) for pid in pids for field in status_of(pid)[11:15])
    return ticks / os.sysconf("SC_CLK_TCK")


def status_of(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat that follow the name."""
    return read(f"/proc/{pid}/stat").rpartition(b") ")[2].split()


def state_of(pid: int | str) -> bytes:
    """The letter that ps shows, for a process or a thread."""
    return read(f"/proc/{pid}/stat").rpartition(b") ")[2][:1]


def is_asleep(pid: int) -> bool:
    return state_of(pid) not in (b"R", b"D")


def exists(pid: int | str) -> bool:
    """True until its parent has collected its exit status."""
    return os.path.exists(f"/proc/{pid}")


def program_of(pid: int) -> str:
    """The name of its executable."""
    try:
        return os.path.basename(os.readlink(f"/proc/{pid}/exe"))
    except OSError:  # as for another user's
        return os.fsdecode(read(f"/proc/{pid}/comm").strip())


def environment_of(pid: int) -> dict[str, str]:
    """As it was when the process started."""
    entries = os.fsdecode(read(f"/proc/{pid}/environ", whole=True)).split("\0")
    return dict(entry.partition("=")[::2] for entry in reversed(entries) if entry)


def has_gate(pid: int) -> bool:
    return bool(re.search(_GATE_FILE, read(f"/proc/{pid}/maps", whole=True)))


def threads_of(pid: int) -> list[str]:
    try:
        return os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []


def children_of(pid: int) -> list[int]:
    if not _KERNEL_LISTS_CHILDREN:
        return list(
            _children_by_parent(int(time.monotonic() * _PARENTS_READ_A_SECOND)).get(pid, ())
        )
    lists = (read(f"/proc/{pid}/task/{thread}/children", whole=True) for thread in threads_of(pid))
    return [int(child) for children in lists for child in children.split()]


def sleeps_with_only(pid: int, known_children: set[int]) -> bool:
    """Counting would not do: a new child may have taken the place of one that has just ended."""
    return is_asleep(pid) and known_children.issuperset(children_of(pid))


def descendants(pid: int, except_below: Container[int] = ()) -> list[int]:
    """Parents come first. Those in `except_below` are left out, with their own descendants."""
    found = [pid]
    for parent in found:
        found += (child for child in children_of(parent) if child not in except_below)
    return found[1:]


@functools.lru_cache(maxsize=1)
def _children_by_parent(_moment: int) -> dict[int, list[int]]:
    """This reads every process of the host, so one answer serves for a moment."""
    children: dict[int, list[int]] = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        children.setdefault(parent_of(pid), []).append(pid)
    return children


def parent_of(pid: int) -> int:
    fields = status_of(pid)
    return int(fields[1]) if fields else 0


def ancestors(pid: int) -> Iterator[int]:
    """Up to, but not including, this process."""
    while (pid := parent_of(pid)) > 1 and pid != os.getpid():
        yield pid


def runs_below(pid: int, program: bytes) -> bool:
    return any(read(f"/proc/{above}/comm").rstrip() == program for above in ancestors(pid))


def open_files(pid: int) -> Iterator[tuple[int, str]]:
    with contextlib.suppress(OSError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                yield int(name), os.readlink(f"/proc/{pid}/fd/{name}")


def adopt_orphans() -> None:
    """Stay the ancestor of every daemon that the build starts."""
    import ctypes

    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def read(path: str, whole: bool = False) -> bytes:
    """Pass `whole` for a long list, which the kernel gives a page at a time."""
    try:
        fd = os.open(path, os.O_RDONLY)
    except OSError:
        return b""
    try:
        return b"".join(iter(lambda: os.read(fd, 65536), b"")) if whole else os.read(fd, 65536)
    except OSError:
        return b""
    finally:
        os.close(fd)
