"""Places each process that comes to the gate in the scheduler's tree.

A process names its slot in JOBSERVER_JOB. That is the id of the nearest session above it, or
"ID.PID" inside a job that a make has paid for with a token.
"""

import itertools
from collections import OrderedDict
from collections.abc import Iterator
from typing import Protocol

from jobserver.scheduler import Job, Node, Order, Phase, Scheduler, State
from jobserver.system import processes
from jobserver.wrapper.log import Log

_MOST_DEPARTED = 512


class Handler(Protocol):
    """Whoever carries out the scheduler's orders for one node."""

    id: str

    def carry_out(self, order: Order) -> None: ...

    def abandon(self) -> None:
        """Our own code has failed on it. Let its process go on without us."""


class Watched(Handler, Protocol):
    """The handler of a phase, whose memory the watcher reads."""

    mapped: int  # bytes of code

    def measure(self) -> None: ...

    def signal(self, number: int) -> None: ...


class Member(Protocol):
    """What the tree needs to know of a session."""

    id: str
    pid: int
    child: int
    node: Node
    slot_name: str
    spends_tokens: bool
    has_failed: bool  # a build tool that starts no more jobs, as far as we know

    def dismiss(self, interrupted: bool) -> None: ...


class Tree:
    """Knows every session by its id, and who answers for each of the scheduler's nodes."""

    def __init__(self, scheduler: Scheduler, log: Log) -> None:
        self.members: dict[str, Member] = {}
        self.build_tools: dict[str, Member] = {}  # the members that start jobs
        self.tasks: dict[int, list[Member]] = {}  # the Python API's members, by process
        self.handlers: dict[Node, Handler] = {}
        self.watched: dict[Node, Watched] = {}
        self.helpers: set[int] = set()  # our own children, which are no part of the build
        self._scheduler = scheduler
        self._log = log
        self._departed: OrderedDict[str, Member] = OrderedDict()
        self._token_jobs: dict[str, Node] = {}
        self._token_job_names: dict[Node, str] = {}
        self._serials = itertools.count(1)

    def new_id(self) -> str:
        return str(next(self._serials))

    def find(self, name: str) -> Member | None:
        """The session behind a slot's name, even if it has lately ended."""
        name = name.partition(".")[0]
        return self.members.get(name) or self._departed.get(name)

    def above(self, name: str) -> Iterator[Member]:
        """The sessions that enclose a slot, nearest first."""
        while member := self.find(name):
            yield member
            # Ids only grow downwards, so a made-up name cannot lead round in a circle.
            parent = self.find(member.slot_name)
            name = parent.id if parent and int(parent.id) < int(member.id) else ""

    def build_tool_of(self, member: Member) -> Member | None:
        """The one that runs its job. The make inside a link is a part of that link."""
        tool = None
        for above in self.above(member.slot_name):
            if isinstance(above.node, Phase):
                tool = None
            elif not tool and isinstance(above.node, Job):
                tool = self.build_tools.get(above.node.spawner or above.id)
        return tool

    def is_live(self, name: str) -> bool:
        owner, _, pid = name.partition(".")
        return owner in self.members and (not pid or processes.exists(pid))

    def attach(self, node: Node, handler: Handler, slot_name: str, pid: int) -> None:
        self._scheduler.add(node, self._slot(slot_name, pid), self._log.now)
        self.handlers[node] = handler

    def detach(self, node: Node) -> None:
        parent = node.parent
        self.handlers.pop(node, None)
        self.watched.pop(node, None)
        self._scheduler.remove(node, self._log.now)
        if parent in self._token_job_names and parent.make and not parent.children:
            parent.make.token_jobs.remove(parent)
            del self._token_jobs[self._token_job_names.pop(parent)]

    def forget(self, member: Member) -> None:
        self.build_tools.pop(member.id, None)
        self._departed[member.id] = self.members.pop(member.id)
        if len(self._departed) > _MOST_DEPARTED:
            self._departed.popitem(last=False)

    def _slot(self, name: str, pid: int) -> Node:
        member = self.members.get(name.partition(".")[0])
        if task := self._task_around(pid, member.node if member else None):
            return task
        if member is None:
            return self._scheduler.slots.root
        if not member.spends_tokens:
            return member.node
        name = name if "." in name else f"{name}.{pid}"
        if name not in self._token_jobs:
            node = self._token_jobs[name] = Node()
            node.make, node.state = member.node, State.RUNNING
            member.node.token_jobs.add(node)
            self._token_job_names[node] = name
        return self._token_jobs[name]

    def _task_around(self, pid: int, named: Node | None) -> Node | None:
        """A task cannot change its process's environment, so it is found by ancestry instead."""
        ancestors = processes.ancestors(pid) if self.tasks else ()
        members = next((self.tasks[holder] for holder in ancestors if holder in self.tasks), [])
        tasks = [task.node for task in members if task.node.state is State.RUNNING]
        while tasks and named and named not in tasks:
            named = named.parent
        return None if named else min(tasks, key=lambda node: len(node.children), default=None)
