"""Serves a command that has started, follows its signals, and winds the build down after it."""

import contextlib
import math
import os
import signal
from collections.abc import Callable
from typing import TYPE_CHECKING

from jobserver.journal.files import Files
from jobserver.messages import say
from jobserver.scheduler import Scheduler, State
from jobserver.system import processes
from jobserver.wrapper import command
from jobserver.wrapper.capacity import Capacity
from jobserver.wrapper.disk import Disk
from jobserver.wrapper.dispatch import Dispatcher
from jobserver.wrapper.doom import Doom
from jobserver.wrapper.guards import Guards
from jobserver.wrapper.history_lookup import HistoryLookup
from jobserver.wrapper.launch import Launch
from jobserver.wrapper.log import Log
from jobserver.wrapper.recorder import Journal
from jobserver.wrapper.serial_makes import SerialMakes
from jobserver.wrapper.sessions.base import Services
from jobserver.wrapper.sessions.greeter import Greeter
from jobserver.wrapper.sessions.ninja import NinjaSession
from jobserver.wrapper.tree import Tree
from jobserver.wrapper.ungated import Ungated
from jobserver.wrapper.usage import OomKills, Temporaries
from jobserver.wrapper.watcher import Watcher

if TYPE_CHECKING:
    from jobserver.wrapper.resume.shard import Shard
    from jobserver.wrapper.sharing import Sharing

_WIND_DOWN_SECONDS = 2.0
_SECONDS_TO_STOP = 10.0  # between SIGTERM and SIGKILL, at the time limit
_TIME_LIMIT_STATUS = 124  # as timeout(1)
_REFUSED_STATUS = 2


class Supervisor:
    """Puts the wrapper's parts together, and runs its event loop."""

    def __init__(self, launch: Launch, files: Files, sharing: "Sharing | None") -> None:
        self._launch = launch
        settings, server = launch.settings, launch.server
        journal = Journal(settings, files, launch.began_on_clock, launch.folder)
        self._log = log = Log(journal, launch.began, settings.verbosity)
        capacity = Capacity(launch)
        journal.open(
            cpus=capacity.cap,
            cpus_source=settings.cpus.source,
            memory_bytes=launch.memory_bytes,
            memory_source=launch.memory_source,
            gated=bool(launch.gate),
        )
        if capacity.cap < settings.cpus.count:
            log.warn(
                f"only {capacity.free_pids} more processes may start (pids.max or `ulimit -u`), "
                f"so {capacity.cap} jobs run at once. Raise that limit to use every CPU."
            )
        scheduler = Scheduler(seed=int.from_bytes(os.urandom(4), "big"))
        self._tree = tree = Tree(scheduler, log)
        tree.helpers.update([launch.janitor.pid, *launch.strangers])
        lookup = HistoryLookup(launch.history, scheduler.forecaster.learn_from_history, log.explain)
        temporaries = Temporaries(tree.is_live)
        self._ungated = Ungated(
            *(scheduler, tree, log, lookup, settings.programs, bool(launch.gate)),
            connected=lambda: server.pids,
            on_stopped=launch.janitor.tell,
        )
        self._shard = _shard_of(launch)
        guards = Guards(launch.meter, scheduler)
        self._services = services = Services(
            *(settings, scheduler, tree, log, lookup, capacity, server, temporaries),
            oom_kills=OomKills(launch.meter, launch.oom_kills_before),
            serial_makes=SerialMakes(log),
            ungated=self._ungated,
            guards=guards,
            doom=Doom(scheduler, tree),
            disk=Disk(),
            cache=launch.cache,
            shard=self._shard,
            folder=launch.folder,
        )
        watcher = Watcher(
            *(scheduler, tree, log, capacity, launch.meter, settings.memory, self._ungated),
            *(temporaries, guards, bool(launch.gate)),
        )
        self._dispatcher = Dispatcher(services, launch.pool, watcher, sharing)
        self._status: int | None = None
        self._interrupted_by = 0
        self._all_were_signalled = False
        self._stop_at = settings.time_limit or math.inf
        self._was_stopped = self._timed_out = False

    def until_done(self) -> int:
        """Returns the command's wait status."""
        server, log, shard = self._launch.server, self._log, self._shard
        server.open(Greeter(self._services, self._ungated.disown), log.own_fault)
        server.watch(self._launch.signals.fd, self._on_signals)
        try:
            while self._status is None:
                server.wait(min(self._dispatcher.turn(), self._stop_at - log.now))
                is_over = shard and (shard.is_done or shard.refusal) and not self._was_stopped
                if (is_over or log.now >= self._stop_at) and self._status is None:
                    self._stop_command()
        except Exception:
            self._stop_background_work()
            raise
        finally:
            self._ungated.resume_all()
        server.drain()
        self._services.capacity.forget_ended_remote_compiles()
        for each in list(self._ungated.by_root.values()):
            each.measure()  # finds that it has ended, and so learns it
        outlives_command = self._has_ninja() and not log.interrupted
        if not outlives_command:
            self._wind_down()
        status = self._final_status(self._status)
        self._finish_journal(status)
        self._say_last_lines()
        if outlives_command:
            self._serve_in_background(status)
        return status

    def _final_status(self, status: int) -> int:
        """A build that was cut short must not pass for a finished one."""
        status, shard = status or self._interrupted_by, self._shard
        if shard and not (status or self._was_stopped):
            shard.note_command_succeeded()
        if shard and (shard.refusal or shard.is_done):
            self._log.interrupted = bool(shard.refusal)
            return _REFUSED_STATUS << 8 if shard.refusal else 0
        self._timed_out = self._was_stopped
        return _TIME_LIMIT_STATUS << 8 if self._timed_out else status

    def _say_last_lines(self) -> None:
        cache, shard = self._launch.cache, self._shard
        if shard and shard.refusal:
            say(f"error: {shard.refusal}")
        elif cache:
            counts, warning = cache.closing_lines()
            if warning:
                say(f"warning: {warning}")
            if self._launch.settings.verbosity >= 0:
                say(f"shard {shard.name} is done; {counts}" if shard and shard.is_done else counts)

    def _stop_background_work(self) -> None:
        """End the build tools that are no longer below the command, whose parents have exited."""
        tools = [tool.pid for tool in self._tree.build_tools.values()]
        roots = [self._launch.pid, *tools] if self._launch.pid else tools
        below = {pid for root in roots for pid in processes.descendants(root)}
        for pid in set(tools) - below - {self._launch.pid}:
            command.signal_tree(pid, signal.SIGTERM)

    def _has_ninja(self) -> bool:
        return any(isinstance(tool, NinjaSession) for tool in self._tree.build_tools.values())

    def _finish_journal(self, status: int) -> None:
        log = self._log
        used = processes.cpu_seconds_of_descendants(self._launch.strangers)
        # A daemon from outside the build may have run the compilers.
        cpu_seconds = max(used - self._launch.cpu_seconds_before, log.governed_cpu_seconds)
        oom_kills, hint = self._services.oom_kills.since_start(), ""
        if status and not (oom_kills or log.interrupted or self._launch.settings.keep_j):
            has_reordered = self._services.scheduler.turns.has_reordered
            hint = log.blame.hint(has_reordered, has_compiled=log.governed_cpu_seconds > 0)
        log.record(
            "finish",
            status=os.waitstatus_to_exitcode(status),
            interrupted=log.interrupted,
            time_limit=self._timed_out,
            cpu_seconds=round(cpu_seconds, 3),
            governed_cpu_seconds=round(log.governed_cpu_seconds, 3),
            ungoverned_cpu_seconds=round(self._ungated.cpu_seconds, 3),
            ungoverned_peak_bytes=round(self._ungated.peak_bytes),
            oom_kills=oom_kills,
            hint=hint,
        )
        assert log.journal
        log.journal.close()
        log.journal = None

    def _serve_in_background(self, status: int) -> None:
        """A ninja outlives the command, and its -j is no longer its own. A copy of us stays."""
        self._launch.history.close()
        if os.fork():
            command.end_as(status)
        os.setsid()
        with open(os.devnull, "r+") as nothing:
            for stream in (0, 1, 2):
                os.dup2(nothing.fileno(), stream)
        self._launch.server.unwatch(self._launch.signals.fd)
        for number in command.ENDING_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        self._services.lookup.history = self._launch.open_history()
        while self._has_ninja():
            self._launch.server.wait(self._dispatcher.turn())
        self._wind_down()

    def _stop_command(self) -> None:
        """At the time limit, or at the end of a shard."""
        self._log.interrupted = self._all_were_signalled = True
        self._ungated.resume_all()
        number = signal.SIGKILL if self._was_stopped else signal.SIGTERM
        command.signal_tree(self._launch.pid, number)
        self._was_stopped, self._stop_at = True, self._log.now + _SECONDS_TO_STOP

    def _on_signals(self) -> None:
        signals, pid = self._launch.signals, self._launch.pid
        for number in signals.received():
            if self._status is None:
                self._all_were_signalled = signals.pass_on(number, pid)
            if number == signal.SIGTSTP:
                self._suspend()
            elif number in command.ENDING_SIGNALS:
                self._interrupted_by, self._log.interrupted = number, True
                self._ungated.resume_all()
        if self._status is None and (ended := os.waitpid(pid, os.WNOHANG))[0]:
            self._status = ended[1]
            self._launch.note_command_ended()
        self._reap_orphans()

    def _reap_orphans(self) -> None:
        ours = {self._launch.pid, self._launch.signals.witness_pid, *self._tree.helpers}
        for pid in set(processes.children_of(os.getpid())) - ours:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)

    def _suspend(self) -> None:
        """ninja's jobs are outside the terminal's process group, and would grow unwatched."""
        watched = {phase: each for phase, each in self._tree.watched.items() if phase.has_begun}
        for phase, each in watched.items():
            if not phase.children:
                each.signal(signal.SIGSTOP)
        self._log.tick()
        self._services.lookup.history.save()
        self._log.flush()
        self._launch.signals.suspend()
        self._log.skip_suspended_time()
        if self._launch.pid and not self._all_were_signalled:
            os.kill(self._launch.pid, signal.SIGCONT)
        # `fg` has woken those in the terminal's group, whether we had paused them or not.
        for phase, each in watched.items():
            each.signal(signal.SIGSTOP if phase.state is State.PAUSED else signal.SIGCONT)

    def _wind_down(self) -> None:
        """After an interruption, end what the command left behind. Otherwise it is a daemon's."""
        server, tree, interrupted = self._launch.server, self._tree, self._log.interrupted
        server.unwatch(self._launch.pool.fd)
        if interrupted and self._all_were_signalled:
            self._wait_while(lambda: bool(tree.build_tools))
        for session in list(tree.members.values()):
            session.dismiss(interrupted)
        if interrupted:
            self._wait_while(lambda: len(server.connections) > sum(map(len, tree.tasks.values())))
        self._ungated.resume_all()
        server.close()
        self._reap_orphans()

    def _wait_while(self, any_left: Callable[[], bool]) -> None:
        deadline = self._log.tick() + _WIND_DOWN_SECONDS
        while any_left() and self._log.tick() < deadline:
            self._launch.server.handle_ready(deadline - self._log.now)


def _shard_of(launch: Launch) -> "Shard | None":
    if not launch.settings.shard:
        return None
    from jobserver.wrapper.resume.shard import Shard

    return Shard(*launch.settings.shard, launch.folder, launch.history.path)
