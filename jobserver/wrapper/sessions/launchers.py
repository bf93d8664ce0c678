"""Programs that hand the work to a daemon or to another machine."""

import contextlib
import os
import threading
from collections.abc import Callable

from jobserver.costs.curve import Curve
from jobserver.gate.protocol import Hello
from jobserver.scheduler import Job, Kind, Node, Order
from jobserver.system import processes
from jobserver.toolchains.commands import Compile, Invocation, describe_compile
from jobserver.toolchains.table import Tool
from jobserver.wrapper.server import Connection
from jobserver.wrapper.sessions.base import Orders, Services
from jobserver.wrapper.sessions.phases import PhaseSession


class RemoteCompile:
    """One run of distcc or sccache, which holds no local slot while it waits for its result.

    Neither tells us where a compile runs. So whatever it starts here is a phase as usual, and the
    time after a phase, until the next or the end, counts as remote.
    """

    def __init__(self, services: Services, pid: int, slot_name: str, compiled: Compile) -> None:
        self.id = self.slot_name = slot_name  # in the journal, its phases belong to its job
        self._event = ""  # the id of its `remote` event, while it has no local phase
        self.path = compiled.source
        self.width = compiled.threads
        self.node = Job(source=services.lookup.history.key_of(self.path), cpus=0, eager=True)
        self._services, self._pid = services, pid
        services.tree.attach(self.node, self, slot_name, pid)
        services.capacity.remote_compiles[pid] = self

    def begin_remote_time(self) -> None:
        services = self._services
        if self._pid in services.capacity.remote_compiles and not self.node.children:
            self._event = services.tree.new_id()
            services.log.record("remote", id=self._event, job=self.id, source=self.node.source)

    def end_remote_time(self) -> None:
        if self._event:
            self._services.log.record("end", id=self._event, status=None)
            self._event = ""

    def carry_out(self, order: Order) -> None:
        """It is running already."""

    def abandon(self) -> None:
        """It has ended, or we follow it no further."""
        self.end_remote_time()
        del self._services.capacity.remote_compiles[self._pid]
        self._services.tree.detach(self.node)


class LocalPhaseOfRemoteCompile(PhaseSession):
    """Its preprocessor, or a step that no server took."""

    def __init__(
        self,
        remote: RemoteCompile,
        services: Services,
        connection: Connection,
        hello: Hello,
        tool: Tool,
        run: Invocation,
        kind: Kind,
    ) -> None:
        self._remote = remote
        remote.end_remote_time()
        super().__init__(services, connection, hello, tool, run, kind)

    def _find_source(self) -> str:
        return self._remote.node.source

    def enter(self, node: Node) -> None:
        self.node = node
        self.services.scheduler.add(node, self._remote.node, self.services.log.now)
        self.services.tree.handlers[node] = self
        self.register()

    def _remember(self, curve: Curve | None, finished: bool) -> None:
        # nvcc's other phases may have run elsewhere, and this one would pass for the file's cost.
        if not self.source.endswith(".cu"):
            super()._remember(curve, finished)

    def leave(self) -> None:
        super().leave()
        self._remote.begin_remote_time()


def greet_distcc(services: Services, connection: Connection, hello: Hello) -> None:
    """However many there are: distcc itself waits until one of its hosts is free."""
    pid, compiled = connection.pid, describe_compile(hello.argv, hello.cwd)
    if compiled and pid not in services.capacity.remote_compiles:
        RemoteCompile(services, pid, hello.job, compiled)


def greet_sccache(services: Services, connection: Connection, hello: Hello) -> Orders:
    return ["reveal"] if services.capacity.sccache_needs_audit else []


def remote_compile_of(services: Services, slot_name: str, path: str) -> RemoteCompile | None:
    """The one that a phase belongs to. `path` is the phase's source, if it names one."""

    def in_slot() -> dict[str, RemoteCompile]:
        all_of_them = services.capacity.remote_compiles.values()
        return {
            each.path: each
            for each in all_of_them
            if isinstance(each, RemoteCompile) and each.slot_name == slot_name
        }

    if path and path not in in_slot() and services.capacity.cluster.sccache_slots:
        _follow_sccache(services, slot_name)
    found = in_slot()
    return found.get(path) if path else next(iter(found.values()), None)


def _follow_sccache(services: Services, slot_name: str) -> None:
    """sccache's own releases are static, and never come to the gate. But each compile begins with
    a local preprocessor, which names its slot, and so we look for sccache there.
    """
    member, token_job = services.tree.find(slot_name), slot_name.partition(".")[2]
    root = int(token_job) if token_job.isdecimal() else member.pid if member else os.getpid()
    for pid in (root, *processes.descendants(root, except_below=services.server.pids)):
        if _may_follow(services, pid) and processes.program_of(pid) == "sccache":
            with contextlib.suppress(OSError):
                argv = _arguments_of(pid)
                if compiled := describe_compile(argv, os.readlink(f"/proc/{pid}/cwd")):
                    RemoteCompile(services, pid, slot_name, compiled)


def _may_follow(services: Services, pid: int) -> bool:
    """One that we do not follow keeps its local slot, which stops the build from widening."""
    capacity = services.capacity
    followed = capacity.remote_compiles
    return pid not in followed and len(followed) < capacity.most_remote_compiles + capacity.cap


def _arguments_of(pid: int | str) -> list[str]:
    return os.fsdecode(processes.read(f"/proc/{pid}/cmdline", whole=True)).split("\0")


def greet_bazel(services: Services, connection: Connection, hello: Hello) -> None:
    """A server from before this build gives its actions neither our gate nor our socket."""
    socket = os.fsencode(f"JOBSERVER_SOCKET={services.server.path}\0")

    def find(warn: Callable[[], None]) -> None:
        for pid in filter(str.isdigit, os.listdir("/proc")):
            folders = (word.partition("--workspace_directory=")[2] for word in _arguments_of(pid))
            serves_us = any(
                f"{hello.cwd}/".startswith(f"{folder}/") for folder in folders if folder
            )
            if serves_us and socket not in processes.read(f"/proc/{pid}/environ", whole=True):
                warn()

    line = (
        "Bazel's server was started before this build, so its compilers run outside the limits. "
        "Run `bazel shutdown` first."
    )
    warn = services.server.callable_from_thread(lambda: services.log.warn(line))
    with contextlib.suppress(RuntimeError):  # no thread to spare
        threading.Thread(target=find, args=(warn,), daemon=True).start()
