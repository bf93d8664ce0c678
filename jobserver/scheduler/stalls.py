"""Tells when the jobs that run are waiting for something that we hold back.

Jobs may depend on each other in ways that the build tool does not know: a lock, a fifo, a pipe.
Without us they would all have been running. So we keep something waiting only while something
that runs makes progress, or sleeps for a time of its own choosing.
"""

import math
from collections.abc import Iterable
from enum import Enum

from jobserver.scheduler import tuning
from jobserver.scheduler.model import Job, Node, Phase, State

_WAKINGS_OF_A_LOOP = 5  # fewer may be a script with a few sleeps in it
_RELAPSE_SECONDS = 10.0  # a stall this soon after the last one has the same cause


class Activity(Enum):
    """What the processes that hold the slots are doing, taken together."""

    WORKING = "working"  # one of them uses a CPU
    SLEEPING = "sleeping"  # each is still in the same sleep, which will end by itself
    POLLING = "polling"  # none works, but one has woken since the last look, or may wake
    BLOCKED = "blocked"  # none can go on until another process acts


class StallClock:
    """Measures how long the build has made no progress."""

    def __init__(self) -> None:
        self._idle_since = 0.0
        self._blocked_since = 0.0
        self._looked_at = 0.0
        self._wakings = 0
        self._broken_at = -math.inf
        self._make_wants_token = False
        self.wants_extra_token = False  # one above the cap, until the next look

    def note_progress(self, now: float) -> None:
        self._idle_since = self._blocked_since = now
        self._wakings = 0

    def note_broken(self, now: float, by_an_order: bool) -> None:
        """With no order to give and no make to serve, the build is not waiting for us."""
        self.note_progress(now)
        self.wants_extra_token = self._make_wants_token and not by_an_order
        if by_an_order or self.wants_extra_token:
            self._broken_at = now

    def observe(self, activity: Activity, make_wants_token: bool, now: float) -> None:
        """`make_wants_token`: a make runs fewer jobs than its own -j, and the pool is empty."""
        self._looked_at, self._make_wants_token = now, make_wants_token
        self.wants_extra_token = False
        if activity is Activity.WORKING:
            self.note_progress(now)
        elif activity is not Activity.BLOCKED:
            self._blocked_since = now
            self._wakings += activity is Activity.POLLING

    @property
    def _patience(self) -> float:
        is_relapse = self._looked_at - self._broken_at < _RELAPSE_SECONDS
        return tuning.STALL_SECONDS / (5 if is_relapse else 1)

    @property
    def next_look(self) -> float:
        return max(self._idle_since, self._looked_at) + self._patience / 3

    @property
    def is_stalled(self) -> bool:
        return self._looked_at - self._blocked_since >= self._patience or (
            self._looked_at - self._idle_since >= tuning.POLLING_SECONDS
            and self._wakings >= _WAKINGS_OF_A_LOOP
        )


def longest_awaited(nodes: Iterable[Node]) -> Node | None:
    """Of the nodes that would be running if the build were not wrapped, the likeliest cause.

    A job that has begun may hold a lock, so what it waits for comes before jobs that have not.
    """

    def rank(node: Node) -> tuple[bool, bool, bool, int, tuple[int, int]]:
        has_busy_parent = bool(node.parent and node.parent.begun_children)
        is_held = node.state is State.HELD
        return is_held, not node.has_begun, has_busy_parent, -_depth(node), _turn(node)

    return next(filter(_would_be_running, sorted(nodes, key=rank)), None)


def _depth(node: Node) -> int:
    return 1 + _depth(node.parent) if node.parent else node.has_token


def _would_be_running(node: Node) -> bool:
    if isinstance(node, Phase):
        return not node.reserved
    assert isinstance(node, Job) and node.parent
    elders = sum(
        isinstance(job, Job) and job.spawner == node.spawner and _turn(job) < _turn(node)
        for job in node.parent.children
    )
    return elders < node.typed_width


def _turn(node: Node) -> tuple[int, int]:
    return node.place.rank if isinstance(node, Job) else -1, node.serial
