"""GNU make: whether it has asked to be parallel, and so joins the pool."""

import math
import re
from enum import Enum

from jobserver.gate.protocol import Hello, Reply
from jobserver.make.inherited import Inherited, inherited_pool
from jobserver.make.makeflags import jobs_flag, parse_arguments, parse_makeflags
from jobserver.system.executables import contains
from jobserver.wrapper.server import Connection
from jobserver.wrapper.services import Services
from jobserver.wrapper.sessions.base import Session
from jobserver.wrapper.sessions.clients import ClientSession, joining_orders

_GOES_ON = re.compile(r"-[a-zA-Z]*[ki].*|--(?:k|ig).*")  # -k and -i, and to be safe a few more


class Mode(Enum):
    """What we do to one make's parallelism."""

    JOINED = "joined"  # it takes tokens from our pool, whatever its own -j and -l
    PLAIN = "plain"  # it has no -j, and is serial unless its makefile adds one
    SERIAL = "serial"  # it has -j1, or its parent has kept the pool from it
    AS_TYPED = "as typed"  # under --keep-j or the build's own pool: its jobs wait at the gate


class MakeSession(ClientSession):
    """Chooses a `Mode`, and rewrites the arguments and MAKEFLAGS of a make that joins."""

    def __init__(self, services: Services, connection: Connection, hello: Hello) -> None:
        super().__init__(services, connection, hello)
        self._hello = hello
        self._given = parse_arguments(hello.argv[1:])
        self._inherited = parse_makeflags(hello.makeflags)
        self._gnu = parse_makeflags(hello.gnumakeflags)
        self._pool = inherited_pool(self.pid, hello.makeflags, services.launch.pool, hello.pool)
        earlier = services.tree.find(hello.spawner_id)
        if isinstance(earlier, MakeSession) and earlier.pid == self.pid:
            # It has remade a makefile and started itself again, in the slot that it had.
            self.slot_name, self.typed_width = earlier.slot_name, earlier.typed_width
            self.mode: Mode = earlier.mode
        else:
            self.mode = self._choose()
        self.is_widened = self.mode is Mode.JOINED
        flags = [*self._given.stripped, *self._inherited.flags, *self._gnu.flags]
        self.stops_at_failure = not any(map(_GOES_ON.fullmatch, flags))
        # What writes its makefile may be another make, which needs the slot first.
        self.begin("make", self._orders_for_mode(), cpus=0 if self._given.reads_stdin else 1)

    def _parallel_make_above(self) -> "MakeSession | None":
        above = self.services.tree.above(self.slot_name)
        return next((m for m in above if isinstance(m, MakeSession) and m.is_widened), None)

    def _choose(self) -> Mode:
        """Also sets `typed_width`."""
        inherited, parent = self._inherited, self._parallel_make_above()
        # The -j beside a pool is its owner's, unless a script has added -j1.
        from_script = inherited.jobs if inherited.jobs == 1 or not inherited.auths else None
        asked = (self._given.jobs, from_script, self._gnu.jobs)
        is_closed = self._pool is Inherited.CLOSED
        mode = Mode.JOINED
        if (own := next((jobs for jobs in asked if jobs is not None), None)) is not None:
            self.typed_width = own or math.inf
            mode = Mode.SERIAL if own == 1 else Mode.JOINED
        elif self._pool is Inherited.FOREIGN:
            self.typed_width, mode = inherited.jobs or math.inf, Mode.AS_TYPED
        elif self._pool is Inherited.OURS or (is_closed and parent and parent.needs_no_pipe()):
            self.typed_width = parent.typed_width if parent else inherited.jobs or math.inf
        else:
            self.typed_width, mode = 1, Mode.SERIAL if is_closed else Mode.PLAIN
        return Mode.AS_TYPED if self.services.settings.keep_j else mode

    def needs_no_pipe(self) -> bool:
        """Whether, without us, a sub-make stays parallel when a step has closed the pool's pipe.

        A bare -j makes no pool, and make 4.4 names its pool by a path.
        """
        flags = " ".join([*self._hello.argv, self._hello.makeflags])
        uses_path = contains(self._hello.exe, b"jobserver-style") and "style=pipe" not in flags
        return self.typed_width == math.inf or bool(uses_path)

    def _orders_for_mode(self) -> Reply:
        hello, inherited, capacity = self._hello, self._inherited, self.services.capacity
        if self.mode is Mode.AS_TYPED:
            has_tokens = self._pool is Inherited.OURS and self._given.jobs is None
            return self.spawner_orders("tokens" if has_tokens else "gates")
        if self.mode is not Mode.JOINED:
            return self.spawner_orders("tokens plain" if self.mode is Mode.PLAIN else "tokens")
        orders: Reply = []
        for index, word in enumerate(self._given.stripped, start=1):
            if word != hello.argv[index]:
                orders += ["argument", index, word]
        if hello.gnumakeflags:
            orders += ["set", "GNUMAKEFLAGS", self._gnu.text()]
        if min(hello.pool) < 0:  # a step has deleted our fifos, or a sandbox hides them
            flags = inherited.text(*jobs_flag(capacity.cap))
            return [*orders, "set", "MAKEFLAGS", flags, *self.spawner_orders("gates")]
        orders += joining_orders(hello, capacity.cap)
        if contains(hello.exe, b"jobserver-fds") and not contains(hello.exe, b"jobserver-auth"):
            # Before 4.2, any count beside the pool makes it leave the pool.
            flags = inherited.text("--jobserver-fds={},{}".format(*hello.pool), "-j")
            orders += ["set", "MAKEFLAGS", flags]
        return orders + self.spawner_orders(f"tokens fd={hello.pool[0]}")


def runs_under_plain_make(session: Session) -> bool:
    tool = session.services.tree.find(session.slot_name)
    return isinstance(tool, MakeSession) and tool.mode is Mode.PLAIN
