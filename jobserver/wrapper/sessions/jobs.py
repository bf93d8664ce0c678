"""Build tools, and those of their jobs that wait at the gate for a slot."""

import math
import os

from jobserver.gate.protocol import Exit, Hello, Reply
from jobserver.scheduler import Job, Order, Place, Role
from jobserver.system import processes
from jobserver.toolchains.commands import describe_command, is_probe
from jobserver.toolchains.drivers import is_compile
from jobserver.wrapper.server import Connection
from jobserver.wrapper.services import Services
from jobserver.wrapper.sessions.base import Session

_MOST_PIDS = 1 << 22
_UNRANKED = 1 << 30  # after every job whose rank is known


class BuildTool(Session):
    """A program whose children are jobs. It takes a token for each, or they wait at the gate."""

    typed_width = math.inf  # how many jobs it would run at once without us
    is_widened = False  # we may have it run more than that
    stops_at_failure = False  # we know that it starts nothing more once a job has failed
    job_makeflags = ""  # what its jobs get back, if we took MAKEFLAGS from the tool itself

    def register(self) -> None:
        super().register()
        self.services.tree.build_tools[self.id] = self

    def spawner_orders(self, kind: str) -> Reply:
        """`kind` is "tokens", "gates" or "widened": see is_job_that_waits in gate.c."""
        self.spends_tokens = kind.startswith("tokens")
        orders: Reply = ["set", "JOBSERVER_SPAWNER", f"? {kind} {self.id}"]
        if steps := self.services.lookup.step_programs:
            names = "/".join([*self.services.settings.programs.announced(), *steps])
            orders += ["set", "JOBSERVER_GATE_PROGRAMS", names]
        return orders

    def may_want_token(self) -> bool:
        """It runs fewer jobs than it would without us. We cannot see whether it has more."""
        return self.spends_tokens and len(processes.children_of(self.pid)) < self.typed_width

    def place_of(self, job: "JobSession") -> Place:
        """Jobs race to the gate, but their pids show the order in which the tool wanted them.

        We cannot see what lies between two of them, so each has a stretch of its own.
        """
        rank = _UNRANKED + (job.pid - self.pid) % _MOST_PIDS
        return Place(rank, rank, Role.COMPILE if is_compile(job.command) else Role.STEP)

    def position_of(self, job: "JobSession") -> int:
        """In the build's own order, from 1. With 0, that is the order in which jobs arrive."""
        return 0

    def job_arrived(self, job: "JobSession") -> None:
        """Also called after the tool has left, for a job that was on its way to the gate."""

    def job_started(self, job: "JobSession") -> None:
        pass

    def job_left(self, job: "JobSession", began: bool) -> None:
        pass

    def dismiss_job(self, job: "JobSession") -> None:
        """The command has ended, and left this job waiting. The tool's own -j still bounds it."""
        job.connection.send("leave", *job.makeflags_orders())


class JobSession(Session):
    """One command that a build tool has started. It runs once the scheduler gives it a slot."""

    node: Job

    def __init__(self, services: Services, connection: Connection, hello: Hello) -> None:
        super().__init__(services, connection, hello.job)
        tool, lookup = services.tree.find(hello.spawner_id), services.lookup
        self.tool = tool if isinstance(tool, BuildTool) else None
        if self.tool:
            self.tool.spends_tokens = False  # a make's jobs come here once it has its own pool
        self.status: int | None = None
        self.command = command = (
            hello.argv[2] if hello.argv[1:2] == ["-c"] and hello.argv[2:] else " ".join(hello.argv)
        )
        compiled = describe_command(command, hello.cwd)
        self.source = source = lookup.history.key_of(compiled.source) if compiled else ""
        self.threads = compiled.threads if compiled else 1
        curves = lookup.curves_of_job(source)
        job = Job(
            source=source,
            cached="ccache " in command,
            failed_last_time=bool(source) and lookup.history.failed_last_time(source),
            remembered=curves,
            spawner=hello.spawner_id,
            place=self.tool.place_of(self) if self.tool else Place(),
            typed_width=self.tool.typed_width if self.tool else math.inf,
        )
        self.enter(job)
        services.log.record(
            "job",
            id=self.id,
            ninja=hello.spawner_id,
            source=source,
            program=_program_of(command),
            threads=self.threads,
            forecast_seconds=round(sum(curve.seconds for curve in curves.values()), 3),
            position=(self.tool and self.tool.position_of(self)) or job.serial,
            probe=is_probe(f"{hello.cwd}/") or bool(compiled and is_probe(compiled.source)),
        )
        if self.tool:
            self.tool.job_arrived(self)

    def makeflags_orders(self) -> Reply:
        flags = self.tool.job_makeflags if self.tool else ""
        return ["set", "MAKEFLAGS", flags] if flags else []

    def orders(self) -> Reply:
        return ["watch", *self.makeflags_orders()]

    def carry_out(self, order: Order) -> None:
        super().carry_out(order)
        self.services.log.record(order.value, id=self.id)
        if self.tool:
            self.tool.job_started(self)

    def interrupt(self) -> None:
        self.services.scheduler.hold(self.node)
        self.connection.send("interrupt")

    def dismiss(self, interrupted: bool) -> None:
        if interrupted:
            self.interrupt()
        elif self.tool and not self.node.has_begun:
            self.services.scheduler.hold(self.node)
            self.tool.dismiss_job(self)
        else:
            super().dismiss(interrupted)

    def on_exit(self, ending: Exit) -> None:
        self.status = ending.status
        if self.id in self.services.tree.members:
            self.leave()
        if ending.status:
            self.connection.send("end")

    def leave(self) -> None:
        began, log = self.node.has_begun, self.services.log
        super().leave()
        interrupted = self.status != 0 and (self.services.tree.is_interrupted or not began)
        log.record("end", id=self.id, status=exit_code(self.status), interrupted=interrupted)
        if self.status and not interrupted and self.node.place.role is Role.COMPILE:
            self.services.blame.note_compile_failure()
        if self.tool:
            self.tool.job_left(self, began)


def exit_code(status: int | None) -> int | None:
    """Negative for a signal; None if the process hung up without reporting one."""
    if status is None or not (os.WIFEXITED(status) or os.WIFSIGNALED(status)):
        return None
    return os.waitstatus_to_exitcode(status)


def _program_of(command: str) -> str:
    """A name for a job that is no compile. The rest of a command may hold secrets."""
    for step in command.split("&&", 4):
        words = [word for word in step.split(None, 8)[:8] if "=" not in word]
        sets_variables = step.lstrip().startswith(("export", "env"))
        if words and words[0] not in ("cd", ":") and not sets_variables:
            return os.path.basename(words[0])[:64] if "=" not in step.split()[0] else "sh"
    return "sh"
