"""Build tools that take a slot themselves and hand it down to their first job: all but ninja."""

import contextlib
import os
import re
import signal

from jobserver.gate.protocol import Hello, Reply
from jobserver.make.inherited import Inherited, inherited_pool
from jobserver.make.makeflags import jobs_flag, parse_makeflags
from jobserver.scheduler import Job
from jobserver.wrapper.server import Connection
from jobserver.wrapper.services import Services
from jobserver.wrapper.sessions.jobs import BuildTool

_CTEST_COUNT = re.compile(r"(-j|--parallel=|)([0-9]{1,9})")
_CARGO_SERIAL = re.compile(r" (-j ?|--jobs[ =])1 ")


class ClientSession(BuildTool):
    """A build tool that waits at the gate for one slot, and then runs with no stub before it."""

    def __init__(self, services: Services, connection: Connection, hello: Hello) -> None:
        super().__init__(services, connection, hello.job)
        self._orders: Reply = []

    def begin(self, program: str, orders: Reply, cpus: int = 1) -> "ClientSession":
        self._orders = orders
        self.enter(Job(cpus=cpus, eager=True))
        self.services.log.record("client", id=self.id, job=self.slot_name, program=program)
        return self

    def orders(self) -> Reply:
        return self._orders

    def dismiss(self, interrupted: bool) -> None:
        super().dismiss(interrupted)
        if interrupted and self.node.has_begun:
            # Its connection is still open, so the pid is still its own.
            with contextlib.suppress(OSError):
                os.kill(self.pid, signal.SIGTERM)


def joining_orders(hello: Hello, cap: int, for_cargo: bool = False) -> Reply:
    """Have the process use the descriptors of the pool that the gate has opened for it."""
    auth = "--jobserver-auth={},{}".format(*hello.pool)
    if for_cargo:  # MAKEFLAGS would also reach the plain make of a build script
        return ["join", "set", "CARGO_MAKEFLAGS", f"-j {auth}"]
    return [
        "join",
        "set",
        "MAKEFLAGS",
        parse_makeflags(hello.makeflags).text(*jobs_flag(cap), auth),
    ]


def greet_cargo(services: Services, connection: Connection, hello: Hello) -> ClientSession | None:
    if min(hello.pool) < 0:
        return None
    session, capacity = ClientSession(services, connection, hello), services.capacity
    if (
        inherited_pool(session.pid, hello.makeflags, services.launch.pool, hello.pool)
        is Inherited.FOREIGN
    ):
        return session.begin("cargo", session.spawner_orders("gates"))
    options = " ".join(hello.argv).partition(" -- ")[0]
    if _CARGO_SERIAL.search(f"{options} "):
        # It ignores its -j when it is offered a pool.
        session.typed_width = 1
        return session.begin("cargo", ["set", "MAKEFLAGS", "", "set", "CARGO_MAKEFLAGS", ""])
    session.typed_width, session.is_widened = capacity.real_cpus, True
    orders = joining_orders(hello, capacity.cap, for_cargo=True)
    return session.begin("cargo", orders + session.spawner_orders("tokens"))


def greet_lto_wrapper(
    services: Services, connection: Connection, hello: Hello
) -> ClientSession | None:
    """It only passes the pool on to a make of its own."""
    if min(hello.pool) < 0:
        return None
    session, capacity = ClientSession(services, connection, hello), services.capacity
    if (
        inherited_pool(session.pid, hello.makeflags, services.launch.pool, hello.pool)
        is Inherited.FOREIGN
    ):
        return session.begin("lto-wrapper", [])
    return session.begin("lto-wrapper", joining_orders(hello, capacity.cap))


def greet_bsd_make(services: Services, connection: Connection, hello: Hello) -> ClientSession:
    """It dies of GNU make's flags, so it runs as typed and its jobs wait at the gate."""
    session, flags = ClientSession(services, connection, hello), parse_makeflags(hello.makeflags)
    orders: Reply = ["set", "MAKEFLAGS", flags.text()] if flags.auths else []
    return session.begin("bmake", orders + session.spawner_orders("gates"))


def greet_ctest(services: Services, connection: Connection, hello: Hello) -> ClientSession:
    """It takes tokens only from 3.29 on, so its tests wait at the gate instead.

    We also lower its -j to the cap, since time at the gate counts against a test's time limit.
    """
    session = ClientSession(services, connection, hello)
    cap, orders = services.capacity.cap, session.spawner_orders("gates")
    for index, word in enumerate(hello.argv):
        count = _CTEST_COUNT.fullmatch(word)
        is_count = count and (count[1] or hello.argv[index - 1] in ("-j", "--parallel"))
        if count and is_count and not 0 < int(count[2]) <= cap:
            orders += ["argument", index, f"{count[1]}{cap}"]
    if hello.makeflags:
        session.job_makeflags = hello.makeflags
        orders += ["set", "MAKEFLAGS", ""]
    return session.begin("ctest", orders)
