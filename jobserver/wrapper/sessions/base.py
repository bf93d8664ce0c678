"""What all sessions have in common."""

from jobserver.gate.protocol import Exit, ProtocolError, Reply, parse_exit
from jobserver.scheduler import Node, Order, Phase, State
from jobserver.toolchains.commands import is_probe
from jobserver.wrapper.server import Connection
from jobserver.wrapper.services import Services
from jobserver.wrapper.tree import Member


class Session(Member):
    """Our end of one connection. It turns messages into events, and orders into replies."""

    def __init__(self, services: Services, connection: Connection, slot_name: str) -> None:
        super().__init__(services.tree.new_id(), connection.pid, slot_name)
        self.services = services
        self.connection = connection

    def enter(self, node: Node) -> None:
        """Join the tree, and wait for the scheduler's order to start."""
        self.node = node
        self.services.tree.attach(node, self, self.slot_name, self.pid)
        self.register()

    def register(self) -> None:
        self.services.tree.members[self.id] = self
        self.connection.listener = self

    def orders(self) -> Reply:
        """What the gate is to do when the process starts."""
        return []

    def carry_out(self, order: Order) -> None:
        if order is Order.START:
            self.connection.send("go", "set", "JOBSERVER_JOB", self.id, *self.orders())

    def dismiss(self, interrupted: bool) -> None:
        """The command has ended. What it left waiting runs on its own, or ends with it."""
        if not self.node.has_begun:
            self.services.scheduler.hold(self.node)
            self.connection.send("interrupt" if interrupted else "leave")

    def abandon(self) -> None:
        self.services.server.abandon(self.connection)

    def on_message(self, fields: list[str], sender: int) -> bool:
        self.services.clock.tick()
        if fields[0] == "started":
            self.child = sender
            self.on_start(holds_stdout=fields[1:] == ["1"])
        elif fields[0] == "unrepeatable":
            self.on_unrepeatable()
        elif fields[0] == "exited":
            self.on_exit(ending := parse_exit(fields))
            self.child = 0
            self._note_failure(ending)
        else:
            raise ProtocolError("unknown message")
        return fields[0] != "started"

    def _note_failure(self, ending: Exit) -> None:
        node, services = self.node, self.services
        has_failed = ending.status and isinstance(node, Phase) and node.state is State.ENDED
        if has_failed and not (ending.interrupted_by or is_probe(f"/{node.source}")):
            is_beside_step = services.scheduler.turns.step_under_way
            services.blame.note_phase_failure(ending.errors, is_beside_step)

    def on_start(self, holds_stdout: bool) -> None:
        """Its stub has forked the program."""

    def on_unrepeatable(self) -> None:
        raise ProtocolError("it is no phase")

    def on_exit(self, ending: Exit) -> None:
        raise ProtocolError("it has no stub")

    def on_close(self) -> bool:
        self.services.clock.tick()
        is_member = self.id in self.services.tree.members
        if is_member:
            self.leave()
        return is_member

    def leave(self) -> None:
        """Called once, when the process has ended or hung up."""
        self.services.tree.forget(self)
        if self.node.serial and self.node.state is not State.ENDED:
            self.services.tree.detach(self.node)
