"""The variables that the command gets."""

import contextlib
import os
import shutil
from collections.abc import Sequence

from jobserver.gate.launchers import DRIVERS, LAUNCHERS
from jobserver.gate.library import Libraries
from jobserver.gate.protocol import ADDED_BITS
from jobserver.system.executables import is_foreign, is_static
from jobserver.toolchains.programs import TOKEN_CLIENTS, Programs, named

COMPILE_THREADS = "TORCHINDUCTOR_COMPILE_THREADS"
# How many ranks this machine has, and which one a process is: torchrun, Open MPI, MPICH.
_RANKS = (
    ("LOCAL_WORLD_SIZE", "LOCAL_RANK"),
    ("OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("MPI_LOCALNRANKS", "MPI_LOCALRANKID"),
)


def inherited() -> dict[str, str]:
    """Ours, less the LC_CTYPE that Python sets under the C locale: it changes gcc's messages."""
    environment = dict(os.environ)
    environment.pop("", None)  # Python cannot pass on a variable with no name
    if environment.get("LC_CTYPE", "").startswith("C.UTF"):
        with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as file:
            entries = (os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0"))
            original = {name: value for name, _, value in entries if name == "LC_CTYPE"}
            del environment["LC_CTYPE"]
            environment |= original
    return environment


def gate_variables(
    environment: dict[str, str], libraries: Libraries, programs: Programs, command: Sequence[str]
) -> dict[str, str]:
    """As attach.c gives any later program, but that the command is always taken for a launcher."""
    compilers = [*DRIVERS, *filter(programs.tool, programs.announced())]
    variables = {
        "JOBSERVER_GATE": libraries.gate,
        "JOBSERVER_GATE_SPARE": libraries.spare,
        "JOBSERVER_AUDIT": libraries.audit,
        "JOBSERVER_GATE_CLIENTS": "/".join(TOKEN_CLIENTS),
        "JOBSERVER_GATE_PROGRAMS": "/".join(programs.announced()),
        "JOBSERVER_GATE_LAUNCHERS": "/".join(LAUNCHERS),
        "JOBSERVER_GATE_COMPILERS": "/".join(compilers),
    }
    program = shutil.which(command[0]) or ""
    if is_foreign(program, libraries.gate):
        return variables
    items = {"LD_PRELOAD": libraries.gate}
    if not is_static(program):
        items["ASAN_OPTIONS"] = "verify_asan_link_order=0"
    elif libraries.audit and named(compilers, *command):
        items["LD_AUDIT"] = libraries.audit
    for name, item in items.items():
        # Ours goes last: a sanitizer's runtime must come first, and fakeroot expects to.
        variables[name] = f"{environment[name]}:{item}" if name in environment else item
    if len(items.keys() - environment.keys()) % 2 == 0:
        variables["JOBSERVER_PADDING"] = ""
    return variables | {"JOBSERVER_ADDED": str(sum(ADDED_BITS[name] for name in items))}


def job_counts(environment: dict[str, str], jobs: int, keep_j: bool) -> dict[str, str]:
    """Builds that guess their own count go by the host, and would pass -j1 or -j128.

    NVCC_THREADS is left alone: it ends up in commands, so a change would rebuild everything.
    """
    most = {COMPILE_THREADS: min(32, jobs)}
    for name in ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL", "CTEST_PARALLEL_LEVEL"):
        if name in environment:
            most[name] = jobs
    counts = {name: str(min(count, _count(environment.get(name)))) for name, count in most.items()}
    return counts if keep_j else counts | {"MAX_JOBS": str(jobs)}


def ranks_compile_threads(environment: dict[str, str], cap: int) -> int | None:
    """A rank's share of the cap, for its pool of Inductor's workers. With 1 it has no pool."""
    for size, rank in _RANKS:
        if size in environment and environment.get(rank, "").isdecimal():
            each, left = divmod(cap, _count(environment[size]))
            share = max(1, each + (int(environment[rank]) < left))
            return min(share, _count(environment.get(COMPILE_THREADS)))
    return None


def _count(text: str | None) -> int:
    usable = text and text.isascii() and text.isdigit() and len(text) < 10
    return (int(text) if text and usable else 0) or 1 << 30
