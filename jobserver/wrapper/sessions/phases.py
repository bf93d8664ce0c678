"""A compiler, a linker or a heavy step: it waits until it fits, and can be paused or restarted."""

import contextlib
import math
import os
import signal

from jobserver.costs.curve import Curve
from jobserver.costs.records import curve_to_points
from jobserver.gate.protocol import Exit, Hello, Reply
from jobserver.scheduler import Fault, Kind, Order, Phase, State
from jobserver.system import processes, tmpfs
from jobserver.system.resident import resident
from jobserver.toolchains.commands import Invocation, is_probe
from jobserver.toolchains.diagnostics import failed_to_allocate
from jobserver.toolchains.table import TOOLS, Tool
from jobserver.wrapper.history_lookup import variant_of
from jobserver.wrapper.holders import largest_holder
from jobserver.wrapper.server import Connection
from jobserver.wrapper.services import Services
from jobserver.wrapper.sessions.base import Session
from jobserver.wrapper.sessions.clients import joining_orders
from jobserver.wrapper.sessions.jobs import BuildTool, JobSession, exit_code
from jobserver.wrapper.sessions.make import runs_under_plain_make
from jobserver.wrapper.sessions.nvcc import note_killed
from jobserver.wrapper.traces import Traces
from jobserver.wrapper.usage import Gauge

_SIGNALS = {
    Order.PAUSE: signal.SIGSTOP,
    Order.RESUME: signal.SIGCONT,
    Order.GIVE_UP: signal.SIGKILL,
}
_WEIGHT_OF_A_NICE_LEVEL = 1.25
_WORTH_PARKING = 2 << 20


class PhaseSession(Session):
    def __init__(
        self,
        services: Services,
        connection: Connection,
        hello: Hello,
        tool: Tool,
        run: Invocation,
        kind: Kind,
    ) -> None:
        super().__init__(services, connection, hello.job)
        self._hello, self._tool, self._run = hello, tool, run
        self._is_probe = is_probe(run.source) or is_probe(f"{hello.cwd}/")
        self._on_tmpfs = list(filter(tmpfs.is_on_tmpfs, run.outputs))
        self._traces = Traces(run, hello.cwd)
        may_repeat = hello.complete and not (run.consumes_input or self._traces.replaces_input())
        self.source = source = self._find_source()
        variant, lookup = variant_of(run, hello.exe, kind is Kind.STEP), services.lookup
        is_light = kind is Kind.LIGHT
        self.phase = phase = Phase(
            run.tool,
            source,
            variant,
            kind=kind,
            restartable=tool.restartable and may_repeat,
            remembered=None if is_light else lookup.curve_of_phase(source, run.tool, variant),
            has_temporaries=hello.job in services.temporaries.by_slot,
            holds_up_jobs=processes.runs_below(self.pid, b"sccache"),
        )
        self._gauge = Gauge(services.scheduler, phase, tool.is_one_thread)
        self._ending: Exit | None = None
        self._curve: Curve | None = None
        self._parked_before_try = -1
        self._holder = "", 0  # what else held the most memory, when it was given up
        for path in run.outputs:
            services.disk.note_output(path)
        self.enter(phase)
        # A task of the Python API is not named in the environment, so ask the tree.
        parent = services.tree.handlers.get(phase.parent or phase)
        forecast = services.scheduler.forecaster.expect(phase)
        services.log.record(
            "phase",
            id=self.id,
            job=parent.id if parent else hello.job,
            tool=phase.tool,
            source=source,
            architecture=run.architecture,
            restartable=phase.restartable,
            remembered=phase.remembered is not None,
            shipped=phase.remembered is not None and lookup.is_shipped(source, phase.tool),
            forecast_bytes=round(forecast.peak) if forecast else None,
            forecast_seconds=round(forecast.seconds, 3) if forecast else None,
            probe=self._is_probe,
            label=run.label,
            by_daemon=phase.holds_up_jobs,
        )

    def _find_source(self) -> str:
        """Failing its own, its job's, or for lto1 the output of the link above it."""
        lookup, above = self.services.lookup, self.services.tree.above(self.slot_name)
        sources = (m.source for m in above if isinstance(m, JobSession | PhaseSession) and m.source)
        source: str = lookup.source_of(self._run, self.slot_name, self.pid)
        return source or next(sources, "") or lookup.history.key_of(self._run.stem)

    def orders(self) -> Reply:
        hello, services = self._hello, self.services
        orders: Reply = ["watch", "phase"]
        if self.phase.restartable:
            folder = os.path.dirname(self._run.source) or "."
            orders += ["restartable", folder, "hold", 2]
            if not (self._tool.links and self._run.prints_result and self._run.outputs):
                orders += ["hold", 1]  # but a linker must be able to seek in its /dev/stdout
            may_run_lto = any(word.endswith("/lto-wrapper") for word in hello.argv)
            if may_run_lto and (temporaries := self._traces.folder_for_temporaries(self.pid)):
                orders += ["set", "TMPDIR", temporaries]
            # cargo starts a crate's dependents as soon as rustc reports its metadata on stderr.
            if any(word.startswith("--json=") and "artifacts" in word for word in hello.argv):
                orders.append("relay")
        if min(hello.pool) >= 0 and not services.settings.keep_j:
            orders += joining_orders(hello, services.capacity.cap, for_cargo=True)
        return orders

    def carry_out(self, order: Order) -> None:
        if order in (Order.RESTART, Order.GIVE_UP) and self.child:
            self._traces.note_open_drafts(self._pids())
        if order is Order.GIVE_UP:
            self._before_giving_up()
        if order is Order.START:
            self._gauge = Gauge(self.services.scheduler, self.phase, self._tool.is_one_thread)
            super().carry_out(order)
        elif order is Order.RESTART:
            self.connection.send("restart")
        else:
            self.signal(_SIGNALS[order])
        if order in (Order.PAUSE, Order.RESUME):
            self.services.log.explain(f"{order.value} {self.phase.tool} of {self.source}")
        if order is not Order.GIVE_UP:
            self.services.log.record(order.value, id=self.id)

    def park(self) -> None:
        """It waits for memory, so it should hold none."""
        if self._parked_before_try != self.phase.tries.count and self.phase.restartable:
            self._parked_before_try = self.phase.tries.count
            memory = resident(self.pid)
            # Under an emulator or a loader, it could not be started again as it was.
            is_plain = processes.program_of(self.pid) == os.path.basename(self._hello.exe)
            if memory and memory.own > _WORTH_PARKING and is_plain and self._tool.name in TOOLS:
                self.connection.send("park")

    def signal(self, number: int) -> None:
        # The stub sends it: only a parent can be sure that a pid has not been reused.
        self.connection.send("signal", int(number))

    def on_start(self, holds_stdout: bool) -> None:
        if self._run.prints_result and not holds_stdout:
            self.on_unrepeatable()
        # With more compilers than CPUs, the watcher would queue behind them while they grew. So
        # together they get no more of the kernel's weight than one for each CPU would.
        capacity = self.services.capacity
        if (crowding := capacity.cap / capacity.real_cpus) > 1:
            with contextlib.suppress(OSError):
                niceness = os.getpriority(os.PRIO_PROCESS, self.child)
                niceness += round(math.log(crowding, _WEIGHT_OF_A_NICE_LEVEL))
                os.setpriority(os.PRIO_PROCESS, self.child, niceness)

    def on_unrepeatable(self) -> None:
        was_restarting = self.phase.state is State.RESTARTING
        self.services.scheduler.cannot_restart(self.phase)
        if was_restarting:
            self.carry_out(Order.PAUSE)

    def _pids(self) -> list[int]:
        if self._tool.is_one_thread:
            return [self.child]
        # Descendants that came to the gate, and a step's workers, are phases of their own.
        others = {*self.services.server.pids(), *self.services.ungated.by_root}
        return [self.child, *processes.descendants(self.child, except_below=others)]

    def measure(self) -> None:
        if not self.child:
            return
        now, tool, pids = self.services.clock.now, self._tool, self._pids()
        if not self._gauge.read(pids, now, tmpfs.bytes_in(self._on_tmpfs)):
            self.services.scheduler.observe_ended(self.phase)
            return
        self.mapped = self._gauge.mapped
        self.services.ungated.adopt_workers(self.phase, self._gauge.sizes, self.child)
        if not tool.is_one_thread:
            self._gauge.count_threads(now, charged=not tool.takes_tokens)

    def on_exit(self, ending: Exit) -> None:
        phase, scheduler = self.phase, self.services.scheduler
        if not phase.has_begun or phase.state is State.ENDED:
            return
        self.services.governed_cpu_seconds += 0 if phase.width else ending.cpu_seconds
        if ending.status == 0:
            # The kernel's figure catches a peak between two readings, but counts children too.
            peak = 0 if phase.width else ending.max_rss - self.mapped
            self._curve = scheduler.conclude(phase, self.services.clock.now, peak)
            self._remember(self._curve, finished=True)
            self.services.temporaries.add(self.slot_name, self._on_tmpfs)
            self.services.doom.note_success(self._head().slot_name)
            if not self._is_probe and runs_under_plain_make(self):
                self.services.serial_makes.note_compiled(phase, self.services.capacity.cap)
        elif self._try_again(ending):
            return
        else:
            self.connection.send("end")
        self._ending = ending
        self.leave()

    def _try_again(self, ending: Exit) -> bool:
        phase, log, scheduler = self.phase, self.services.log, self.services.scheduler
        is_cut_off = bool(ending.interrupted_by or self.services.tree.is_interrupted)
        fault = None if is_cut_off else self._memory_fault(ending)
        if fault:
            self._traces.remove_drafts()
        if (fault or is_cut_off) and phase.trace.peak:
            self._remember(scheduler.forecaster.whole(phase), finished=False)
        if fault is None:
            if exit_code(ending.status) in (-signal.SIGKILL, -signal.SIGTERM, -signal.SIGINT):
                note_killed(self.services, self.pid)
            if not (is_cut_off or self._is_probe) and self.source:
                self.services.lookup.history.note_failure(self.source)
            return False
        reached = phase.trace.peak
        if not scheduler.retry(phase, fault, self.services.clock.now):
            reached = max(reached, phase.tries.reached, ending.max_rss - self.mapped)
            self._give_up(fault, reached)
            return False
        log.record("retry", id=self.id, cause=fault.value, bytes=round(reached))
        log.explain(f"restart {phase.tool} of {self.source}")
        self._traces.free_tmpfs()
        self.connection.send("again")
        return True

    def _before_giving_up(self) -> None:
        """While it still holds its memory, which the next phase would take at once."""
        services, room, head = self.services, self.services.scheduler.room, self.phase.head
        others = room.limit - room.free - head.total
        self._holder = largest_holder(self._head().pid, others)
        tool = services.tree.build_tool_of(self)
        if isinstance(tool, BuildTool) and tool.stops_at_failure and not self._is_probe:
            services.doom.note_given_up(self._head().slot_name, tool)

    def _give_up(self, fault: Fault, reached: float) -> None:
        holder, holder_bytes = self._holder
        reached = max(reached, self.phase.head.trace.peak)
        about = {"cause": fault.value, "holder": holder, "holder_bytes": holder_bytes}
        self.services.log.record("too_large", id=self.id, bytes=round(reached), **about)
        note_killed(self.services, self.pid)

    def _head(self) -> Session:
        head = self.services.tree.handlers.get(self.phase.head)
        return head if isinstance(head, Session) else self

    def _memory_fault(self, ending: Exit) -> Fault | None:
        services, code = self.services, exit_code(ending.status)
        if code not in (-signal.SIGKILL, -signal.SIGTERM):
            return Fault.ALLOCATION if failed_to_allocate(ending.errors) else None
        if code == -signal.SIGKILL and self.phase.state in (State.RESTARTING, State.GIVEN_UP):
            return Fault.OUR_KILL
        if code == -signal.SIGKILL and services.oom_kills.claim_one():
            return Fault.KERNEL_KILL
        return Fault.GUARD if services.guards.claim(self.phase, services.clock.now) else None

    def _remember(self, curve: Curve | None, finished: bool) -> None:
        self.services.lookup.keep(self.phase, None if self._is_probe else curve, finished)
        if finished and self.source and self.phase.teaches:
            self.services.lookup.history.note_success(self.source)

    def dismiss(self, interrupted: bool) -> None:
        if not self.phase.has_begun and self.phase.tries.count and not interrupted:
            self.connection.send("go", "watch")  # its stub is waiting to fork again
        else:
            super().dismiss(interrupted)
        if interrupted:
            note_killed(self.services, self.pid)
            self.signal(signal.SIGTERM)
            self.signal(signal.SIGCONT)

    def leave(self) -> None:
        log, ending = self.services.log, self._ending
        self._traces.close()
        log.record(
            "end",
            id=self.id,
            status=exit_code(ending.status) if ending else None,
            curve=curve_to_points(self._curve or self.phase.trace.curve().simplified()),
            cpu_seconds=ending.cpu_seconds if ending else round(self._gauge.total.ran, 3),
            starved_seconds=round(self._gauge.total.starved, 3),
            interrupted=not self._curve
            and (self.services.tree.is_interrupted or not ending or ending.interrupted_by > 0),
        )
        super().leave()
