"""Sets up what a command needs from its first moment, and starts it."""

import contextlib
import functools
import os
import shutil
import signal
import time
from typing import TYPE_CHECKING

from jobserver.errors import JobserverError
from jobserver.gate.library import Libraries, install
from jobserver.make.makeflags import parse_makeflags, with_offer
from jobserver.make.outer import join_outer_pool
from jobserver.make.pool import OuterPool, OwnPool, Pool
from jobserver.messages import say
from jobserver.system.limits import STARTING_BYTES, MemoryMeter
from jobserver.system.processes import adopt_orphans, children_of, cpu_seconds_of_descendants
from jobserver.units import format_count, format_size
from jobserver.wrapper import command, environment
from jobserver.wrapper.remote import Cluster, has_ungated_daemon
from jobserver.wrapper.server import Server
from jobserver.wrapper.settings import Settings
from jobserver.wrapper.workspace import make_workspace

if TYPE_CHECKING:
    from jobserver.costs.history import History
    from jobserver.wrapper.resume.cache import Cache


_SECONDS_TO_STOP = 5.0


class Launch:
    """The pool, the socket and the command. It imports little, so that the command starts soon."""

    def __init__(self, settings: Settings, cleanup: contextlib.ExitStack) -> None:
        self.began, self.began_on_clock = time.monotonic(), time.time()
        # After `exec jobserver`, the shell's children and their CPU time are ours, not the build's.
        self.strangers = children_of(os.getpid())
        self.cpu_seconds_before = cpu_seconds_of_descendants(self.strangers)
        self._cleanup = cleanup
        self._variables = environment.inherited()
        # First, or descriptors of our own could take the numbers that MAKEFLAGS names.
        outer_pool = join_outer_pool(self._variables)
        self.signals = command.Signals()
        cleanup.callback(self.signals.close)
        self.folder = folder = make_workspace()
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        self.pool: Pool = outer_pool or OwnPool(folder)
        if isinstance(self.pool, OuterPool):
            self.janitor = command.Janitor(folder, None, None)
            if self.pool.jobs and not settings.cpus.fixed:
                outer = settings.cpus._replace(count=self.pool.jobs, source="the outer make's pool")
                settings = settings._replace(cpus=outer)
        else:
            self.janitor = command.Janitor(folder, self.pool.fd, self.pool.returns_path)
        cleanup.callback(self.janitor.retire)
        cleanup.callback(self.pool.close)

        self.settings = settings
        self.server = Server(os.path.join(folder, "gate"))
        self.meter = cleanup.enter_context(MemoryMeter())
        self.oom_kills_before = self.meter.oom_kills()
        self.memory_bytes, self.memory_source = self._memory_at_start()
        self._libraries = install() if settings.use_gate else Libraries(why_none="--no-gate")
        self.gate = self._libraries.gate  # empty if we run without it
        self.jobs = settings.cpus.count  # without the gate, a count that fits the memory
        # What a server starts is its clients' code, which must not get hold of the pool.
        self._is_server = any(os.path.basename(word) == "sccache-dist" for word in settings.command)
        self.cluster = Cluster(ask=bool(self.gate) and not self._is_server)
        # sccache sends LD_AUDIT on to the servers, where the loader complains of it.
        self.sccache_needs_audit = not self.cluster.scheduler_url or has_ungated_daemon(self.gate)
        self.cache = self._open_cache(settings.cache) if settings.cache else None
        self.pid = 0

    def _open_cache(self, folder: str) -> "Cache":
        from jobserver.wrapper.resume.cache import Cache

        if not self.gate:
            why = self._libraries.why_none
            raise JobserverError(f"--cache needs the gate, which is off ({why}).")
        cache = Cache(folder, self.folder, is_shard=bool(self.settings.shard))
        self._cleanup.callback(cache.close)
        if not self.settings.shard:
            cache.merge_shards(self.history)
        return cache

    @functools.cached_property
    def history(self) -> "History":
        return self.open_history()

    def open_history(self) -> "History":
        from jobserver.costs.history import History

        shard, enter = self.settings.shard, self._cleanup.enter_context
        history = enter(contextlib.closing(History.open(self.settings.history, bool(shard))))
        if shard and self.settings.cache:
            path = os.path.join(self.settings.cache, "shard-{}-of-{}.jsonl".format(*shard))
            history.export_new_records(enter(open(path, "a", buffering=1)))  # noqa: SIM115
        return history

    def start_command(self) -> None:
        settings, variables = self.settings, self._variables
        if settings.verbosity >= 0:
            say(self._limits_line())
        if self.gate:
            variables |= environment.gate_variables(
                variables, self._libraries, settings.programs, settings.command
            )
            variables |= environment.job_counts(variables, self.jobs, settings.keep_j)
            if self.cluster.slots and not settings.keep_j:
                # Builds turn it into limits that we cannot widen, such as -j1 or a CMake pool.
                variables["MAX_JOBS"] = str(self.jobs + self.cluster.slots)
        else:
            self._limit_without_gate()
        adopt_orphans()
        # The gate opens the pool for each client, so no other program need hold it.
        descriptors = [] if self.gate or self._is_server else self.pool.open_for_command()
        variables |= self._pool_variables(descriptors)
        if not settings.pool:  # where the other members may have the slots
            starting = max(1, self.memory_bytes // STARTING_BYTES)
            self.pool.settle(load=1, tokens=min(self.jobs, starting) - 1)
        try:
            with command.sooner_killed_than_us():
                self.pid = command.spawn(settings.command, variables, self.signals.blocked)
        finally:
            for fd in descriptors:
                os.close(fd)
        self.janitor.tell([self.pid])

    def note_command_ended(self) -> None:
        self.pid = 0
        self.janitor.tell(["done"])

    def end_command(self) -> None:
        """End the command and all that it has started, and wait for that."""
        if not self.pid:
            return
        command.signal_tree(self.pid, signal.SIGTERM)
        command.signal_tree(self.pid, signal.SIGCONT)
        deadline = time.monotonic() + _SECONDS_TO_STOP
        while not os.waitpid(self.pid, os.WNOHANG)[0]:
            if time.monotonic() > deadline:
                command.signal_tree(self.pid, signal.SIGKILL)
            time.sleep(0.01)
        self.note_command_ended()

    def _memory_at_start(self) -> tuple[int, str]:
        found, chosen = self.meter.read(), self.settings.memory
        if chosen.cap_bytes is not None and chosen.cap_bytes <= found.free_bytes:
            return chosen.cap_bytes, chosen.source
        place = f"{'under' if found.path else 'on'} the {found.source}"
        less = f", less than {chosen.source}" if chosen.cap_bytes else ""
        return found.free_bytes, f"free {place}{less}"

    def _limits_line(self) -> str:
        cpus, pool = self.settings.cpus, self.settings.pool
        return (
            f"{format_count(cpus.count, 'CPU')} ({cpus.source}), "
            f"{format_size(self.memory_bytes)} of memory ({self.memory_source})"
            f"{self.cluster.describe()}"
        ) + (f", shared with the pool {pool}" if pool else "")

    def _limit_without_gate(self) -> None:
        from jobserver.wrapper import gateless

        cpus = self.settings.cpus.count
        self.jobs, max_jobs, basis = gateless.safe_counts(self.history, cpus, self.memory_bytes)
        variables = self._variables
        if gateless.builds_with_ninja(self.settings.command, variables):
            variables.setdefault("CMAKE_BUILD_PARALLEL_LEVEL", str(self.jobs))
        variables.setdefault("MAX_JOBS", str(max_jobs))
        variables |= environment.job_counts(variables, self.jobs, keep_j=True)
        if self.settings.verbosity >= 0:
            say(
                f"running without the gate ({self._libraries.why_none}): MAX_JOBS={max_jobs}, "
                f"from {basis}. A build that sets its own -j can exceed the limits, and no "
                "compiler can be restarted, so an out-of-memory kill is still possible."
            )

    def _pool_variables(self, descriptors: list[int]) -> dict[str, str]:
        settings = self.settings
        variables = {
            "JOBSERVER_SOCKET": self.server.path,
            "JOBSERVER_FIFO": self.pool.path,
            "JOBSERVER_RETURNS": self.pool.returns_path,
            "JOBSERVER_CAP": str(settings.cpus.count),
            # Present from the start, so that the gate can replace them in place.
            "JOBSERVER_JOB": "",
            "JOBSERVER_SPAWNER": "",
        }
        if settings.shard:
            variables["JOBSERVER_SHARD"] = "{}/{}".format(*settings.shard)
        if settings.memory.cap_bytes:
            variables["JOBSERVER_BUDGET"] = str(settings.memory.cap_bytes)
        text = self._variables.get("MAKEFLAGS", "")
        given = parse_makeflags(text)
        if self._is_server or settings.keep_j or (given.jobs == 1 and not given.auths):
            return variables
        flags = []
        if descriptors:
            from jobserver.wrapper.gateless import load_limit

            auth = "--jobserver-auth={},{}".format(*descriptors)
            # Or cargo would hand the fifo form alone to a make that dies of it.
            variables["CARGO_MAKEFLAGS"] = f"-j {auth}"
            flags = [load_limit(settings.cpus.count)]
            if given.jobs is not None and not given.auths:
                flags += [f"-j{self.jobs}", auth]
        return variables | {"MAKEFLAGS": with_offer(text, self.pool.path, *flags)}
