"""Decides what a process that has come to the gate is, and opens its session."""

import os
from collections.abc import Callable

from jobserver.frontends.setuptools_hook import hook_folder_for
from jobserver.gate.protocol import Hello, ProtocolError, parse_hello
from jobserver.ninja.options import parse_ninja_arguments
from jobserver.scheduler import Kind
from jobserver.system import processes
from jobserver.toolchains.commands import (
    PREPROCESSOR,
    Invocation,
    describe_phase,
    describe_step,
)
from jobserver.toolchains.programs import BAZELS, BSD_MAKES, MAKES, NINJAS, named
from jobserver.toolchains.table import Tool
from jobserver.toolchains.words import with_options_files
from jobserver.wrapper.environment import COMPILE_THREADS, ranks_compile_threads
from jobserver.wrapper.server import Connection
from jobserver.wrapper.sessions import clients, launchers, nvcc
from jobserver.wrapper.sessions.base import Orders, Services, Session
from jobserver.wrapper.sessions.jobs import BuildTool, JobSession
from jobserver.wrapper.sessions.make import MakeSession
from jobserver.wrapper.sessions.ninja import NinjaSession
from jobserver.wrapper.sessions.phases import PhaseSession
from jobserver.wrapper.sessions.sandbox import SandboxSession, is_servers_compile
from jobserver.wrapper.sessions.tasks import TaskSession

_TOKEN_CLIENTS = {"cargo": clients.greet_cargo, "lto-wrapper": clients.greet_lto_wrapper}


class Greeter:
    """`arrived` is told the pid of each process, which a scan may have adopted on its way here."""

    def __init__(self, services: Services, arrived: Callable[[int], None]) -> None:
        self._services = services
        self._arrived = arrived

    def __call__(self, connection: Connection, fields: list[str], size: int) -> None:
        services = self._services
        services.log.tick()
        self._arrived(connection.pid)
        if fields[0] == "task":
            TaskSession(services, connection, fields)
            return
        hello = parse_hello(fields, size)
        if hello.role == "job":
            JobSession(services, connection, hello)
        elif hello.role not in ("client", "program"):
            raise ProtocolError("unknown role")
        elif not (self._build_tool(connection, hello) or self._phase(connection, hello)):
            connection.send(
                "leave", *self._parting_orders(hello), *self._ranks_share(connection, hello)
            )

    def _build_tool(self, connection: Connection, hello: Hello) -> Session | None:
        services = self._services
        if not hello.complete:
            return None
        if named(BSD_MAKES, hello.exe):
            return clients.greet_bsd_make(clients.ClientSession(services, connection, hello), hello)
        if named(MAKES, hello.exe, hello.argv[0]):
            return MakeSession(services, connection, hello)
        if named(NINJAS, hello.exe):
            # Its session runs it again, which would take it out of an emulator or of valgrind.
            if processes.program_of(connection.pid) != os.path.basename(hello.exe):
                return None
            options = parse_ninja_arguments(hello.argv[1:])
            return NinjaSession(services, connection, hello, options) if options else None
        if named(("ctest",), hello.exe):
            return clients.greet_ctest(clients.ClientSession(services, connection, hello), hello)
        if named(("distcc",), hello.exe):
            launchers.follow_distcc(services, connection.pid, hello)
        if os.path.basename(hello.exe) == "nvcc" and not services.settings.keep_j:
            return nvcc.add_threads(services, connection, hello)
        client = named(_TOKEN_CLIENTS, hello.exe, hello.argv[0])
        if client and min(hello.pool) >= 0 and not services.settings.keep_j:
            return _TOKEN_CLIENTS[client](clients.ClientSession(services, connection, hello), hello)
        return None

    def _phase(self, connection: Connection, hello: Hello) -> Session | None:
        services = self._services
        outer = services.tree.members.get(hello.job)
        if isinstance(outer, PhaseSession) and outer.child == connection.pid:
            return None  # a script that has replaced itself with the real program is one phase
        if is_servers_compile(connection.pid, hello):
            return SandboxSession(services, connection, hello)
        if tool := services.settings.programs.tool(hello.exe, hello.argv[0], hello.executed):
            run = describe_phase(tool, with_options_files(hello.argv[1:], hello.cwd)[0], hello.cwd)
            kind = Kind.LIGHT if run.tool == PREPROCESSOR else Kind.COMPILE
            if run.is_query and hello.complete:
                return None
            arguments = (services, connection, hello, tool, run, kind)
            if remote := launchers.remote_compile_of(services, hello.job, run.source):
                return launchers.LocalPhaseOfRemoteCompile(remote, *arguments)
            return PhaseSession(*arguments)
        name = os.path.basename(hello.exe)
        in_job = isinstance(services.tree.find(hello.job), BuildTool | JobSession)
        if name in services.lookup.step_programs and in_job:
            run = Invocation(name, describe_step(hello.argv, hello.cwd))
            if name in services.lookup.curves_of_job(services.lookup.history.key_of(run.source)):
                step = Tool(name, restartable=False)
                return PhaseSession(services, connection, hello, step, run, Kind.STEP)
        return None

    def _ranks_share(self, connection: Connection, hello: Hello) -> Orders:
        if not os.path.basename(hello.exe).startswith("python"):
            return []
        variables = processes.environment_of(connection.pid)
        share = ranks_compile_threads(variables, self._services.capacity.cap)
        return ["set", COMPILE_THREADS, share] if share else []

    def _parting_orders(self, hello: Hello) -> Orders:
        """For a process that we do not follow, but that may need a word first."""
        services, name = self._services, os.path.basename(hello.exe)
        if name == "sccache" and services.capacity.sccache_needs_audit:
            return ["reveal"]
        if named(BAZELS, name, hello.argv[0]):
            launchers.check_bazel_server(services, hello.cwd)
        if services.settings.keep_j or not hello.complete:
            return []
        if name.startswith("python") and (folder := hook_folder_for(hello.argv)):
            return ["prepend", "PYTHONPATH", folder, ":"]
        return []
