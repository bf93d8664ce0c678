"""Decides what a process that has come to the gate is, and opens its session."""

import os

from jobserver.gate.protocol import Hello, ProtocolError, parse_hello
from jobserver.scheduler import Kind
from jobserver.toolchains.commands import (
    PREPROCESSOR,
    Invocation,
    describe_phase,
    describe_step,
)
from jobserver.toolchains.table import Tool
from jobserver.toolchains.words import with_options_files
from jobserver.wrapper.server import Connection
from jobserver.wrapper.services import Services
from jobserver.wrapper.sessions import launchers
from jobserver.wrapper.sessions.base import Session
from jobserver.wrapper.sessions.greetings import cache_orders, greet
from jobserver.wrapper.sessions.jobs import BuildTool, JobSession
from jobserver.wrapper.sessions.phases import PhaseSession
from jobserver.wrapper.sessions.sandbox import SandboxSession, is_servers_compile
from jobserver.wrapper.sessions.tasks import TaskSession


def open_session(services: Services, connection: Connection, fields: list[str], size: int) -> None:
    services.clock.tick()
    services.ungated.disown(connection.pid)
    if fields[0] == "task":
        TaskSession(services, connection, fields)
        return
    if fields[0] == "extension" and services.shard:
        connection.send(services.shard.answer(fields[-1]))
        return
    hello = parse_hello(fields, size)
    if hello.role == "job":
        JobSession(services, connection, hello)
    elif hello.role not in ("client", "program"):
        raise ProtocolError("unknown role")
    elif through_cache := cache_orders(services, connection.pid, hello):
        connection.send("leave", *through_cache)
    else:
        answer = greet(services, connection, hello)
        if not (isinstance(answer, Session) or _open_phase(services, connection, hello)):
            connection.send("leave", *answer or ())


def _open_phase(services: Services, connection: Connection, hello: Hello) -> Session | None:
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
