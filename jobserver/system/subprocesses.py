"""Runs our modules in processes of their own, and bounds the memory that they take together.

The kernel holds each to an allowance (RLIMIT_DATA), and the heavy ones of a build take turns (a
lock on the build's private folder). One that needs more fails, and the build goes on without it.
"""

import contextlib
import fcntl
import os
import resource
import signal
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from subprocess import Popen

# What each may add to a bare Python. docs/limits.md has the sum.
HELPER_BYTES = 21 << 20
COMPANION_BYTES = 7 << 20
CLOSING_BYTES = 32 << 20  # once the others have ended
# CPython raises the second when it has no memory for a call's frame.
OUT_OF_MEMORY = (MemoryError, SystemError)

_RESERVE_BYTES = 3 << 19  # of an allowance: more than one of Python's arenas
_LOOK_SECONDS, _STUCK_SECONDS = 0.005, 5.0  # of CPU time
_PACKAGE_PARENT = os.path.abspath(os.path.join(__file__, "../../.."))
_BOOTSTRAP = (
    f"import sys; sys.path += sys.argv[1:3]; from {__name__} import run_module; "
    "sys.exit(run_module(*sys.argv[3:]))"
)


def module_command(module: str, *arguments: str, allowance: int = 0) -> list[str]:
    """Calls its `main(arguments)`, isolated: the build's PYTHONPATH may shadow any module."""
    python = [sys.executable, "-I", "-S", *(["-B"] if sys.dont_write_bytecode else [])]
    if sys.pycache_prefix:
        python += ["-X", f"pycache_prefix={sys.pycache_prefix}"]
    folders = [_PACKAGE_PARENT, _tomli_parent() or _PACKAGE_PARENT]
    return [*python, "-c", _BOOTSTRAP, *folders, str(allowance), module, *arguments]


def _tomli_parent() -> str:
    """Python 3.10 needs it, and it may not be installed beside us."""
    if sys.version_info < (3, 11):
        from importlib.util import find_spec

        if (tomli := find_spec("tomli")) and tomli.origin:
            return os.path.dirname(os.path.dirname(tomli.origin))
    return ""


def run_module(allowance: str, module: str, *arguments: str) -> int:
    allow(int(allowance))
    try:
        return int(__import__(module, fromlist=["main"]).main(list(arguments)))
    except OUT_OF_MEMORY:
        return 2
    finally:
        allow(0)  # Python drops its signal handlers as it exits


def allow(more: int) -> None:
    """Let this process grow by so many bytes. With 0, lift our limit."""
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.setitimer(signal.ITIMER_PROF, 0)
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
    with contextlib.suppress(OSError, ValueError):  # the user's own limit is lower
        limit = _data_bytes() + more if more else hard
        resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))
        if more:
            _fail_early(limit - _RESERVE_BYTES)


def _fail_early(most: int) -> None:
    """With no memory at all, CPython can loop for ever as it tries to handle the MemoryError."""

    def look(*_: object) -> None:
        nonlocal most
        signal.setitimer(signal.ITIMER_PROF, _STUCK_SECONDS)  # kills us if the looks stop
        if (size := _data_bytes()) > most:
            most = size
            raise MemoryError

    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.signal(signal.SIGVTALRM, look)
    signal.setitimer(signal.ITIMER_VIRTUAL, _LOOK_SECONDS, _LOOK_SECONDS)


def share_allowance() -> Callable[[], None] | None:
    """A `preexec_fn` that leaves a program only what this process has not used."""
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == hard:
        return None
    left = max(1, soft - _data_bytes())
    return lambda: resource.setrlimit(resource.RLIMIT_DATA, (left, hard))


def _data_bytes() -> int:
    with open("/proc/self/statm") as file:
        return int(file.read().split()[5]) * resource.getpagesize()


def start_helper(folder: str, module: str, *arguments: str, **options: Any) -> "Popen[bytes]":
    """Raises BlockingIOError while another helper has the turn. With no `folder`, it is unbound."""
    import subprocess

    if not folder:
        return subprocess.Popen(module_command(module, *arguments), **options)
    with _turn(folder, fcntl.LOCK_NB) as lock:
        command = module_command(module, *arguments, allowance=HELPER_BYTES)
        return subprocess.Popen(command, pass_fds=[lock], **options)


def ask_copy(folder: str, question: Callable[[], str]) -> str:
    """Has a copy of this process answer, as a helper. The answer is empty if it cannot."""
    with contextlib.suppress(OSError), _turn(folder):
        read_end, write_end = os.pipe()
        if not (pid := os.fork()):
            try:
                allow(HELPER_BYTES - COMPANION_BYTES)  # it also copies pages that it shares
                os.write(write_end, question().encode())
            finally:
                os._exit(0)
        os.close(write_end)
        with open(read_end, "rb") as pipe:
            answer = pipe.read()
        os.waitpid(pid, 0)
        return answer.decode()
    return ""


@contextlib.contextmanager
def _turn(folder: str, flags: int = 0) -> Iterator[int]:
    """The turn lasts until every process that has inherited the descriptor has ended."""
    opened = os.open(folder, os.O_RDONLY)
    try:
        # If we were started with stdin or stdout closed, it may have that number.
        lock = fcntl.fcntl(opened, fcntl.F_DUPFD_CLOEXEC, 3)
    finally:
        os.close(opened)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | flags)
        yield lock
    finally:
        os.close(lock)
