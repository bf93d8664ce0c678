"""Starts the command, and sees that signals reach it as they would without us."""

import contextlib
import errno
import os
import resource
import select
import signal
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from jobserver.errors import JobserverError
from jobserver.system.processes import descendants

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_PASSED_SIGNALS = (*ENDING_SIGNALS, signal.SIGUSR1, signal.SIGUSR2, signal.SIGTSTP)
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_WITNESS_SECONDS = 0.05
_WITNESS_WAS_HIT = os.WEXITED | os.WSTOPPED | os.WNOHANG | os.WNOWAIT
_OOM_HANDICAP = 300  # thousandths of the limit: more than the wrapper ever holds

# The janitor's script. Its input is the command's pid, then lines of paused pids.
# Last it relays returned tokens, for as long as a daemon still has the pool open.
_JANITOR = """
read -r command
while read -r line; do paused=$line; [ "$line" = done ] && command= paused=; done
[ -z "$paused" ] || kill -CONT $paused
[ -z "$command" ] || kill -TERM $command
rm -rf "$0"
exec cat <&3
"""


def spawn(argv: Sequence[str], environment: Mapping[str, str], blocked: Iterable[int]) -> int:
    signals: dict[str, Any] = {"setsigdef": _IGNORED_BY_PYTHON, "setsigmask": blocked}
    try:
        try:
            return os.posix_spawnp(argv[0], [*argv], environment, **signals)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            # A shell runs a script that has no #! line, so we do too.
            through_shell = ["sh", "-c", 'exec "$@"', "sh", *argv]
            return os.posix_spawn("/bin/sh", through_shell, environment, **signals)
    except OSError as error:
        raise launch_error(argv[0], error) from None


@contextlib.contextmanager
def sooner_killed_than_us() -> Iterator[None]:
    """What starts in here is the OOM killer's choice before the wrapper, however small it is.

    Without privileges we can only raise a score, or put our own back.
    """
    try:
        fd = os.open("/proc/self/oom_score_adj", os.O_RDWR)
        ours = int(os.read(fd, 16))
        os.pwrite(fd, b"%d" % min(1000, ours + _OOM_HANDICAP), 0)
    except OSError:
        yield
        return
    yield
    with contextlib.suppress(OSError):
        os.pwrite(fd, b"%d" % ours, 0)
    os.close(fd)


def signal_tree(pid: int, number: int) -> None:
    """`pid` must still be the same process: our child, or one whose connection is open."""
    for each in (pid, *descendants(pid)):
        with contextlib.suppress(OSError):
            os.kill(each, number)


def replace_with(argv: Sequence[str], environment: Mapping[str, str]) -> None:
    for number in _IGNORED_BY_PYTHON:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], list(argv), environment)
    except OSError as error:
        raise launch_error(argv[0], error) from None


def launch_error(program: str, error: OSError) -> JobserverError:
    if error.errno in (errno.ENOENT, errno.ENOTDIR):
        fix = "Check its spelling and PATH"
        if "=" in program.partition(" ")[0]:
            fix = "Set variables before `jobserver`, or after `jobserver env`"
        elif " " in program and not program.startswith(("/", ".")):
            fix = "Give it without quotes, or after `jobserver sh -c`"
        return JobserverError(f"{program}: command not found. {fix}.", 127)
    return JobserverError(f"{program}: cannot run it: {error.strerror}. Is it executable?", 126)


def end_as(status: int) -> NoReturn:
    """End with a wait status. For a signal we die of it too, as shells expect."""
    if not os.WIFSIGNALED(status):
        os._exit(os.WEXITSTATUS(status))  # all is closed, and Python's own exit takes 10 ms
    number = os.WTERMSIG(status)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError, ValueError):
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    os._exit(128 + number)  # the first process of a container cannot signal itself


class _Shell:
    """A shell that waits on a pipe from us."""

    def __init__(self, script: str, name: str, files: Mapping[int, int], own_group: bool) -> None:
        read_end, self._pipe = os.pipe()
        actions: list[tuple[int | str, ...]] = [(os.POSIX_SPAWN_DUP2, read_end, 0)]
        actions += [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (1, 2)]
        actions += [(os.POSIX_SPAWN_DUP2, source, target) for target, source in files.items()]
        # Not setsid, which conda's Pythons lack.
        group: dict[str, Any] = {"setpgroup": 0} if own_group else {}
        try:
            self.pid = os.posix_spawn(
                "/bin/sh",
                ["sh", "-c", script, name],
                {"PATH": os.defpath},
                file_actions=actions,
                **group,
            )
        finally:
            os.close(read_end)

    def tell(self, words: Iterable[object]) -> None:
        with contextlib.suppress(OSError):
            os.write(self._pipe, f"{' '.join(map(str, words))}\n".encode())

    def hang_up(self) -> None:
        os.close(self._pipe)

    def end(self) -> None:
        with contextlib.suppress(OSError):
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
        self.hang_up()


class Janitor(_Shell):
    """Cleans up if the wrapper is killed: it resumes what was paused, and ends the command."""

    def __init__(self, folder: str, tokens_fd: int | None, returns_path: str | None) -> None:
        self._returns = os.open(returns_path or os.devnull, os.O_RDONLY)
        files = {3: self._returns}
        tokens = os.dup(tokens_fd) if tokens_fd is not None else None
        if tokens is not None:
            files = {1: tokens, **files}
        super().__init__(_JANITOR, folder, files, own_group=True)
        if tokens is not None:
            os.close(tokens)

    def retire(self) -> None:
        """Call once the pool is closed."""
        poll = select.poll()
        poll.register(self._returns, select.POLLIN)
        if poll.poll(0):  # no writer is left
            self.end()
        else:
            self.tell(["done"])
            self.hang_up()


class Signals:
    """Collects our signals on a descriptor, and passes on those that were sent to us alone.

    A signal to the process group has already reached the command, and a second copy would cut
    short make's clean-up. A signal does not say how it was sent. So we keep an idle shell, the
    witness, in our process group: if the signal has hit that shell too, it went to the group.
    """

    def __init__(self) -> None:
        self.fd, write_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)
        wanted = [n for n in _PASSED_SIGNALS if signal.getsignal(n) is not signal.SIG_IGN]
        for number in (*wanted, signal.SIGCHLD):
            signal.signal(number, _wake)
        # The command keeps the mask that we were given, but we must hear of its end.
        self.blocked = signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD, *wanted])
        self._witness = self._new_witness()

    @staticmethod
    def _new_witness() -> _Shell:
        return _Shell("ulimit -c 0; read -r _", "jobserver-witness", {}, own_group=False)

    @property
    def witness_pid(self) -> int:
        return self._witness.pid

    def received(self) -> list[int]:
        numbers = self._read()
        if not numbers and os.waitid(os.P_PID, self._witness.pid, _WITNESS_WAS_HIT):
            # Either something hit the witness alone, or our own copy is still on its way.
            time.sleep(_WITNESS_SECONDS)
            if not (numbers := self._read()):
                self._replace_witness()
        return numbers

    def _read(self) -> list[int]:
        with contextlib.suppress(BlockingIOError):
            return [number for number in os.read(self.fd, 256) if number != signal.SIGCHLD]
        return []

    def pass_on(self, number: int, pid: int) -> bool:
        """Returns whether the whole process group had the signal."""
        deadline = time.monotonic() + _WITNESS_SECONDS
        while (
            not (seen := os.waitid(os.P_PID, self._witness.pid, _WITNESS_WAS_HIT))
            and time.monotonic() < deadline
        ):
            time.sleep(0.002)
        went_to_group = seen is not None and seen.si_status % 128 == number
        if seen:
            self._replace_witness()
        if not went_to_group:
            os.kill(pid, number)
        return went_to_group

    def _replace_witness(self) -> None:
        self._witness.end()
        self._witness = self._new_witness()

    @staticmethod
    def suspend() -> None:
        """Returns when we are continued."""
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, _wake)

    def close(self) -> None:
        self._witness.end()


def _wake(_number: int, _frame: object) -> None:
    """The wake-up descriptor carries the signal to the main loop."""
