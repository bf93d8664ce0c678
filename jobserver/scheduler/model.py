"""The things that the scheduler tracks, and the states that they can be in."""

from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from jobserver.costs.curve import Curve, Trace
from jobserver.costs.records import Variant
from jobserver.scheduler.families import Family


class State(Enum):
    """Only `Slots.move` changes a node's state, so that the count of slots stays right."""

    HELD = "held"  # at the gate, and not to be started until it is released
    WAITING = "waiting"  # at the gate; it has neither a CPU nor memory
    RUNNING = "running"
    PAUSED = "paused"  # stopped; it keeps its memory but has no CPU
    RESTARTING = "restarting"  # being killed; it will wait again once its memory is back
    GIVEN_UP = "given up"  # being killed for good, because it does not fit even alone
    ENDED = "ended"


AT_GATE = (State.HELD, State.WAITING)
DYING = (State.RESTARTING, State.GIVEN_UP)


class Order(Enum):
    START = "start"
    PAUSE = "pause"
    RESUME = "resume"
    RESTART = "restart"
    GIVE_UP = "give up"


class Kind(Enum):
    """What a phase is, which decides what we may do to it."""

    COMPILE = "compile"  # a compiler or linker
    LIGHT = "light"  # a preprocessor or a query; it never waits for memory, and teaches nothing
    STEP = "step"  # any other heavy program of a job; we pause it, but never kill it
    WORKER = "worker"  # one of the processes that a step has forked; we only pause it
    RESERVATION = "reservation"  # memory that a Python task asked for; we never signal it


class Standing(Enum):
    """A phase's claim beside the others'."""

    ORDINARY = "ordinary"
    AWAITED = "awaited"  # the build stalled without it, or it waits for its workers: never paused
    ALONE = "alone"  # it has had its chances beside others, and now reserves the whole budget


class Role(Enum):
    """What a job does, which decides whether it may change places: see turns.py."""

    COMPILE = "compile"
    LIBRARY = "library"  # it archives or links objects for later links
    PROGRAM = "program"  # it links one
    STEP = "step"  # anything else, which may write a file that a compile reads


class Place(NamedTuple):
    """Where a job stands in its build tool's own order."""

    rank: int = 0
    stretch: int = 0  # each step has one to itself, and so have the jobs between two steps
    role: Role = Role.COMPILE


class Node:
    """A place in the build's tree. Only a running leaf holds a slot: see slots.py."""

    def __init__(self, *, cpus: int = 1, source: str = "") -> None:
        self.cpus = cpus  # 0 where the work is on another machine, or its slot is unknown
        self.source = source
        self.state = State.WAITING
        self.parent: Node | None = None
        self.children: set[Node] = set()
        self.begun_children = 0  # those that have passed the gate
        self.width = 0  # the most children that it had at once
        # A make's jobs are not its children, since their slots are the tokens that are out.
        self.make: Node | None = None
        self.token_jobs: set[Node] = set()
        self.serial = 0  # in order of arrival
        self.waiting_since = 0.0
        self.families: list[Family[Phase]] = []  # its groups of like files, closest first

    @property
    def has_begun(self) -> bool:
        return self.state not in AT_GATE

    @property
    def has_token(self) -> bool:
        return self.make is not None

    @property
    def reuses_parent_slot(self) -> bool:
        """Whether it would run in its parent's slot, which nothing else is using."""
        return self.parent is not None and not self.parent.begun_children

    def phases_below(self) -> Iterator["Phase"]:
        for child in (*self.children, *self.token_jobs):
            if isinstance(child, Phase):
                yield child
            yield from child.phases_below()


class Job(Node):
    """Something that waits for a slot: a ninja's job, a make, a Python task."""

    def __init__(
        self,
        *,
        source: str = "",
        cpus: int = 1,
        eager: bool = False,
        cached: bool = False,
        failed_last_time: bool = False,
        remembered: dict[str, Curve] | None = None,
        spawner: str = "",
        place: Place = Place(),  # noqa: B008
        typed_width: float = float("inf"),
    ) -> None:
        super().__init__(cpus=cpus, source=source)
        self.eager = eager  # it takes over its parent's slot at once, if that is unused
        self.cached = cached  # it may be a cache hit, which needs no memory
        self.failed_last_time = failed_last_time
        self.remembered = remembered or {}  # curves from the history, by tool
        self.spawner = spawner  # the build tool that started it
        self.place = place  # among that tool's jobs
        self.typed_width = typed_width  # how many jobs that tool would run without us
        self.seconds: dict[str, float] = {}  # forecast, by tool
        self.examples_seen = 0  # how many phases had finished when that forecast was made
        self.tools_done: set[str] = set()
        self.expected_peak = 0.0
        self.urgency = 0.0  # higher starts first


class Tries:
    """What the earlier tries of a phase have shown."""

    count: int = 0
    kernel_kills: int = 0
    reached: float = 0.0  # bytes
    curve: Curve | None = None  # of the try that got furthest, with its forecast end


class Phase(Node):
    """One run of a compiler, a linker or a heavy step. It waits for memory as well as a slot."""

    def __init__(
        self,
        tool: str,
        source: str = "",
        variant: Variant = Variant(),  # noqa: B008
        *,
        kind: Kind = Kind.COMPILE,
        restartable: bool = True,
        gated: bool = True,
        remembered: Curve | None = None,
        reserved: float = 0.0,
        has_temporaries: bool = False,
        holds_up_jobs: bool = False,
    ) -> None:
        # A process that did not pass the gate is already counted, in some job's slot.
        super().__init__(cpus=int(gated), source=source)
        self.tool = tool
        self.variant = variant
        self.kind = kind
        self.restartable = restartable
        self.gated = gated
        self.remembered = remembered  # its curve in the history
        self.reserved = reserved  # bytes, for a RESERVATION
        self.has_temporaries = has_temporaries  # earlier phases of its job left files on tmpfs
        # A daemon that runs few compilers at once started it, so other jobs may queue behind it.
        self.holds_up_jobs = holds_up_jobs
        self.standing = Standing.ORDINARY
        self.tries = Tries()
        self.clock = 0.0  # when `age` was last brought up to date
        self.begin_try()

    @property
    def teaches(self) -> bool:
        """Whether its curve says anything about other phases and later builds."""
        return self.kind in (Kind.COMPILE, Kind.STEP)

    @property
    def is_ending(self) -> bool:
        """Whether it is about to give back all of its memory, and will take no more."""
        return self.state in DYING or bool(self.returning) or self.head.state in DYING

    @property
    def head(self) -> "Phase":
        """The outermost compile or link that it is a part of, as lto1 is of ld. Else itself."""
        head, node = self, self.parent
        while node:
            if isinstance(node, Phase) and node.kind is Kind.COMPILE:
                head = node
            node = node.parent or node.make
        return head

    @property
    def total(self) -> float:
        """Bytes, with the phases that it has started. Its curve is of this figure."""
        if not self.children or self.kind is not Kind.COMPILE:
            return self.size
        return self.size + sum(phase.size for phase in self.phases_below())

    @property
    def may_pause(self) -> bool:
        """One with gated children waits for them, and stopping it would stop them too."""
        return not (self.children or self.standing is Standing.AWAITED)

    def advance(self, now: float, starved: float = 0.0) -> None:
        if self.state is State.RUNNING:
            self.age += max(0.0, now - self.clock - starved)
        self.clock = now

    def begin_try(self) -> None:
        self.age = 0.0  # seconds of work: time paused or waiting for a CPU does not count
        self.size = 0.0
        self.returning = 0.0  # bytes: its processes have exited, and the kernel is freeing these
        self.trace = Trace()
        self.had_company = False  # another phase ran beside this try
        # The forecaster's latest results, and the ages that they are for.
        self.future: Curve | None = None
        self.future_age = -1.0
        self.guessing = True  # no finished run stands behind `future`
        self.whole: Curve | None = None
        self.whole_age = 0.0
