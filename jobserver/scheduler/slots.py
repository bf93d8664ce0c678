"""The ledger of slots: how many the tree uses, how many it may, and how many go out as tokens.

Only a running leaf holds a slot. A node with children has handed its own down, so its first
child costs nothing more and each further child costs one. While they all wait, the slot is lent.

A make pays for its jobs with tokens, which the pool counts. Such a job enters the tree only while
it has children, and then takes one off the load, since they stand in for its token.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from jobserver.scheduler import tuning
from jobserver.scheduler.model import Job, Node, Phase, State
from jobserver.scheduler.sharing import Share
from jobserver.system.limits import STARTING_BYTES, WAITING_BYTES


class Supply(NamedTuple):
    """What the wrapper has found, besides memory, for one decision."""

    cpus: int
    tokens_out: int = 0  # that clients hold
    tokens_offered: int = 0
    most_tokens_out: int = 0  # since the last decision
    most_slots: float = math.inf  # that we have tokens for, under an outer make
    most_jobs: float = math.inf  # under way, running or not, for want of processes or disk
    typed_width: float = math.inf  # how many jobs the build would run at once without us
    has_token_client: bool = False  # one that we know, such as a make
    step_under_way: bool = False  # anywhere in the build; a sub-build that compiles is none
    remote_compiles: int = 0
    most_remote_compiles: int = 0
    cluster_is_full: bool = False
    other_builds: tuple[Sequence[Share], Sequence[Share]] = (), ()  # before and after ours


def look_ahead(cpus: int) -> int:
    """How many of a ninja's jobs may exist at once, begun or waiting."""
    return 4 * cpus + tuning.LEAST_LOOK_AHEAD


def most_lent(cpus: int, most_jobs: float) -> int:
    """How many jobs may wait for memory while lighter jobs use their slots."""
    return int(max(0, min(tuning.LENT_PER_CPU * (cpus + 1), most_jobs - cpus)))


class Slots:
    def __init__(self) -> None:
        self.root = Node()  # the command's own slot
        self.root.state = State.RUNNING
        self.load = 1  # without the tokens that clients hold
        self.computing = 0  # phases that hold a CPU
        self.lent = 0  # begun nodes whose children all wait
        self.stopping: dict[Node, float] = {}  # until when each may not have had our signal yet
        self.supply = Supply(1)
        self.cap = 1
        self.has_given_extra_token = False
        self._phases: Sequence[Phase] = ()
        self._for_jobs = self._for_phases = self._most_lent = self._most_extra = 0
        self._cap_in_stall = 0

    def open(
        self, supply: Supply, cap: int, budget: float, phases: list[Phase], now: float
    ) -> None:
        """Begins a decision. `phases` are all that there are."""
        self.supply, self._phases = supply, phases
        self.stopping = {node: until for node, until in self.stopping.items() if until > now}
        self.cap = int(min(cap, supply.most_jobs, max(1.0, budget / STARTING_BYTES)))
        # A step cannot be restarted, and grows for a while before we find it.
        self._most_extra = max(1, int(min(cap, budget * tuning.NOTABLE / STARTING_BYTES)))
        if supply.step_under_way:
            self.cap = int(min(self.cap, supply.typed_width + self._most_extra))
        self._most_lent = most_lent(supply.cpus, min(supply.most_jobs, budget / WAITING_BYTES))
        self._for_jobs = int(min(self.cap - supply.tokens_out, supply.most_slots))
        spare = self._counted_twice(phases)
        if any(phase.holds_up_jobs and phase.state is not State.RUNNING for phase in phases):
            # Jobs that have slots may be idle behind it, so only compilers count against the cap.
            spare = max(spare, self.load + supply.tokens_out - self.computing)
        self._for_phases = self._for_jobs + spare

    @property
    def own_load(self) -> int:
        return self.load - self._counted_twice([p for p in self._phases if p.has_begun])

    @property
    def is_full(self) -> bool:
        return self.load >= self._for_phases

    def has_room_for(self, phase: Phase) -> bool:
        lingering = len(self.stopping) - (phase in self.stopping)
        return not self.is_full and self.computing + lingering < self.supply.cpus

    def has_room_for_job(self, job: Job, paused: int, own_slot_only: bool) -> bool:
        """In a slot that a waiting or `paused` job has lent, a job gets ahead of its turn."""
        if self.load >= self._for_jobs or (self.supply.cluster_is_full and job.cached):
            return False
        if own_slot_only:
            return job.reuses_parent_slot or self.load + self.lent + paused < self._for_jobs
        return job.reuses_parent_slot or self.lent <= self._most_lent

    def tokens_to_offer(self, lends: bool, is_stalled: bool) -> int:
        """Ends a decision. In a stall, one more job may run than did when the stall was seen."""
        supply, load = self.supply, self.own_load
        running = load + max(supply.tokens_out, supply.most_tokens_out)
        self.has_given_extra_token = running >= self._cap_in_stall > 0
        self._cap_in_stall = is_stalled and (self._cap_in_stall or load + supply.tokens_out + 1)
        lent = self._most_lent * lends
        if supply.remote_compiles:
            lent = min(
                lent + supply.remote_compiles, max(0, supply.most_remote_compiles - supply.cpus)
            )
        free = max(self.cap, self._cap_in_stall) - max(load, 1 - lent) - supply.tokens_out
        # We see whether a make's job is a step only once it runs, so we widen a little at a time.
        as_typed = max(0, supply.typed_width - load - supply.tokens_out)
        return int(max(0, min(free, as_typed + self._most_extra)))

    def _counted_twice(self, phases: Sequence[Phase]) -> int:
        """Tokens that a client we don't know has taken for compilers, whose slots we count too."""
        if not self.supply.tokens_out or self.supply.has_token_client:
            return 0
        parents = [phase.parent for phase in phases if phase.parent]
        return min(self.supply.tokens_out, len(parents) - len(set(parents)))

    def stop(self, phase: Phase, state: State, now: float) -> None:
        if phase.state is State.RUNNING and phase.cpus:
            self.stopping[phase] = now + tuning.REACTION
        self.move(phase, state)

    def attach(self, node: Node, parent: Node | None) -> None:
        self._count(parent, -1)
        node.parent = parent
        if parent:
            parent.children.add(node)
            parent.begun_children += node.has_begun
            parent.width = max(parent.width, len(parent.children))
        self._count(parent, +1)
        self._count(node, +1)

    def move(self, node: Node, state: State) -> None:
        parent = node.parent
        self._detach(node)
        node.state = state
        if state is State.RUNNING:
            self.stopping.pop(node, None)
        self.attach(node, parent)

    def charge(self, node: Node, cpus: int) -> None:
        self._count(node, -1)
        node.cpus = cpus
        self._count(node, +1)

    def remove(self, node: Node) -> None:
        parent = node.parent
        # What it leaves behind, such as a daemon's compiles, still needs slots.
        for orphan in list(node.children):
            self._detach(orphan)
            self.attach(orphan, parent or self.root)
        self._detach(node)
        node.state = State.ENDED

    def _detach(self, node: Node) -> None:
        parent = node.parent
        self._count(node, -1)
        self._count(parent, -1)
        if parent:
            parent.children.remove(node)
            parent.begun_children -= node.has_begun
        self._count(parent, +1)

    def _count(self, node: Node | None, sign: int) -> None:
        if node is None:
            return
        if node.children:
            self.load -= sign * node.has_token
            self.lent += sign * (not node.begun_children)
        elif node.state is State.RUNNING and not node.has_token:
            self.load += sign * node.cpus
            self.computing += sign * node.cpus * isinstance(node, Phase)
