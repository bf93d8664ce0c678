"""A compile on an sccache-dist server, which runs inside bubblewrap.

The phase is bubblewrap itself, so its stub and its connection stay outside the sandbox, and
nothing of ours goes in. The command line is a client's: we take names from it, and never look at
a file that it names.
"""

import os
import re
import signal
from collections.abc import Iterator, Sequence

from jobserver.gate.protocol import Exit, Hello, Reply
from jobserver.scheduler import Fault, Kind, State
from jobserver.system import processes
from jobserver.toolchains.commands import Invocation, describe_phase
from jobserver.toolchains.table import TOOLS, Tool
from jobserver.wrapper.server import Connection
from jobserver.wrapper.services import Services
from jobserver.wrapper.sessions.phases import PhaseSession

# How many values follow each of the options that the server gives bubblewrap.
_VALUES = {"--setenv": 2, "--bind": 2, "--cap-drop": 1, "--proc": 1, "--dev": 1, "--chdir": 1}
_GCC_DRIVER = re.compile(r"(?:.*-)?(?:gcc|cc|[gc]\+\+)(?:-[0-9.]+)?")
_LONGEST_NAME = 255


def is_servers_compile(pid: int, hello: Hello) -> bool:
    return (
        os.path.basename(hello.exe) == "bwrap"
        and "--unshare-pid" in hello.argv
        and processes.program_of(processes.parent_of(pid)) == "sccache-dist"
    )


class SandboxSession(PhaseSession):
    def __init__(self, services: Services, connection: Connection, hello: Hello) -> None:
        self._options = options = list(_option_places(hello.argv))
        program, *arguments = hello.argv[options[-1] + 1 :] or [""]
        tool = services.settings.programs.tool(program) or _tool_behind(program, arguments)
        run = describe_phase(tool, arguments, "/")
        # With no outputs, we neither measure nor empty the files of those names out here.
        run = run._replace(source=_key_of(run), outputs=(), prints_result=False)
        tool = tool._replace(is_one_thread=False, takes_tokens=False)
        services.lookup.catch_up()
        super().__init__(services, connection, hello, tool, run, Kind.COMPILE)

    def _find_source(self) -> str:
        return self._run.source

    def orders(self) -> Reply:
        orders: Reply = ["watch", "phase", "isolate"]
        if self.phase.restartable:
            orders += ["restartable", "", "hold", 1, "hold", 2]
        # A wrapped client may send LD_AUDIT along, and the loader would miss that file in here.
        for place in self._options:
            if self._hello.argv[place : place + 2] == ["--setenv", "LD_AUDIT"]:
                orders += ["argument", place + 1, "JOBSERVER_AUDIT"]
        return orders

    def on_exit(self, ending: Exit) -> None:
        # bubblewrap ends without collecting its child, so the kernel's figure lacks the compiler.
        super().on_exit(ending._replace(cpu_seconds=max(ending.cpu_seconds, self._gauge.total.ran)))

    def _memory_fault(self, ending: Exit) -> Fault | None:
        """bubblewrap and gcc both turn their child's SIGKILL into an ordinary failure."""
        is_our_kill = self.phase.state in (State.RESTARTING, State.GIVEN_UP)
        if not is_our_kill and self.services.oom_kills.claim_one():
            return Fault.KERNEL_KILL
        return super()._memory_fault(ending)

    def dismiss(self, interrupted: bool) -> None:
        """The server has ended, so nobody waits for this compile."""
        if self.phase.has_begun:
            self.signal(signal.SIGKILL)
        else:
            self.services.scheduler.hold(self.node)
            self.connection.send("interrupt")


def _option_places(argv: Sequence[str]) -> Iterator[int]:
    """Where each of bubblewrap's own options is, up to the `--` before the command."""
    place = 1
    while place < len(argv):
        yield place
        if argv[place] == "--":
            return
        place += 1 + _VALUES.get(argv[place], 0)


def _tool_behind(program: str, arguments: Sequence[str]) -> Tool:
    name = os.path.basename(program)[:_LONGEST_NAME]
    if not _GCC_DRIVER.fullmatch(name):
        return Tool(name, restartable=False)
    return TOOLS["cc1" if {"c", "cpp-output"}.intersection(arguments) else "cc1plus"]


def _key_of(run: Invocation) -> str:
    """The end of the source's path, which is the same from every client.

    Most of nvcc's phases name only temporary files, so a CUDA file goes by its name alone.
    """
    if run.source and not run.source.endswith(".cu"):
        return "/".join(run.source.split("/")[-2:])[-_LONGEST_NAME:]
    name = os.path.basename(run.source or next(iter(run.outputs), ""))
    return name and name.partition(".")[0][:_LONGEST_NAME] + ".cu"
