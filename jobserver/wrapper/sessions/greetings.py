"""One row for each build tool or launcher: what we do when it comes to the gate."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from jobserver.frontends.setuptools_hook import hook_folder_for
from jobserver.gate.protocol import Hello, Reply
from jobserver.system import processes
from jobserver.toolchains.caching import DRIVERS, OTHER_CACHES
from jobserver.toolchains.commands import describe_compile, is_probe
from jobserver.toolchains.programs import BAZELS, BSD_MAKES, MAKES, NINJAS, compiler_named, named
from jobserver.wrapper.environment import COMPILE_THREADS, ranks_compile_threads
from jobserver.wrapper.server import Connection
from jobserver.wrapper.services import Services
from jobserver.wrapper.sessions import clients, launchers
from jobserver.wrapper.sessions.base import Session
from jobserver.wrapper.sessions.jobs import JobSession
from jobserver.wrapper.sessions.make import MakeSession
from jobserver.wrapper.sessions.ninja import NinjaSession, greet_ninja
from jobserver.wrapper.sessions.nvcc import add_threads

# It opens a session, or has orders for a process that we do not follow.
Greet = Callable[[Services, Connection, Hello], Session | Reply | None]


class _Row(NamedTuple):
    names: Collection[str]
    greet: Greet
    by_any_name: bool = False  # also by argv[0], and not only by its executable
    widens: bool = False  # so it is left alone under --keep-j


def _greet_python(services: Services, connection: Connection, hello: Hello) -> Reply:
    orders: Reply = []
    variables = processes.environment_of(connection.pid)
    if share := ranks_compile_threads(variables, services.capacity.cap):
        orders += ["set", COMPILE_THREADS, share]
    if (services.shard or not services.settings.keep_j) and (folder := hook_folder_for(hello.argv)):
        orders += ["prepend", "PYTHONPATH", folder, ":"]
    return orders


_ROWS = (
    _Row(BSD_MAKES, clients.greet_bsd_make),
    _Row(MAKES, MakeSession, by_any_name=True),
    _Row(NINJAS, greet_ninja),
    _Row(["ctest"], clients.greet_ctest),
    _Row(["cargo"], clients.greet_cargo, by_any_name=True, widens=True),
    _Row(["lto-wrapper"], clients.greet_lto_wrapper, by_any_name=True, widens=True),
    _Row(["nvcc"], add_threads, widens=True),
    _Row(["distcc"], launchers.greet_distcc),
    _Row(["sccache"], launchers.greet_sccache),
    _Row(BAZELS, launchers.greet_bazel, by_any_name=True),
)


def greet(services: Services, connection: Connection, hello: Hello) -> Session | Reply | None:
    if not hello.complete:
        return None
    if hello.exe.rpartition("/")[2].startswith("python"):  # as in python3.14t
        return _greet_python(services, connection, hello)
    for row in _ROWS:
        if named(row.names, hello.exe, *hello.argv[: row.by_any_name]):
            is_left_alone = row.widens and services.settings.keep_j
            return None if is_left_alone else row.greet(services, connection, hello)
    return None


def cache_orders(services: Services, pid: int, hello: Hello) -> Reply:
    """For a compiler's driver, under --cache. Empty for any other program."""
    if not (services.launch.cache and hello.complete):
        return []
    if named(OTHER_CACHES, hello.exe):
        return services.launch.cache.orders_for_builds_own(pid, hello)
    if not compiler_named(DRIVERS, hello.exe):
        return []
    compiled = describe_compile(hello.argv, hello.cwd)
    if not compiled or is_probe(compiled.source) or is_probe(f"{hello.cwd}/"):
        return []
    if services.shard:
        above = list(services.tree.above(hello.job))
        tools = [m.tool if isinstance(m, JobSession) else m for m in above]
        if not any(isinstance(tool, NinjaSession) for tool in tools):
            services.shard.note_compile(pid, any(isinstance(t, MakeSession) for t in tools))
    return services.launch.cache.orders(pid, hello, compiled.source)
