"""An nvcc that we give more threads, so that its architectures compile side by side."""

import os

from jobserver.gate.protocol import Exit, Hello, Reply
from jobserver.system import processes
from jobserver.toolchains import nvcc
from jobserver.toolchains.commands import describe_compile
from jobserver.wrapper.server import Connection
from jobserver.wrapper.services import Services
from jobserver.wrapper.sessions.base import Session

_FLAGS = "NVCC_APPEND_FLAGS"


class NvccSession(Session):
    """It takes no slot: each architecture waits for one, and for memory, as any phase does.

    With threads, nvcc prints an error once for each architecture that meets it, and always exits
    255. So its output is held back, and after a failure it runs again as it was typed.
    """

    def __init__(
        self, services: Services, connection: Connection, hello: Hello, threads: int, flags: str
    ) -> None:
        super().__init__(services, connection, hello.job)
        raised: Reply = []
        self._as_typed: Reply = []  # empty once it is not to run again
        for index, word in nvcc.arguments_for_threads(hello.argv, threads).items():
            raised += ["argument", index, word]
            self._as_typed += ["argument", index, hello.argv[index]]
        if not raised:
            raised = ["prepend", _FLAGS, f"--threads={threads}", " "]
            self._as_typed = ["set", _FLAGS, flags]
        self.register()
        connection.send("go", *raised, "watch", "hold", 1, "hold", 2)

    def on_unrepeatable(self) -> None:
        self._as_typed = []

    def on_exit(self, ending: Exit) -> None:
        as_typed, self._as_typed = self._as_typed, []
        is_cut_off = ending.interrupted_by or self.services.tree.is_interrupted
        if ending.status and as_typed and os.WIFEXITED(ending.status) and not is_cut_off:
            self.connection.send("again")
            self.connection.send("go", *as_typed, "watch")
        elif ending.status:
            self.connection.send("end")

    def dismiss(self, interrupted: bool) -> None:
        """It never waits for us."""


def add_threads(services: Services, connection: Connection, hello: Hello) -> NvccSession | None:
    pid = connection.pid
    environment = processes.environment_of(pid)
    words = nvcc.words_if_threads_are_safe(hello.exe, hello.argv, hello.cwd, environment)
    compiled = describe_compile(words, hello.cwd)
    threads = min(compiled.architectures, services.capacity.cap) if compiled else 1
    if not (environment and compiled) or threads <= compiled.threads or _prints_to_terminal(pid):
        return None
    services.lookup.note_typed_threads(compiled.source, compiled.threads)
    return NvccSession(services, connection, hello, threads, environment.get(_FLAGS, ""))


def note_killed(services: Services, pid: int) -> None:
    """A phase that was killed, or that does not fit, must not come back with its nvcc."""
    above = set(processes.ancestors(pid))
    for member in services.tree.members.values():
        if isinstance(member, NvccSession) and member.pid in above:
            member.on_unrepeatable()


def _prints_to_terminal(pid: int) -> bool:
    """The stub does not hold that back."""
    streams = (path for fd, path in processes.open_files(pid) if fd in (1, 2))
    return any(path.startswith(("/dev/pts/", "/dev/tty", "/dev/console")) for path in streams)
