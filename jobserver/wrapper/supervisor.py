"""Serves a command that has started, follows its signals, and winds the build down after it."""

import contextlib
import functools
import math
import os
import signal
from collections.abc import Callable
from typing import TYPE_CHECKING

from jobserver.journal.files import Files
from jobserver.messages import say
from jobserver.scheduler import State
from jobserver.system import processes
from jobserver.wrapper import command
from jobserver.wrapper.dispatch import Dispatcher
from jobserver.wrapper.launch import Launch
from jobserver.wrapper.recorder import Journal
from jobserver.wrapper.services import Services
from jobserver.wrapper.sessions.greeter import open_session
from jobserver.wrapper.sessions.ninja import NinjaSession

if TYPE_CHECKING:
    from jobserver.wrapper.sharing import Sharing

_WIND_DOWN_SECONDS = 2.0
_SECONDS_TO_STOP = 10.0  # between SIGTERM and SIGKILL, at the time limit
_TIME_LIMIT_STATUS = 124  # as timeout(1)
_REFUSED_STATUS = 2


class Supervisor:
    """Runs the event loop."""

    def __init__(self, launch: Launch, files: Files, sharing: "Sharing | None") -> None:
        self._launch = launch
        settings = launch.settings
        journal = Journal(settings, files, launch.began_on_clock, launch.folder)
        self._services = services = Services(launch, journal)
        self._tree, self._clock, self._ungated = services.tree, services.clock, services.ungated
        capacity = services.capacity
        journal.open(
            cpus=capacity.cap,
            cpus_source=settings.cpus.source,
            memory_bytes=launch.memory_bytes,
            memory_source=launch.memory_source,
            gated=bool(launch.gate),
        )
        if capacity.cap < settings.cpus.count:
            services.log.warn(
                f"only {capacity.free_pids} more processes may start (pids.max or `ulimit -u`), "
                f"so {capacity.cap} jobs run at once. Raise that limit to use every CPU."
            )
        self._dispatcher = Dispatcher(services, sharing)
        self._status: int | None = None
        self._interrupted_by = 0
        self._all_were_signalled = False
        self._stop_at = settings.time_limit or math.inf
        self._was_stopped = self._timed_out = False

    def until_done(self) -> int:
        """Returns the command's wait status."""
        services, server, shard = self._services, self._launch.server, self._services.shard
        server.open(functools.partial(open_session, services), services.log.own_fault)
        server.watch(self._launch.signals.fd, self._on_signals)
        try:
            while self._status is None:
                server.wait(min(self._dispatcher.turn(), self._stop_at - self._clock.now))
                is_over = shard and (shard.is_done or shard.refusal) and not self._was_stopped
                if (is_over or self._clock.now >= self._stop_at) and self._status is None:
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
        outlives_command = self._has_ninja() and not self._tree.is_interrupted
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
        status, shard = status or self._interrupted_by, self._services.shard
        if shard and not (status or self._was_stopped):
            shard.note_command_succeeded()
        if shard and (shard.refusal or shard.is_done):
            self._tree.is_interrupted = bool(shard.refusal)
            return _REFUSED_STATUS << 8 if shard.refusal else 0
        self._timed_out = self._was_stopped
        return _TIME_LIMIT_STATUS << 8 if self._timed_out else status

    def _say_last_lines(self) -> None:
        cache, shard = self._launch.cache, self._services.shard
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
        services, log = self._services, self._services.log
        used = processes.cpu_seconds_of_descendants(self._launch.strangers)
        # A daemon from outside the build may have run the compilers.
        cpu_seconds = max(used - self._launch.cpu_seconds_before, services.governed_cpu_seconds)
        oom_kills, hint = services.oom_kills.since_start(), ""
        if status and not (oom_kills or self._tree.is_interrupted or self._launch.settings.keep_j):
            has_reordered = services.scheduler.turns.has_reordered
            hint = services.blame.hint(
                has_reordered, has_compiled=services.governed_cpu_seconds > 0
            )
        log.record(
            "finish",
            status=os.waitstatus_to_exitcode(status),
            interrupted=self._tree.is_interrupted,
            time_limit=self._timed_out,
            cpu_seconds=round(cpu_seconds, 3),
            governed_cpu_seconds=round(services.governed_cpu_seconds, 3),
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
        self._tree.is_interrupted = self._all_were_signalled = True
        self._ungated.resume_all()
        number = signal.SIGKILL if self._was_stopped else signal.SIGTERM
        command.signal_tree(self._launch.pid, number)
        self._was_stopped, self._stop_at = True, self._clock.now + _SECONDS_TO_STOP

    def _on_signals(self) -> None:
        signals, pid = self._launch.signals, self._launch.pid
        for number in signals.received():
            if self._status is None:
                self._all_were_signalled = signals.pass_on(number, pid)
            if number == signal.SIGTSTP:
                self._suspend()
            elif number in command.ENDING_SIGNALS:
                self._interrupted_by, self._tree.is_interrupted = number, True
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
        watched = {phase: self._tree.handlers[phase] for phase in self._services.scheduler.started}
        for phase, each in watched.items():
            if not phase.children:
                each.signal(signal.SIGSTOP)
        self._clock.tick()
        self._services.lookup.history.save()
        self._services.log.flush()
        self._launch.signals.suspend()
        self._clock.skip_suspended_time()
        if self._launch.pid and not self._all_were_signalled:
            os.kill(self._launch.pid, signal.SIGCONT)
        # `fg` has woken those in the terminal's group, whether we had paused them or not.
        for phase, each in watched.items():
            each.signal(signal.SIGSTOP if phase.state is State.PAUSED else signal.SIGCONT)

    def _wind_down(self) -> None:
        """After an interruption, end what the command left behind. Otherwise it is a daemon's."""
        server, tree, interrupted = self._launch.server, self._tree, self._tree.is_interrupted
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
        deadline = self._clock.tick() + _WIND_DOWN_SECONDS
        while any_left() and self._clock.tick() < deadline:
            self._launch.server.handle_ready(deadline - self._clock.now)
