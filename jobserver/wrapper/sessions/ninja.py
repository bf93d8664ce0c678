"""A ninja: it runs with a wide -j, so that we see jobs ahead, and its jobs wait at the gate."""

import contextlib
import math
import os
import resource
import signal
import time
from enum import Enum

from jobserver.gate.protocol import Exit, Hello
from jobserver.make.inherited import Inherited, inherited_pool
from jobserver.make.makeflags import parse_makeflags
from jobserver.ninja.options import NinjaOptions, parse_ninja_arguments
from jobserver.ninja.request import ReorderRequest
from jobserver.scheduler import Job, Node, Order, Place, State
from jobserver.scheduler.slots import look_ahead, most_lent
from jobserver.system import processes
from jobserver.system.executables import contains
from jobserver.system.limits import WAITING_BYTES
from jobserver.wrapper.reorder import Reordering, has_static_pools
from jobserver.wrapper.server import Connection
from jobserver.wrapper.services import Services
from jobserver.wrapper.sessions.jobs import BuildTool, JobSession, exit_code

POLL_SECONDS = 0.004
_QUIET_SECONDS = 0.008
_LONGEST_SURVEY = 2.0
_LONGEST_WAIT_TO_READ = 5.0  # for the helper of another ninja, or of the progress row, to end
_MOST_SURVEYS = 8  # the first waves of jobs may only check the manifest, or generate headers
_OLD_INTERRUPTED_STATUS = 2  # ninja before 1.13, which also exits 1 for any failure
_MOST_STARVED_STARTS = 3
_LONGEST_SETTLING = 0.5  # a job that leaves a daemon behind may never be collected


class Stage(Enum):
    """Whether a ninja's jobs may start, and if not, why."""

    RUNNING = "running"  # its jobs start as the scheduler sees fit
    SURVEYING = "surveying"  # its first jobs are held until all have come, to choose among them
    REORDERING = "reordering"  # they stay held, while another process reads the manifest
    RELAUNCHING = "relaunching"  # it is being killed, to start again on that manifest
    FAILED = "failed"  # a job has failed; those that run may finish, and the rest are held
    DISMISSED = "dismissed"  # the held jobs have been ended, and ninja is about to exit


class NinjaSession(BuildTool):
    """It has no slot itself: its jobs share the one that it runs in."""

    def __init__(
        self, services: Services, connection: Connection, hello: Hello, options: NinjaOptions
    ) -> None:
        super().__init__(services, connection, hello.job)
        self.job_makeflags = hello.makeflags
        is_outermost = not any(
            isinstance(m, BuildTool | JobSession) for m in services.tree.above(hello.job)
        )
        narrowed = (
            services.shard.narrowed(options, hello.cwd) if services.shard and is_outermost else None
        )
        self._shard, options = services.shard if narrowed else None, narrowed or options
        self._hello, self._options, self._loaded_at = hello, options, time.time()
        self._folder = os.path.join(hello.cwd, options.folder)
        default = services.capacity.real_cpus + 2
        self.typed_width = default if options.jobs is None else options.jobs or math.inf
        self._is_ninja = bool(contains(hello.exe, b"usage: ninja ["))  # and not samurai or n2
        is_client = options.jobs is None and contains(hello.exe, b"--jobserver-auth=")
        self._makeflags = self._with_own_pool(hello.makeflags) if is_client else ""
        if self._makeflags or not self._is_ninja:
            self.typed_width = math.inf  # it keeps to a limit that we do not know
        has_own_limit = options.jobs == 1 or bool(self._makeflags) or self._is_pinned()
        self._as_typed = has_own_limit or services.settings.keep_j or not self._is_ninja
        self.is_widened = not self._as_typed
        self.stops_at_failure = self._is_ninja and options.most_failures == 1
        self.width = self.typed_width if self._as_typed else self._look_ahead()
        self._stage = Stage.RUNNING
        self._jobs: dict[JobSession, bool] = {}  # a set, in order of arrival
        self._surveys_left = _MOST_SURVEYS
        self._survey_began = self._last_arrival = 0.0
        self._steps_run: list[str] = []  # the commands that came before its first compiles
        self._reordering: Reordering | None = None
        self._just_ended: dict[Job, tuple[int, float]] = {}  # with the pid and the time
        self._failures, self._failed_code = 0, 1
        self._unreported: list[int] = []  # jobs that ended, whose output it may still be reading
        self._starved_starts = 0
        self.register()
        services.log.record(
            "ninja",
            id=self.id,
            job=hello.job,
            exe=hello.exe,
            folder=self._folder,
            manifest=options.manifest,
            targets=options.targets,
            width=0 if self.width == math.inf else self.width,
        )
        self._launch(options.words if self._as_typed else options.arguments(int(self.width)))

    def _with_own_pool(self, makeflags: str) -> str:
        """MAKEFLAGS with only the pool that the build has made. Empty if it has made none."""
        flags, ours = parse_makeflags(makeflags), self.services.launch.pool
        for auth in reversed(flags.auths):
            option = f"--jobserver-auth={auth}"
            if inherited_pool(self.pid, option, ours, ()) is Inherited.FOREIGN:
                return makeflags if auth == flags.auths[-1] else flags.text(option)
        return ""

    def _is_pinned(self) -> bool:
        """The build keeps it to some of the CPUs, as with taskset, which more jobs would crowd."""
        try:
            return len(os.sched_getaffinity(self.pid)) < self.services.capacity.real_cpus
        except OSError:  # it has been killed already
            return False

    def _look_ahead(self) -> int:
        services, capacity = self.services, self.services.capacity
        wanted = look_ahead(capacity.cap) + capacity.remote_look_ahead
        tools = services.tree.build_tools.values()
        others = sum(min(tool.width, wanted) for tool in tools if isinstance(tool, NinjaSession))
        # Each job costs ninja a descriptor, us up to three, and the system a process.
        descriptors = capacity.cap
        with contextlib.suppress(OSError):  # it has been killed already
            descriptors = resource.prlimit(self.pid, resource.RLIMIT_NOFILE)[0] - 32
        connections = services.server.capacity * 2 // 3 - 2 * capacity.cap - others
        lent = most_lent(capacity.cap, capacity.most_jobs)
        room = capacity.cap + lent + capacity.most_waiting_jobs(lent) - others
        room = min(room, services.launch.memory_bytes / WAITING_BYTES)
        return int(
            max(capacity.cap, min(wanted, 2 * wanted - others, descriptors, connections, room))
        )

    def _launch(self, arguments: list[str], *orders: str) -> None:
        # It takes no tokens from our pool: its jobs wait at the gate.
        flags = ["set", "MAKEFLAGS", self._makeflags] if self.job_makeflags else []
        self.connection.send(
            *("go", "watch", *flags),
            *self.spawner_orders("gates" if self._as_typed else "widened"),
            *(*orders, "exec", self._hello.argv[0], *arguments),
        )

    # Its jobs

    def place_of(self, job: JobSession) -> Place:
        place = self._reordering.place_of(job.command) if self._reordering else None
        return place or super().place_of(job)

    def position_of(self, job: JobSession) -> int:
        reordering = self._reordering
        place = reordering.place_of(job.command) if reordering and reordering.restart else None
        return place.rank + 1 if place else 0

    def job_arrived(self, job: JobSession) -> None:
        if self.connection.is_abandoned:
            return  # its jobs still take turns, in the order that they come
        is_stale = job.node.spawner != self.id or self.id not in self.services.tree.members
        if self._stage is Stage.DISMISSED or is_stale:
            job.interrupt()
            return
        if self._stage is Stage.RUNNING and self._surveys_left and not self._jobs:
            self._begin_survey()
        if job.source:
            self._surveys_left = 0
        self._jobs[job] = True
        self._last_arrival = self.services.clock.now
        if self._stage is not Stage.RUNNING:
            self.services.scheduler.hold(job.node, unless_stalled=self._stage is Stage.FAILED)
        elif job.source and not self._reordering:
            self._read_manifest(may_restart=False)

    def job_started(self, job: JobSession) -> None:
        """vLLM and others divide MAX_JOBS by NVCC_THREADS for a pool, which we cannot widen."""
        threads, cap = os.environ.get("NVCC_THREADS", ""), self.services.capacity.cap
        is_divided = threads.isdecimal() and self.typed_width == max(1, cap // max(1, int(threads)))
        if is_divided and len(self._jobs) == self.typed_width:
            busy = sum(job.threads for job in self._jobs)
            self._starved_starts = self._starved_starts + 1 if busy < cap else 0
            if self._starved_starts > self.typed_width + _MOST_STARVED_STARTS:
                self.services.log.warn(
                    f"this build divides MAX_JOBS by NVCC_THREADS={threads}, and so uses only "
                    f"{busy} of {cap} CPUs. Set NVCC_THREADS=1: we run architectures side by side "
                    "whenever CPUs are free.",
                    topic="NVCC_THREADS",
                )

    def job_left(self, job: JobSession, began: bool) -> None:
        was_ours = self._jobs.pop(job, False)
        if not (was_ours and began) or self._stage is Stage.DISMISSED:
            return
        if self._surveys_left:
            self._steps_run.append(job.command)
        if self._reordering and self._reordering.places.rows and job.status == 0:
            self._keep_place_of(job)
        self._unreported = [*filter(processes.exists, self._unreported), job.pid]
        has_failed = job.status != 0 and not job.connection.is_abandoned
        # Another program would report each job that we end as a failure of its own.
        if has_failed and self._stage is Stage.RUNNING and self._is_ninja:
            self._failures += 1
            code = exit_code(job.status) or 1
            self._failed_code = code if code > 0 else 128 - code
            if 0 < self._options.most_failures <= self._failures:
                self._stage, self.has_failed = Stage.FAILED, True
                for each in self._jobs:
                    self._hold_if_not_begun(each)

    def _keep_place_of(self, job: JobSession) -> None:
        """A step may have waited for this job. Hold its turn until ninja has started that."""
        scheduler, now = self.services.scheduler, self.services.clock.now
        keeper = Job(cpus=0, spawner=self.id, place=job.node.place)
        scheduler.add(keeper, None, now)
        scheduler.hold(keeper)
        self._just_ended[keeper] = job.pid, now

    def _free_places(self) -> None:
        scheduler, now = self.services.scheduler, self.services.clock.now
        # Once ninja has collected a job and gone back to sleep, it has started all that it can.
        gone = [job for job, (pid, _) in self._just_ended.items() if not processes.exists(pid)]
        settled = gone if gone and self._all_jobs_announced() else []
        for job, (_, ended) in list(self._just_ended.items()):
            if job in settled or now > ended + _LONGEST_SETTLING or self._stage is Stage.DISMISSED:
                scheduler.remove(job, now)
                del self._just_ended[job]

    def _hold_if_not_begun(self, job: JobSession) -> None:
        # A compile that is all waiting for memory would not have been started without us.
        only_waits = job.node.source and not job.node.begun_children
        for node in [job.node, *(job.node.children if only_waits else ())]:
            self.services.scheduler.hold(node, unless_stalled=True)

    def _held_nodes(self) -> list[Node]:
        nodes = (node for job in self._jobs for node in (job.node, *job.node.children))
        return [node for node in nodes if node.state is State.HELD]

    def dismiss_job(self, job: JobSession) -> None:
        if self._as_typed:
            super().dismiss_job(job)
        else:
            job.interrupt()

    def poll(self) -> bool:
        """Take the next step that no message will prompt. True to be called again soon."""
        self._free_places()
        if self._stage is Stage.SURVEYING:
            return self._finish_survey()
        if self._stage is Stage.FAILED:
            return self._dismiss_held_jobs()
        return bool(self._just_ended and self.services.scheduler.queue.jobs)

    # Choosing among its first jobs

    def _begin_survey(self) -> None:
        self._stage, self._survey_began = Stage.SURVEYING, self.services.clock.now
        self._surveys_left -= 1
        # Keep the slot that it runs in, or unrelated work would take it in the meantime.
        self.node = Job(eager=True)
        self.services.tree.attach(self.node, self, self.slot_name, self.pid)

    def carry_out(self, order: Order) -> None:
        """Its only node is the one that keeps its slot, which has nothing to start."""

    def _finish_survey(self) -> bool:
        now = self.services.clock.now
        full = len(self._jobs) >= self.width
        quiet = now - self._last_arrival > _QUIET_SECONDS and self._all_jobs_announced()
        if not (full or quiet or now - self._survey_began > _LONGEST_SURVEY):
            return True
        # By now it has regenerated its manifest, and a build with nothing to do never gets here.
        if any(job.source for job in self._jobs) and not self._reordering:
            # In a narrow -j, a compile that we move up would hide those whose turn comes first.
            is_wide = self.width >= look_ahead(self.services.capacity.cap) / 2
            may_restart = is_wide and (full or has_static_pools(self._folder))
            is_busy = not self._read_manifest(may_restart and not self._failures)
            if is_busy and may_restart and now - self._survey_began < _LONGEST_WAIT_TO_READ:
                return True
            if self._reordering:
                self._stage = Stage.REORDERING
                return False
        self._release()
        return False

    def _all_jobs_announced(self) -> bool:
        return processes.sleeps_with_only(self.child, {job.pid for job in self._jobs})

    def _release(self) -> None:
        self._stage = Stage.RUNNING
        self.services.tree.detach(self.node)
        jobs = sorted(self._jobs, key=lambda job: job.node.place.rank)
        self.services.scheduler.release([job.node for job in jobs if job.node.state is State.HELD])

    def _read_manifest(self, may_restart: bool) -> bool:
        """Only the manifest shows a step that is not ready yet, so until then no job moves.

        False if it is worth trying again, since another helper has the turn.
        """
        services = self.services
        has_choice = may_restart or len(self._jobs) > services.capacity.cap
        if has_choice and self._options.may_reorder and not self._as_typed:
            try:
                self._begin_reordering(may_restart)
            except OSError as error:
                return not isinstance(error, BlockingIOError)
        return True

    def _begin_reordering(self, may_restart: bool) -> None:
        services = self.services
        stem = os.path.join(services.launch.folder, f"derived-{self.id}")
        request = ReorderRequest(
            manifest=self._options.manifest,
            derived=f"{stem}.ninja" if may_restart else "",
            history=services.lookup.history.path,
            exe=self._hello.exe,
            targets=self._options.targets,
            steps_run=self._steps_run,
            loaded_at=self._loaded_at,
            most_heavy=int(self.width) // 2,
        )
        verbose = services.settings.verbosity > 0
        self._reordering = Reordering(request, self._folder, f"{stem}.json", verbose)
        services.tree.helpers.add(self._reordering.pid)
        services.server.watch(self._reordering.fd, self._read_reordering, owner=self.connection)

    def _read_reordering(self) -> None:
        assert self._reordering
        services = self.services
        if not self._reordering.read():
            return
        self._end_helper()
        for job in self._jobs:
            services.scheduler.place(job.node, self.place_of(job))
        if self._reordering.restart and not services.tree.is_interrupted:
            # None of its jobs has run, and SIGKILL spares them ninja's clean-up of their outputs.
            self._stage = Stage.RELAUNCHING
            self.connection.send("signal", signal.SIGKILL.value)
        elif self._stage is Stage.REORDERING:
            self._release()

    def _end_helper(self) -> None:
        if self._reordering and self._reordering.pid in self.services.tree.helpers:
            self.services.tree.helpers.remove(self._reordering.pid)
            self.services.server.unwatch(self._reordering.fd)
            self._reordering.close()

    def _relaunch(self, reordering: Reordering) -> None:
        self._jobs.clear()
        self._release()
        # Compiles that we moved up reach the gate out of turn, so wait for all the first jobs.
        self._surveys_left = int(reordering.has_compile_after_step())
        # A new id, so that a late job of the first run is not taken for one of the second.
        tree, log = self.services.tree, self.services.log
        tree.forget(self)
        self.id = tree.new_id()
        self.register()
        self.services.scheduler.turns.has_reordered = True
        log.record("ninja", id=self.id, folder=self._folder, width=self.width, derived=True)
        self.connection.send("again")
        arguments = self._options.for_derived(reordering.derived).arguments(int(self.width))
        self._launch(arguments, "cd", self._folder)

    # Ending

    def _dismiss_held_jobs(self) -> bool:
        """ninja waits for every job that it started, so end those that we hold once none runs."""
        for node in (job.node for job in self._jobs if job.node.has_begun):
            if not node.children or any(child.state is not State.HELD for child in node.children):
                return False
        if any(map(processes.exists, self._unreported)):
            return True
        if self._jobs:
            self._stage = Stage.DISMISSED
        for job in self._jobs:
            job.interrupt()
        return False

    def _interrupt_waiting_jobs(self) -> None:
        for job in self._jobs:
            if not job.node.has_begun:
                job.interrupt()

    def on_exit(self, ending: Exit) -> None:
        self._interrupt_waiting_jobs()
        by_itself = not ending.interrupted_by
        if self._stage is Stage.RELAUNCHING and self._reordering and by_itself:
            self._relaunch(self._reordering)
        elif ending.interrupted_by and not ending.status:
            # ninja 1.13.0 and 1.13.1 exit 0 when interrupted.
            self.connection.send("exit", (128 + ending.interrupted_by) << 8)
        elif self._shard and by_itself and not ending.status:
            self._shard.note_ninja_done(self.pid)
            if not self._shard.is_done:
                self.connection.send("exit", 1 << 8)
        elif self._stage is Stage.DISMISSED and by_itself and os.WIFEXITED(ending.status):
            old = os.WEXITSTATUS(ending.status) == _OLD_INTERRUPTED_STATUS
            self.connection.send("exit", (1 if old else self._failed_code) << 8)
            self.services.log.record("stopped", ninja=self.id)
        else:
            self.connection.send("end")

    def dismiss(self, interrupted: bool) -> None:
        if interrupted:
            self.connection.send("signal", signal.SIGTERM.value)

    def leave(self) -> None:
        super().leave()
        self._end_helper()
        self._stage = Stage.DISMISSED
        self._free_places()
        if self.connection.is_abandoned:
            self.services.scheduler.release(self._held_nodes())
        else:
            self._interrupt_waiting_jobs()


def greet_ninja(services: Services, connection: Connection, hello: Hello) -> NinjaSession | None:
    # Its session runs it again, which would take it out of an emulator or of valgrind.
    if processes.program_of(connection.pid) != os.path.basename(hello.exe):
        return None
    options = parse_ninja_arguments(hello.argv[1:])
    return NinjaSession(services, connection, hello, options) if options else None
