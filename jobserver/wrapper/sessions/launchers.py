"""Programs that hand the work to a daemon or to another machine."""

import os

from jobserver.costs.curve import Curve
from jobserver.gate.protocol import Hello, Reply
from jobserver.scheduler import Kind, Node
from jobserver.system import processes
from jobserver.toolchains.commands import Compile, Invocation, describe_compile
from jobserver.toolchains.table import Tool
from jobserver.wrapper.proc import arguments_of, folder_of
from jobserver.wrapper.remote_compile import RemoteCompile
from jobserver.wrapper.server import Connection
from jobserver.wrapper.services import Services
from jobserver.wrapper.sessions.phases import PhaseSession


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
        self.services.scheduler.add(node, self._remote.node, self.services.clock.now)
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
    _follow(services, connection.pid, hello.job, describe_compile(hello.argv, hello.cwd))


def greet_sccache(services: Services, connection: Connection, hello: Hello) -> Reply:
    return ["reveal"] if services.launch.sccache_needs_audit else []


def greet_bazel(services: Services, connection: Connection, hello: Hello) -> None:
    services.daemons.note_bazel(hello.cwd, services.server.path)


def remote_compile_of(services: Services, slot_name: str, path: str) -> RemoteCompile | None:
    """The one that a phase belongs to. `path` is the phase's source, if it names one."""

    def in_slot() -> dict[str, RemoteCompile]:
        all_of_them = services.capacity.remote_compiles.values()
        return {each.path: each for each in all_of_them if each.id == slot_name}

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
    capacity = services.capacity
    for pid in (root, *processes.descendants(root, except_below=services.server.pids())):
        # One that we do not follow keeps its local slot, which stops the build from widening.
        has_room = len(capacity.remote_compiles) < capacity.most_remote_compiles + capacity.cap
        if has_room and processes.program_of(pid) == "sccache" and (folder := folder_of(pid)):
            _follow(services, pid, slot_name, describe_compile(arguments_of(pid), folder))


def _follow(services: Services, pid: int, slot_name: str, compiled: Compile | None) -> None:
    tree, followed = services.tree, services.capacity.remote_compiles
    if compiled and pid not in followed:
        key = services.lookup.history.key_of(compiled.source)
        followed[pid] = remote = RemoteCompile(tree, services.log, slot_name, compiled, key)
        tree.attach(remote.node, remote, slot_name, pid)
