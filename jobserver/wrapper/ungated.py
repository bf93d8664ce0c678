"""Compilers and heavy steps that did not pass the gate.

Their memory counts against the budget in any case. Adopting one lets us pause it and learn its
curve. We never restart one, and never adopt a program that is no step of the build.
"""

import contextlib
import os
import signal
import time

from jobserver.costs.records import STEP, Variant, curve_to_points
from jobserver.scheduler import Kind, Order, Phase, Scheduler, Standing, State
from jobserver.system import processes
from jobserver.system.executables import is_static
from jobserver.system.resident import resident, resident_by_process
from jobserver.toolchains.commands import PREPROCESSOR, describe_phase, describe_step
from jobserver.toolchains.programs import BUILD_TOOLS, named
from jobserver.toolchains.table import Tool
from jobserver.wrapper.clock import Clock
from jobserver.wrapper.history_lookup import HistoryLookup, variant_of
from jobserver.wrapper.launch import Launch
from jobserver.wrapper.log import Log
from jobserver.wrapper.proc import arguments_of, folder_of
from jobserver.wrapper.tree import Handler, Tree
from jobserver.wrapper.usage import Gauge

_WAY_TO_THE_GATE = 2.0  # seconds that a process may take to get there, on a crowded machine
_NO_LONGER_SMALL = 4 << 20  # a step or its worker is watched from this size at the earliest
_HEAVY = 64 << 20  # and remembered from this one


class UngatedProcess(Handler):
    """A compiler with its descendants, or for a step all the processes of its job."""

    def __init__(self, owner: "Ungated", root: int, main: int, phase: Phase, name: str) -> None:
        self.id = name
        self.root = root
        self.main = main  # the phase is named after it, and ends with it
        self.phase = phase
        self.width = 1
        self.stopped: dict[int, float | None] = {}  # when each began, by its pid
        self.gauge = Gauge(owner.scheduler, phase)
        if phase.kind is Kind.WORKER:
            self.gauge.parent = processes.parent_of(root)
        self._owner = owner
        self._pids = [main]

    def measure(self) -> None:
        owner, connected = self._owner, self._owner.connected()
        below = processes.descendants(self.root, except_below=owner.by_root)
        self._pids = below if self.root in connected else [self.root, *below]
        if not set(below).isdisjoint(connected):
            self.abandon()  # it has gated children, which must not be stopped with it
        elif resident(self.main) and self.gauge.read(self._pids, owner.clock.now):
            self.mapped = self.gauge.mapped
            owner.adopt_workers(self.phase, self.gauge.sizes, self.root)
        else:
            owner.end(self, learn=True)

    def abandon(self) -> None:
        self._owner.end(self, learn=False)

    def carry_out(self, order: Order) -> None:
        self.signal(signal.SIGSTOP if order is Order.PAUSE else signal.SIGCONT)
        self._owner.log.record(order.value, id=self.id)
        self._owner.log.explain(f"{order.value} {self.phase.tool} of {self.phase.source}")

    def signal(self, number: int) -> None:
        targets, self.stopped = self.stopped, {}
        if number == signal.SIGSTOP:
            self.stopped = targets = {pid: _start_of(pid) for pid in self._pids} | targets
        self._owner.report_stopped()
        for pid, start in targets.items():
            if start is not None and start == _start_of(pid):  # or the pid has been reused
                with contextlib.suppress(OSError):
                    os.kill(pid, number)


class Ungated:
    """Finds them, and follows each until it ends."""

    def __init__(
        self,
        launch: Launch,
        scheduler: Scheduler,
        tree: Tree,
        clock: Clock,
        log: Log,
        lookup: HistoryLookup,
    ) -> None:
        self.scheduler, self.clock, self.log = scheduler, clock, log
        self.connected = launch.server.pids
        self.by_root: dict[int, UngatedProcess] = {}
        self.cpu_seconds = 0.0
        self.peak_bytes = 0.0
        self._launch, self._tree, self._lookup = launch, tree, lookup
        self._programs = launch.settings.programs

    def scan(self, step_bytes: float) -> int:
        """Adopt what matters. Returns the bytes held by the rest of the tree and the wrapper."""
        tree, connected = self._tree, self.connected()
        measured = {m.pid for m in tree.members.values() if isinstance(m.node, Phase)}
        measured -= set(tree.tasks)
        rest, queue = [], [(os.getpid(), False)]
        for pid, is_job in queue:
            if pid in self.by_root or pid in measured or not (memory := resident(pid)):
                continue
            name = processes.program_of(pid)
            tool = None if pid in connected else self._programs.tool(name)
            if tool and self._adopt_compiler(pid, tool, memory.own):
                continue
            if is_job and self._adopt_step(pid, max(step_bytes, _NO_LONGER_SMALL)):
                continue
            rest.append(pid)
            starts_jobs = bool(named(BUILD_TOOLS, name))
            if pid not in tree.helpers:
                queue += ((child, starts_jobs) for child in processes.children_of(pid))
        return sum(memory.own for memory in resident_by_process(rest).values())

    def adopt_workers(self, step: Phase, sizes: dict[int, int], root: int) -> None:
        """Paused together, a step's workers would all stay short of their ends."""
        if step.kind is not Kind.STEP or step.state is not State.RUNNING:
            return
        parents = set(map(processes.parent_of, sizes)) if len(sizes) > 1 else {root}
        workers = [
            pid for pid, size in sizes.items() if size > _NO_LONGER_SMALL and pid not in parents
        ]
        if len(workers) > 1 or step.standing is Standing.AWAITED:
            step.standing, tool = Standing.AWAITED, f"worker of {step.tool}"
            for pid in set(workers) - {root}:
                self._adopt(pid, pid, tool, step.source, step.variant, Kind.WORKER)

    def note_sizes(self) -> None:
        held = sum(each.phase.size for each in self.by_root.values())
        self.peak_bytes = max(self.peak_bytes, held)

    def disown(self, pid: int) -> None:
        """A scan may have met this process on its way to the gate."""
        if found := self.by_root.get(pid):
            found.abandon()

    def end(self, ended: UngatedProcess, learn: bool) -> None:
        phase, used = ended.phase, ended.gauge.total
        ended.signal(signal.SIGCONT)
        curve = self.scheduler.conclude(phase, self.clock.now) if learn else None
        if curve and (phase.kind is not Kind.STEP or curve.peak > _HEAVY):
            # We cannot see how it ended, so it may only raise what the history says.
            self._lookup.keep(phase, curve, finished=False, width=ended.width)
        self.cpu_seconds += used.ran * learn
        points = curve_to_points(curve) if curve else []
        about = {"cpu_seconds": used.ran, "interrupted": learn and self._tree.is_interrupted}
        self.log.record("end", id=ended.id, status=None, curve=points, **about)
        self._tree.detach(phase)
        del self.by_root[ended.root]

    def report_stopped(self) -> None:
        """So that they are resumed if the wrapper is killed."""
        self._launch.janitor.tell(pid for each in self.by_root.values() for pid in each.stopped)

    def resume_all(self) -> None:
        for each in self.by_root.values():
            each.signal(signal.SIGCONT)

    def _adopt_compiler(self, pid: int, tool: Tool, size: int) -> bool:
        if not set(processes.descendants(pid)).isdisjoint(self.connected()):
            return False
        words, gated = arguments_of(pid), self._launch.gate
        if not any(words):  # it has ended
            return False
        run = describe_phase(tool, words[1:], folder_of(pid) or "/")
        try:
            variant = variant_of(run, os.path.realpath(f"/proc/{pid}/exe"))
        except OSError:
            return False
        why = _why_ungated(pid) if gated else None
        if run.is_query or (gated and not why and size < _HEAVY):
            return False
        if why:
            self.log.warn(
                f"{tool.name} runs outside the gate, because {why[0]}. We can pause it at most, "
                f"so an out-of-memory kill is still possible. {why[1]}, or lower --cpus.",
                topic=why[0],
            )
        kind = Kind.LIGHT if run.tool == PREPROCESSOR else Kind.COMPILE
        adopted = self._adopt(pid, pid, run.tool, self._lookup.source_of(run, ""), variant, kind)
        # With no job to tell of them, these are the architectures of one `nvcc --threads`.
        siblings = [s for s in self.by_root.values() if s.phase.source == adopted.phase.source]
        for sibling in siblings:
            sibling.width = max(sibling.width, len(siblings))
        return True

    def _adopt_step(self, root: int, least_bytes: float) -> bool:
        pids = [root, *processes.descendants(root)]
        sizes = {pid: memory.own for pid, memory in resident_by_process(pids).items()}
        if sum(sizes.values()) < least_bytes or not set(pids[1:]).isdisjoint(self.connected()):
            return False
        names = {pid: processes.program_of(pid) for pid in pids}
        if any(named(BUILD_TOOLS, name) or self._programs.tool(name) for name in names.values()):
            return False
        main = max(sizes, key=lambda pid: sizes[pid])
        # A worker runs the same program as the process that forked it, which is the step.
        while names.get(parent := processes.parent_of(main)) == names[main]:
            main = parent
        if main in self.connected() or not any(words := arguments_of(main)):
            return False
        source = self._lookup.history.key_of(describe_step(words, folder_of(main) or "/"))
        self._adopt(root, main, names[main], source, Variant(compiler=STEP), Kind.STEP)
        return True

    def _adopt(
        self, root: int, main: int, tool: str, source: str, how: Variant, kind: Kind
    ) -> UngatedProcess:
        remembered = self._lookup.curve_of_phase(source, tool, how)
        phase = Phase(
            tool, source, how, kind=kind, restartable=False, gated=False, remembered=remembered
        )
        adopted = self.by_root[root] = UngatedProcess(self, root, main, phase, self._tree.new_id())
        self.scheduler.adopt(phase, self.clock.now, age=_age_of(main))
        self._tree.handlers[phase] = adopted
        self.log.record(
            "phase",
            id=adopted.id,
            job="",
            tool=tool,
            source=source,
            architecture=how.architecture,
            restartable=False,
            remembered=remembered is not None,
            forecast_bytes=None,
            forecast_seconds=None,
            gated=False,
        )
        self.log.record(Order.START.value, id=adopted.id)
        return adopted


def _why_ungated(pid: int) -> tuple[str, str] | None:
    """The cause and the fix, or None if it may still be on its way to the gate."""
    maps = processes.read(f"/proc/{pid}/maps", whole=True)
    if not maps:
        is_alive = resident(pid)
        return ("it runs as another user", "Start jobserver as that user") if is_alive else None
    if is_static(f"/proc/{pid}/exe"):
        return "it is statically linked", "Use a dynamically linked build of it"
    if b"/libc" in maps and not processes.has_gate(pid):
        return (
            "a program above it dropped LD_PRELOAD where we could not put it back",
            "Put `jobserver` after that program",
        )
    is_late = _age_of(pid) > _WAY_TO_THE_GATE
    return ("it cannot reach our socket", "Run it outside its sandbox") if is_late else None


def _start_of(pid: int) -> float | None:
    """In seconds since the machine's start. None if it has ended."""
    status = processes.status_of(pid)
    return int(status[19]) / os.sysconf("SC_CLK_TCK") if status else None


def _age_of(pid: int) -> float:
    start = _start_of(pid)
    return 0.0 if start is None else max(0.0, time.clock_gettime(time.CLOCK_BOOTTIME) - start)
