"""The folder of journals: one file a run, of which only the newest are kept."""

import contextlib
import os
import sys
import time

from jobserver.system.folders import state_folder

SUFFIX = ".jsonl"
# Builds with nothing to do are counted apart, so that they never push out a real one.
IDLE_SUFFIX = ".idle" + SUFFIX
MOST_RUNS = 20
MOST_IDLE_RUNS = 3
_MOST_BYTES_IN_ALL = 512 << 20


def runs_folder() -> str:
    return os.path.join(state_folder(), "runs")


def new_name(started: float) -> str:
    clock = time.strftime("%Y%m%d-%H%M%S", time.gmtime(started))
    return f"{clock}-{int(started % 1 * 1000):03}{os.urandom(2).hex()}"


def name_of(path: str) -> str:
    return os.path.basename(path).removesuffix(IDLE_SUFFIX).removesuffix(SUFFIX)


def recorded() -> list[str]:
    """The journals' paths, newest first."""
    folder = runs_folder()
    try:
        names = os.listdir(folder)
    except OSError:
        return []
    return [os.path.join(folder, n) for n in sorted(names, reverse=True) if n.endswith(SUFFIX)]


def is_live(path: str) -> bool:
    """Whether its wrapper still holds the lock, which the kernel frees however that ends."""
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def prune() -> None:
    room = {False: MOST_RUNS, True: MOST_IDLE_RUNS}
    size = 0
    for path in recorded():
        with contextlib.suppress(OSError):
            idle = path.endswith(IDLE_SUFFIX)
            room[idle] -= 1
            size += os.stat(path).st_size
            if (room[idle] < 0 or size > _MOST_BYTES_IN_ALL) and not is_live(path):
                os.unlink(path)
