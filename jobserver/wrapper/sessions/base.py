"""What all sessions have in common."""

from signal import Signals
from typing import Protocol

from jobserver.gate.protocol import Exit, ProtocolError, parse_exit
from jobserver.scheduler import Node, Order, Phase, State
from jobserver.wrapper.build import Build
from jobserver.wrapper.server import Connection


class Watched(Protocol):
    """Something whose memory the watcher reads."""

    id: str
    phase: Phase
    mapped: int

    def measure(self) -> None: ...

    def carry_out(self, order: Order) -> None: ...

    def signal(self, number: Signals) -> None: ...


class Session:
    node: Node
    spends_tokens = False  # its children are paid for with tokens

    def __init__(self, build: Build, connection: Connection) -> None:
        self.build = build
        self.connection = connection
        self.id = build.new_id()
        self.child = 0  # the pid of the program itself, where a stub stands in front of it
        self.repeatable = True

    def enter(self, node: Node, slot_name: str) -> None:
        """Join the tree, and wait for the scheduler's order to start."""
        build = self.build
        self.node = node
        build.scheduler.add(node, build.slot_named(slot_name, self.connection.pid), build.now)
        build.sessions[self.id] = build.by_node[node] = self

    def orders(self) -> list[str | int]:
        return []

    def carry_out(self, order: Order) -> None:
        if order is Order.START:
            self.connection.send("go", "set", "JOBSERVER_JOB", self.id, *self.orders())

    def dismiss(self, interrupted: bool) -> None:
        """The command has ended. What it left waiting runs on its own, or ends with it."""
        if self.node.state is State.WAITING:
            self.connection.send("interrupt" if interrupted else "leave")
            self.node.held = True

    def on_message(self, fields: list[str], sender: int) -> bool:
        self.build.tick()
        if fields[0] == "started":
            self.child = sender
            self.repeatable = fields[1:] == ["1"]
            self.on_start()
        elif fields[0] == "exited":
            self.on_exit(parse_exit(fields))
            self.child = 0
        else:
            raise ProtocolError("unknown message")
        return fields[0] == "exited"

    def on_start(self) -> None:
        """Its stub has forked the program."""

    def on_exit(self, ending: Exit) -> None:
        raise ProtocolError("it has no stub")

    def on_close(self) -> bool:
        had_left = self.node.state is State.ENDED
        self.build.tick()
        self.leave()
        return not had_left

    def leave(self) -> None:
        if self.build.sessions.pop(self.id, None):
            del self.build.by_node[self.node]
            self.build.watched.pop(self.node, None)
            self.build.remove(self.node)
