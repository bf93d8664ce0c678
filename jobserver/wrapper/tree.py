"""Places each process that comes to the gate in the scheduler's tree.

A process names its slot in JOBSERVER_JOB. That is the id of the nearest session above it, or
"ID.PID" inside a job that a make has paid for with a token.
"""

import itertools
from collections.abc import Iterator

from jobserver.scheduler import Job, Node, Order, Phase, Scheduler, State
from jobserver.system import processes
from jobserver.wrapper.clock import Clock

_MOST_DEPARTED = 512


class Handler:
    """Answers for one of the scheduler's nodes. Only that of a phase is measured or signalled."""

    id: str
    mapped = 0  # bytes of code

    def carry_out(self, order: Order) -> None: ...

    def measure(self) -> None: ...

    def signal(self, number: int) -> None: ...

    def abandon(self) -> None:
        """Our own code has failed on it. Let its process go on without us."""


class _TokenJob(Node):
    """A job that a make has paid for. It is in the tree only while it has children."""

    def __init__(self, make: Node, name: str) -> None:
        super().__init__()
        self.make, self.name, self.state = make, name, State.RUNNING
        make.token_jobs.add(self)


class Member(Handler):
    """What the tree knows of a session."""

    child = 0  # the pid of the program itself, where a stub stands in front of it
    spends_tokens = False  # its children are paid for with tokens
    has_failed = False  # a build tool that starts no more jobs, as far as we know

    def __init__(self, name: str, pid: int, slot_name: str) -> None:
        self.id, self.pid, self.slot_name = name, pid, slot_name
        self.node = Node()

    def dismiss(self, interrupted: bool) -> None: ...


class Tree:
    """Knows every session by its id, and who answers for each of the scheduler's nodes."""

    def __init__(self, scheduler: Scheduler, clock: Clock) -> None:
        self.members: dict[str, Member] = {}
        self.build_tools: dict[str, Member] = {}  # the members that start jobs
        self.tasks: dict[int, list[Member]] = {}  # the Python API's members, by process
        self.handlers: dict[Node, Handler] = {}
        self.helpers: set[int] = set()  # our own children, which are no part of the build
        self.is_interrupted = False  # by a signal or the time limit
        self._scheduler, self._clock = scheduler, clock
        self._departed: dict[str, Member] = {}  # the oldest first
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
        self._scheduler.add(node, self._slot(slot_name, pid), self._clock.now)
        self.handlers[node] = handler

    def detach(self, node: Node) -> None:
        parent = node.parent
        self.handlers.pop(node, None)
        self._scheduler.remove(node, self._clock.now)
        if parent and parent.make and not parent.children:
            parent.make.token_jobs.remove(parent)

    def forget(self, member: Member) -> None:
        self.build_tools.pop(member.id, None)
        self._departed[member.id] = self.members.pop(member.id)
        if len(self._departed) > _MOST_DEPARTED:
            del self._departed[next(iter(self._departed))]

    def _slot(self, name: str, pid: int) -> Node:
        member = self.members.get(name.partition(".")[0])
        if task := self._task_around(pid, member.node if member else None):
            return task
        if member is None:
            return self._scheduler.slots.root
        if not member.spends_tokens:
            return member.node
        name = name if "." in name else f"{name}.{pid}"
        known = (j for j in member.node.token_jobs if isinstance(j, _TokenJob) and j.name == name)
        return next(known, None) or _TokenJob(member.node, name)

    def _task_around(self, pid: int, named: Node | None) -> Node | None:
        """A task cannot change its process's environment, so it is found by ancestry instead."""
        ancestors = processes.ancestors(pid) if self.tasks else ()
        members = next((self.tasks[holder] for holder in ancestors if holder in self.tasks), [])
        tasks = [task.node for task in members if task.node.state is State.RUNNING]
        while tasks and named and named not in tasks:
            named = named.parent
        return None if named else min(tasks, key=lambda node: len(node.children), default=None)
