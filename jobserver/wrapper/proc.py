"""What /proc says of a process that has not described itself at the gate."""

import os
from collections.abc import Iterator

from jobserver.system import processes


def all_pids() -> Iterator[int]:
    """Of the whole host."""
    return map(int, filter(str.isdigit, os.listdir("/proc")))


def arguments_of(pid: int) -> list[str]:
    words = processes.read(f"/proc/{pid}/cmdline", whole=True)
    return os.fsdecode(words).removesuffix("\0").split("\0")


def folder_of(pid: int) -> str:
    """Where it works. Empty if it has ended, or is another user's."""
    try:
        return os.readlink(f"/proc/{pid}/cwd")
    except OSError:
        return ""
