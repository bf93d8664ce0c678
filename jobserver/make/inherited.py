"""Whose token pool a process of the build has been handed."""

import os
import stat
from collections.abc import Container
from enum import Enum

from jobserver.make.makeflags import parse_makeflags, unescape
from jobserver.make.pool import Pool


class Inherited(Enum):
    NONE = "none"
    OURS = "ours"
    FOREIGN = "foreign"  # the build has made it, to set a limit of its own
    CLOSED = "closed"  # MAKEFLAGS names one that the process cannot reach


def inherited_pool(pid: int, makeflags: str, ours: Pool, gates_fds: Container[int]) -> Inherited:
    """`gates_fds` were closed until the gate took those numbers."""
    if not (auths := parse_makeflags(makeflags).auths):
        return Inherited.NONE
    auth = unescape(auths[-1])
    reader = auth.partition(",")[0]
    if auth.startswith("fifo:"):
        path = os.path.join(f"/proc/{pid}/cwd", auth.removeprefix("fifo:"))
    elif reader.isascii() and reader.isdigit() and int(reader[:10]) not in gates_fds:
        path = f"/proc/{pid}/fd/{reader}"
    else:
        return Inherited.CLOSED
    try:
        found = os.stat(path)
    except OSError:
        return Inherited.CLOSED
    if os.path.samestat(found, os.fstat(ours.fd)):
        return Inherited.OURS
    return Inherited.FOREIGN if stat.S_ISFIFO(found.st_mode) else Inherited.CLOSED
