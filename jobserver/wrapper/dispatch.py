"""One turn of the wrapper: read, decide, carry out the orders, and offer the unused slots."""

import contextlib
import math
import os
import time
from typing import TYPE_CHECKING

from jobserver.make import audit
from jobserver.make.pool import OwnPool, Pool
from jobserver.scheduler import Activity, Demand, Phase, State
from jobserver.scheduler.stalls import StallClock
from jobserver.system import processes
from jobserver.system.limits import STARTING_BYTES, WAITING_BYTES
from jobserver.toolchains.table import TOOLS
from jobserver.wrapper.activity import ActivityProbe
from jobserver.wrapper.sessions.base import Services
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

    def __init__(
        self,
        services: Services,
        pool: Pool,
        watcher: Watcher,
        sharing: "Sharing | None",
        most_tokens: int | None,
    ) -> None:
        self._services = services
        self._scheduler, self._tree, self._log = services.scheduler, services.tree, services.log
        self._pool, self._watcher, self._sharing = pool, watcher, sharing
        self._most_tokens = most_tokens
        self._audit = audit.Audit(pool) if isinstance(pool, OwnPool) else None
        self._probe = ActivityProbe(services.tree.helpers, services.server.pids)
        self._steps = Steps(services.tree)
        self._tokens_in_stall = 0  # how many jobs may run, while one more token is on offer
        self._token_jobs: set[int] = set()  # their pids, at the last look
        self._typed_width = math.inf  # how many jobs would run at once without us
        self._failed_build_stall = StallClock()  # for the jobs that a failed ninja holds
        self._audit_due = audit.INTERVAL
        self._cpu_limit_due = _CPU_LIMIT_SECONDS
        self._save_due = self._look_allowed = 0.0
        if isinstance(pool, OwnPool):
            services.server.watch(pool.returns_fd, lambda: self._collect_returns(pool))

    def turn(self) -> float:
        """Returns the seconds until the next turn is due, if nothing happens before."""
        watcher, now = self._watcher, self._log.tick()
        tools = [tool for tool in self._tree.build_tools.values() if isinstance(tool, BuildTool)]
        soon = [self._poll(ninja) for ninja in tools if isinstance(ninja, NinjaSession)]
        self._typed_width = max((tool.typed_width for tool in tools), default=math.inf)
        # A plain make inside a wide ninja must not have the ninja's width to its credit.
        narrowest = min((tool.typed_width for tool in tools if tool.is_widened), default=math.inf)
        self._scheduler.set_widths(self._services.capacity.cap, narrowest)
        self._services.capacity.forget_ended_remote_compiles()
        self._scheduler.cluster_is_full = self._services.capacity.cluster_is_full
        has_choice = self._scheduler.waiting_jobs or self._scheduler.waiting_phases
        if has_choice or self._scheduler.started:
            self._scheduler.turns.step_under_way = self._steps.any_under_way()
            self._log.blame.has_run_steps |= self._scheduler.turns.step_under_way
        is_due = now >= watcher.due
        if is_due:
            watcher.read()
        if now >= self._look_due:
            self._look_at_activity(tools)
        jobs_running = self._decide().load + self._pool.out
        self._note_width(jobs_running)
        self._housekeep(now)  # after the decision, which a process is waiting for
        planned = watcher.due
        watcher.plan_next_reading(jobs_running)
        if not is_due:
            watcher.due = min(watcher.due, planned)
        timeout = min(watcher.due, self._look_due) - now
        if self._services.lookup.history.has_unsaved:
            timeout = min(timeout, self._save_due - now)
        if self._sharing:
            timeout = min(timeout, self._sharing.interval)
        is_busy = any(soon) or self._services.doom.is_pending
        return min(timeout, POLL_SECONDS) if is_busy else timeout

    def _note_width(self, jobs_running: int) -> None:
        if jobs_running > self._typed_width:
            self._log.blame.has_widened = True
            for tool in self._tree.build_tools.values():
                with contextlib.suppress(OSError):
                    folder = os.readlink(f"/proc/{tool.child or tool.pid}/cwd")
                    self._log.blame.folders[tool.pid] = folder

    def _collect_returns(self, pool: OwnPool) -> None:
        # Taking a token does not wake us, so this may be all that we see of a short job.
        tokens_were_out = pool.collect_returns(self._held_by_makes)
        self._note_width(min(self._services.capacity.cap, 1 + tokens_were_out))
        if self._scheduler.demand().load + tokens_were_out >= self._tokens_in_stall > 0:
            self._log.warn(_STALL)

    def _poll(self, ninja: NinjaSession) -> bool:
        try:
            return ninja.poll()
        except Exception as error:
            self._log.own_fault(error)
            ninja.abandon()
            return False

    def _decide(self) -> Demand:
        scheduler, pool, room = self._scheduler, self._pool, self._watcher.room
        cap, demand = self._services.capacity.cap, scheduler.demand()
        if self._sharing:
            cap, budget = self._sharing.begin(cap, pool, self._has_token_client(), room.budget)
            room = room._replace(budget=budget)
        self._services.doom.follow()
        on_disk = self._services.disk.most_jobs(self._log.now)
        in_memory = room.budget / WAITING_BYTES
        scheduler.most_jobs = min(self._services.capacity.most_jobs, on_disk, in_memory)
        starting = max(1, room.budget // STARTING_BYTES)
        cap = int(min(cap, self._most_tokens or cap, on_disk, starting))
        slots = pool.slots(cap, demand.load - self._shared_tokens(), demand.wanted)
        spare = self._shared_tokens(waiting_too=True)
        if demand.holds_up_jobs:  # then only compilers count against the cap
            spare = max(spare, demand.load + pool.out - scheduler.slots.computing)
        for order, node in scheduler.decide(self._log.now, room, slots, spare):
            if handler := self._tree.handlers.get(node):
                try:
                    handler.carry_out(order)
                except Exception as error:
                    self._log.own_fault(error)
                    handler.abandon()
        demand = scheduler.demand()
        if demand.short_of_memory or demand.paused or scheduler.alone_and_out_of_memory:
            for phase in scheduler.waiting_phases:
                if isinstance(handler := self._tree.handlers.get(phase), PhaseSession):
                    handler.park()
        load = demand.load - self._shared_tokens()
        self._offer_tokens(cap, load, demand)
        if self._sharing:
            self._sharing.end(self._services.capacity.cap, pool, self._has_token_client(), load)
        # Tokens that come back to the fifo itself must wake us only if something needs one.
        if isinstance(pool, OwnPool):
            used = load + pool.out
            wants_token = used > cap or (used == cap and pool.out and not pool.offered)
            wants_token = wants_token and not (self._tokens_in_stall and pool.offered)
        else:
            # If nothing could start, we would take a token, put it back, and wake at once.
            could_start = demand.wanted and not (demand.short_of_memory or demand.paused)
            wants_token = could_start and slots <= load < cap
        if wants_token:
            self._services.server.watch(pool.fd, lambda: None)
        else:
            self._services.server.unwatch(pool.fd)
        return demand

    def _offer_tokens(self, cap: int, load: int, demand: Demand) -> None:
        running = load + self._pool.out
        if demand.stalls_broken or running >= self._tokens_in_stall > 0:
            self._log.warn(_STALL)
        self._tokens_in_stall = (self._tokens_in_stall or running + 1) if demand.extra_token else 0
        most_lent = self._services.capacity.most_tokens_lent(demand.most_lent)
        self._pool.settle(max(cap, self._tokens_in_stall), load, most_lent)

    @property
    def _look_due(self) -> float:
        return max(self._scheduler.next_look_at_activity(), self._look_allowed)

    def _look_at_activity(self, tools: list[BuildTool]) -> None:
        pool, tree, demand = self._pool, self._tree, self._scheduler.demand()
        is_empty = isinstance(pool, OwnPool) and not pool.offered
        wants_token = is_empty and any(tool.may_want_token() for tool in tools)
        failed = [tool for tool in tools if isinstance(tool, NinjaSession) and tool.held_back()]
        activity, began = Activity.WORKING, time.process_time()
        # Jobs that hold tokens end unseen, and that is progress even if they only sleep.
        spenders = (tool.pid for tool in tools if tool.spends_tokens)
        earlier_jobs = self._token_jobs
        self._token_jobs = {job for pid in spenders for job in processes.children_of(pid)}
        if (demand.wanted or wants_token or failed) and earlier_jobs <= self._token_jobs:
            running = (m for m in tree.members.values() if m.node.state is State.RUNNING)
            holders = {member.pid for member in running}
            # With no slot of its own, a member of a pool is waiting for the other members.
            if holders or not self._sharing:
                activity = self._probe.look(holders, tree.tasks)
        self._look_allowed = self._log.now + (time.process_time() - began) / _LOOK_SHARE
        self._scheduler.observe_activity(activity, wants_token, self._log.now)
        self._failed_build_stall.observe(activity if failed else Activity.WORKING, self._log.now)
        if self._failed_build_stall.is_stalled:
            self._failed_build_stall.note_broken(self._log.now)
            for ninja in failed:
                ninja.release_oldest()

    def _has_token_client(self) -> bool:
        return any(tool.spends_tokens for tool in self._tree.build_tools.values())

    def _shared_tokens(self, waiting_too: bool = False) -> int:
        """Tokens that a client we don't know has taken for compilers, whose slots we count too."""
        if not self._pool.out or self._has_token_client():
            return 0
        return min(self._pool.out, self._scheduler.phases_beside_a_sibling(waiting_too))

    def _makes(self) -> list[int]:
        tools = self._tree.build_tools.values()
        return [tool.pid for tool in tools if isinstance(tool, MakeSession) and tool.spends_tokens]

    def _held_by_makes(self) -> int:
        return audit.tokens_of_makes(self._makes())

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
