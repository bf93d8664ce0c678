"""One wrapped command, from start to end."""

import contextlib
import functools
import gc
import os
import resource
import signal
from collections.abc import Callable

from jobserver.gate.library import GateUnavailableError, install
from jobserver.history import History
from jobserver.journal.writer import Journal
from jobserver.limits import MemoryMeter
from jobserver.messages import say
from jobserver.scheduler import State
from jobserver.tokens.makeflags import offer_both_forms, parse_makeflags
from jobserver.tokens.outer import join_outer_pool
from jobserver.tokens.pool import OuterPool, OwnPool, Pool
from jobserver.units import format_size
from jobserver.wrapper import command, environment, ungated
from jobserver.wrapper.build import Build
from jobserver.wrapper.dispatch import Dispatcher
from jobserver.wrapper.server import Server
from jobserver.wrapper.sessions import greet
from jobserver.wrapper.settings import Settings
from jobserver.wrapper.sharing import Sharing
from jobserver.wrapper.strays import Strays
from jobserver.wrapper.watcher import Watcher
from jobserver.wrapper.workspace import make_workspace, remove_workspace

_WIND_DOWN_SECONDS = 2.0


def run(settings: Settings) -> int:
    """Returns the command's wait status."""
    with contextlib.ExitStack() as cleanup:
        return Run(settings, cleanup).until_done()


class Run:
    def __init__(self, settings: Settings, cleanup: contextlib.ExitStack) -> None:
        self._environment = environment.inherited()
        self._makeflags = parse_makeflags(self._environment.get("MAKEFLAGS", ""))
        # First, or descriptors of our own could take the numbers that MAKEFLAGS names.
        outer_pool = join_outer_pool(self._makeflags)
        self._signals = command.Signals()
        cleanup.callback(self._signals.close)
        folder = make_workspace()
        cleanup.callback(remove_workspace, folder)
        self._pool: Pool = outer_pool or OwnPool(folder)
        if isinstance(self._pool, OuterPool):
            self._janitor = command.Janitor(folder, None, None)
            if self._pool.jobs and not settings.cpus.fixed:
                outer = settings.cpus._replace(
                    count=self._pool.jobs, source="the outer make's pool"
                )
                settings = settings._replace(cpus=outer)
        else:
            self._janitor = command.Janitor(folder, self._pool.fd, self._pool.returns_path)
        cleanup.callback(self._janitor.retire)
        cleanup.callback(self._pool.close)

        self._settings = settings
        history = History.open(settings.history)
        cleanup.callback(history.close)
        self._server = Server(os.path.join(folder, "gate"))
        meter = cleanup.enter_context(MemoryMeter())
        self._build = build = Build(
            settings, folder, self._server, meter, history, Journal(settings)
        )
        build.helpers.add(self._janitor.pid)
        self._library, self._why_no_gate = self._find_gate()
        self._strays = Strays(build, self._janitor.tell)
        cleanup.callback(self._strays.release)
        self._watcher = Watcher(build, self._strays, gated=bool(self._library))
        sharing = Sharing(settings.pool, build) if settings.pool else None
        if sharing:
            cleanup.callback(sharing.close)
        self._dispatcher = Dispatcher(build, self._pool, self._watcher, sharing)
        self._pid = 0
        self._status: int | None = None
        self._interrupted_by = 0
        self._group_was_signalled = False

    def _find_gate(self) -> tuple[str, str]:
        if not self._settings.use_gate:
            return "", "--no-gate"
        try:
            return install(), ""
        except GateUnavailableError as error:
            return "", str(error)

    def until_done(self) -> int:
        build, server = self._build, self._server
        kills_before = build.meter.oom_kills()
        self._start_command()
        gc.freeze()  # a collection that walked every module would stall the watcher
        server.open(functools.partial(greet, build))
        server.watch(self._signals.fd, self._on_signals)
        try:
            while self._status is None:
                server.wait(self._dispatcher.turn())
        finally:
            self._janitor.tell(["done"] if self._status is not None else [])
        self._wind_down()
        # A build that was cut short must not pass for a finished one.
        status = self._status or self._interrupted_by
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        kills = build.meter.oom_kills()
        build.record(
            "finish",
            status=os.waitstatus_to_exitcode(status),
            interrupted=build.interrupted,
            cpu_seconds=round(usage.ru_utime + usage.ru_stime, 3),
            oom_kills=kills - kills_before
            if kills is not None and kills_before is not None
            else None,
        )
        build.journal.close()
        return status

    def _start_command(self) -> None:
        build, settings = self._build, self._settings
        memory, memory_source = self._memory_at_start()
        jobs = build.cap
        variables = self._environment
        if self._library:
            preloaded = variables.get("LD_PRELOAD", "")
            variables |= environment.gate_variables(self._library, settings.programs, preloaded)
        else:
            jobs, basis = ungated.safe_job_count(build.recall.history, build.cap, memory)
            build.most_tokens = jobs
            self._makeflags = ungated.with_load_limit(self._makeflags, build.cap)
            variables.setdefault("CMAKE_BUILD_PARALLEL_LEVEL", str(jobs))
        variables |= environment.job_counts(variables, jobs, settings.keep_j)
        descriptors = self._pool.open_for_command()
        variables |= self._pool_variables(jobs, *descriptors)
        self._dispatcher.turn()
        if settings.verbosity >= 0:
            cpus = f"{build.cap} CPU{'s' * (build.cap > 1)} ({settings.cpus.source})"
            shared = f", shared with the pool {settings.pool}" if settings.pool else ""
            say(f"{cpus}, {format_size(memory)} of memory ({memory_source}){shared}")
            if not self._library:
                say(
                    f"running without the gate ({self._why_no_gate}): MAX_JOBS={jobs}, from "
                    f"{basis}. A build that sets its own -j can exceed the limits, and no compiler "
                    "can be restarted, so an out-of-memory kill is still possible."
                )
        try:
            self._pid = command.spawn(settings.command, variables)
        finally:
            for fd in descriptors:
                os.close(fd)
        self._janitor.tell([self._pid])
        self._watcher.spared.add(self._pid)
        build.journal.open(
            cpus=build.cap,
            cpus_source=settings.cpus.source,
            memory_bytes=memory,
            memory_source=memory_source,
            gated=bool(self._library),
        )

    def _memory_at_start(self) -> tuple[int, str]:
        found, chosen = self._build.meter.read(), self._settings.memory
        if chosen.cap_bytes is not None and chosen.cap_bytes <= found.free_bytes:
            return chosen.cap_bytes, chosen.source
        less = f", less than {chosen.source}" if chosen.cap_bytes else ""
        return found.free_bytes, f"free under the {found.source}{less}".replace(
            "under the host", "on the host"
        )

    def _pool_variables(self, jobs: int, read_fd: int, write_fd: int) -> dict[str, str]:
        given, settings = self._makeflags, self._settings
        variables = {
            "JOBSERVER_SOCKET": self._server.path,
            "JOBSERVER_FIFO": self._pool.path,
            "JOBSERVER_RETURNS": self._pool.returns_path,
            "JOBSERVER_CAP": str(self._build.cap),
            # Present from the start, so that the gate can replace them in place.
            "JOBSERVER_JOB": "",
            "JOBSERVER_SPAWNER": "",
        }
        if settings.memory.cap_bytes:
            variables["JOBSERVER_BUDGET"] = str(settings.memory.cap_bytes)
        users_own = not given.auths and (given.jobs == 1 or (settings.keep_j and given.jobs))
        if not users_own:
            variables["MAKEFLAGS"] = offer_both_forms(
                given, jobs, read_fd, write_fd, self._pool.path
            )
            # Or cargo would hand the fifo form alone to a make that dies of it.
            variables["CARGO_MAKEFLAGS"] = f"-j --jobserver-auth={read_fd},{write_fd}"
        return variables

    def _on_signals(self) -> None:
        for number in self._signals.received():
            if self._status is None:
                self._group_was_signalled = self._signals.pass_on(number, self._pid)
            if number == signal.SIGTSTP:
                self._suspend()
            elif number in command.ENDING_SIGNALS:
                self._interrupted_by = number
                self._build.interrupted = True
                self._strays.release()
        if self._status is None and (ended := os.waitpid(self._pid, os.WNOHANG))[0]:
            self._status = ended[1]

    def _suspend(self) -> None:
        """ninja's jobs are outside the terminal's process group, and would grow unwatched."""
        build = self._build
        phases = [phase for phase in build.scheduler.started if not phase.reserved]
        for phase in phases:
            build.watched[phase].signal(signal.SIGSTOP)
        self._janitor.tell(self._strays.by_pid)
        build.tick()
        build.recall.history.save()
        build.journal.flush(build.now)
        self._signals.suspend()
        build.skip_suspended_time()
        if not self._group_was_signalled:
            os.kill(self._pid, signal.SIGCONT)
        # `fg` has woken those in the terminal's group, whether we had paused them or not.
        for phase in phases:
            paused = phase.state is State.PAUSED
            build.watched[phase].signal(signal.SIGSTOP if paused else signal.SIGCONT)
        self._strays.report_paused()

    def _wind_down(self) -> None:
        """After an interruption, end what the command left behind. Otherwise it is a daemon's."""
        build, server = self._build, self._server
        interrupted = build.interrupted
        server.unwatch(self._pool.fd)
        server.drain()
        for stray in list(self._strays.by_pid.values()):
            stray.measure()  # finds that it has ended, and so learns it
        if interrupted and self._group_was_signalled:
            self._wait_for_sessions(lambda: bool(build.clients or build.ninjas))
        for session in (*build.sessions.values(), *build.ninjas):
            session.dismiss(interrupted)
        if interrupted:
            self._wait_for_sessions(
                lambda: len(server.connections) > sum(map(len, build.tasks.values()))
            )
        server.close()

    def _wait_for_sessions(self, any_left: Callable[[], bool]) -> None:
        deadline = self._build.tick() + _WIND_DOWN_SECONDS
        while any_left() and self._build.tick() < deadline:
            self._server.wait(deadline - self._build.now)
