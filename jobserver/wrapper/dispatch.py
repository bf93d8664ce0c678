"""One turn of the wrapper: read, ask the scheduler, and carry out its decision."""

import math
import os
import time
from typing import TYPE_CHECKING

from jobserver.make import audit
from jobserver.make.pool import OwnPool
from jobserver.scheduler import Activity, Decision, Phase, State, Supply
from jobserver.system import processes
from jobserver.toolchains.table import TOOLS
from jobserver.wrapper.activity import ActivityProbe
from jobserver.wrapper.services import Services
from jobserver.wrapper.sessions.jobs import BuildTool
from jobserver.wrapper.sessions.make import MakeSession
from jobserver.wrapper.sessions.ninja import POLL_SECONDS, NinjaSession
from jobserver.wrapper.sessions.phases import PhaseSession
from jobserver.wrapper.steps import Steps
from jobserver.wrapper.watcher import Watcher

if TYPE_CHECKING:
    from jobserver.wrapper.sharing import Sharing

_SAVE_SECONDS = 0.2
_CPU_LIMIT_SECONDS = 1.0
_LOOK_SHARE = 0.02  # of one CPU, for looking at what the jobs are doing
_STALL = (
    "every running job is waiting for one that we held back, so more than the cap will run for a "
    "while. Jobs that share a lock, a fifo or a pipe can cause this."
)


class Dispatcher:
    """Joins the scheduler, which does no I/O, to the sessions, the watcher and the pool."""

    def __init__(self, services: Services, sharing: "Sharing | None") -> None:
        self._services, self._sharing = services, sharing
        self._scheduler, self._tree, self._log = services.scheduler, services.tree, services.log
        self._pool = pool = services.launch.pool
        self._watcher = Watcher(services)
        self._audit = audit.Audit(pool) if isinstance(pool, OwnPool) else None
        self._probe = ActivityProbe(services.tree.helpers)
        self._steps = Steps(services.tree)
        self._token_jobs: set[int] = set()  # their pids, at the last look
        self._most_tokens_out = 0  # since the last decision
        self._audit_due = audit.INTERVAL
        self._cpu_limit_due = _CPU_LIMIT_SECONDS
        self._save_due = self._look_allowed = 0.0
        if isinstance(pool, OwnPool):
            services.server.watch(pool.returns_fd, lambda: self._collect_returns(pool))

    def turn(self) -> float:
        """Returns the seconds until the next turn is due, if nothing happens before."""
        services, watcher, now = self._services, self._watcher, self._services.clock.tick()
        tools = [tool for tool in self._tree.build_tools.values() if isinstance(tool, BuildTool)]
        soon = [self._poll(ninja) for ninja in tools if isinstance(ninja, NinjaSession)]
        services.capacity.forget_ended_remote_compiles()
        services.doom.follow()
        if is_due := now >= watcher.due:
            watcher.read()
        if now >= self._look_due:
            self._look_at_activity(tools, now)
        decision = self._scheduler.decide(now, watcher.room, self._supply(tools, now))
        self._carry_out(decision)
        jobs_running = decision.load + self._pool.out
        widest = max(jobs_running, min(decision.cap, 1 + self._most_tokens_out))
        if widest > max((tool.typed_width for tool in tools), default=math.inf):
            services.blame.note_widened([tool.child or tool.pid for tool in tools])
        self._most_tokens_out = 0
        self._housekeep(now)  # after the decision, which a process is waiting for
        watcher.plan_next_reading(jobs_running, decision.short_of_memory, has_read=is_due)
        timeouts = [watcher.due - now, self._look_due - now]
        if services.lookup.history.has_unsaved:
            timeouts.append(self._save_due - now)
        if self._sharing:
            timeouts.append(self._sharing.interval)
        if any(soon) or services.doom.is_pending:
            timeouts.append(POLL_SECONDS)
        return min(timeouts)

    def _supply(self, tools: list[BuildTool], now: float) -> Supply:
        services, scheduler, capacity = self._services, self._scheduler, self._services.capacity
        other_builds = self._sharing.begin() if self._sharing else ((), ())
        waiting = scheduler.waiting
        most_slots = self._pool.gather(capacity.cap, scheduler.slots.own_load, waiting)
        is_busy = bool(waiting or scheduler.started or self._pool.out)
        step_under_way = is_busy and self._steps.any_under_way()
        services.blame.has_run_steps |= step_under_way
        return Supply(
            cpus=capacity.cap,
            tokens_out=self._pool.out,
            tokens_offered=self._pool.offered,
            most_tokens_out=self._most_tokens_out,
            most_slots=most_slots,
            most_jobs=min(capacity.most_jobs, services.disk.most_jobs(now)),
            # A narrow make inside a wide ninja must not have the ninja's width to its credit.
            typed_width=min((t.typed_width for t in tools if t.is_widened), default=math.inf),
            has_token_client=any(tool.spends_tokens for tool in tools),
            step_under_way=step_under_way,
            remote_compiles=len(capacity.remote_compiles),
            most_remote_compiles=capacity.most_remote_compiles,
            cluster_is_full=capacity.cluster_is_full,
            other_builds=other_builds,
        )

    def _carry_out(self, decision: Decision) -> None:
        pool, server = self._pool, self._services.server
        for order, node in decision.orders:
            if handler := self._tree.handlers.get(node):
                with self._log.on_fault(handler.abandon):
                    handler.carry_out(order)
        for phase in self._scheduler.queue.phases if decision.is_tight else ():
            if isinstance(handler := self._tree.handlers.get(phase), PhaseSession):
                handler.park()
        if decision.exceeds_cap:
            self._log.warn(_STALL)
        pool.settle(decision.load, decision.tokens)
        if self._sharing:
            self._sharing.end(decision.share)
        if pool.awaits_token(decision.cap, decision.load, decision.wants_slot):
            server.watch(pool.fd, lambda: None)
        else:
            server.unwatch(pool.fd)

    def _collect_returns(self, pool: OwnPool) -> None:
        # Taking a token does not wake us, so this may be all that we see of a short job.
        were_out = pool.collect_returns(lambda: audit.tokens_of_makes(self._makes()))
        self._most_tokens_out = max(self._most_tokens_out, were_out)

    def _poll(self, ninja: NinjaSession) -> bool:
        with self._log.on_fault(ninja.abandon):
            return ninja.poll()
        return False

    @property
    def _look_due(self) -> float:
        return max(self._scheduler.stall.next_look, self._look_allowed)

    def _look_at_activity(self, tools: list[BuildTool], now: float) -> None:
        pool, tree, scheduler = self._pool, self._tree, self._scheduler
        is_empty = isinstance(pool, OwnPool) and not pool.offered
        wants_token = is_empty and any(tool.may_want_token() for tool in tools)
        activity, began = Activity.WORKING, time.process_time()
        # Jobs that hold tokens end unseen, and that is progress even if they only sleep.
        spenders = (tool.pid for tool in tools if tool.spends_tokens)
        earlier_jobs = self._token_jobs
        self._token_jobs = {job for pid in spenders for job in processes.children_of(pid)}
        is_held_back = scheduler.waiting or scheduler.deferred or wants_token
        if is_held_back and earlier_jobs <= self._token_jobs:
            running = (m for m in tree.members.values() if m.node.state is State.RUNNING)
            holders = {member.pid for member in running}
            # With no slot of its own, a member of a pool is waiting for the other members.
            if holders or not self._sharing:
                activity = self._probe.look(holders, tree.tasks, self._services.server.pids())
        self._look_allowed = now + (time.process_time() - began) / _LOOK_SHARE
        scheduler.stall.observe(activity, wants_token, now)

    def _makes(self) -> list[int]:
        tools = self._tree.build_tools.values()
        return [tool.pid for tool in tools if isinstance(tool, MakeSession) and tool.spends_tokens]

    def _housekeep(self, now: float) -> None:
        if now >= self._save_due:
            self._save_due = now + _SAVE_SECONDS
            self._services.lookup.history.save()
            self._log.flush()
        if self._audit and now >= self._audit_due:
            self._audit_due = now + audit.INTERVAL
            self._audit.run(self._makes(), self._may_take_tokens)
        if now >= self._cpu_limit_due:
            self._cpu_limit_due = now + _CPU_LIMIT_SECONDS
            self._services.capacity.refresh()
            self._services.oom_kills.forget_old(now)

    def _may_take_tokens(self) -> list[int]:
        """The build's processes, but for stubs, gated ninjas, and compilers that take none."""
        never = set(self._tree.helpers)
        for member in self._tree.members.values():
            node = member.node
            if member.child or not node.has_begun:
                never.add(member.pid)
            tool = TOOLS.get(node.tool) if isinstance(node, Phase) else None
            if isinstance(member, NinjaSession) or (
                node.source and not (tool and tool.takes_tokens)
            ):
                never.add(member.child)
        return [pid for pid in processes.descendants(os.getpid()) if pid not in never]
