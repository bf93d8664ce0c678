"""Finds what holds the memory, for the error about a compile that had too little."""

import os
from collections import Counter

from jobserver.system import processes
from jobserver.system.resident import resident_by_process
from jobserver.wrapper.proc import arguments_of

_SCRIPT_SUFFIXES = (".py", ".pl", ".sh", ".js")


def largest_holder(victim: int, others_bytes: float) -> tuple[str, int]:
    """A name and its bytes. `others_bytes` is all that is in use but for the `victim`'s tree."""
    pids = [os.getpid(), *processes.descendants(os.getpid(), except_below={victim})]
    sizes: Counter[str] = Counter()
    for pid, memory in resident_by_process(pids).items():
        sizes["jobserver" if pid == os.getpid() else _name_of(pid)] += memory.own
    sizes["programs outside the build, or files on tmpfs"] = round(others_bytes) - sizes.total()
    return sizes.most_common(1)[0]


def _name_of(pid: int) -> str:
    """Its program and its script. The rest of a command may hold secrets."""
    words = arguments_of(pid)[1:3]
    scripts = [os.path.basename(word) for word in words if word.endswith(_SCRIPT_SUFFIXES)]
    return " ".join([processes.program_of(pid), *scripts[:1]])
