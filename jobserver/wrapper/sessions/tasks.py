"""A slot that the Python API holds for as long as its connection is open."""

from jobserver.gate.protocol import ProtocolError, parse_number
from jobserver.scheduler import Job, Kind, Order, Phase, State
from jobserver.system.resident import resident
from jobserver.wrapper.server import Connection
from jobserver.wrapper.services import Services
from jobserver.wrapper.sessions.base import Session


class TaskSession(Session):
    """A job with no process of its own. If it reserves memory, it is scheduled as a phase.

    It shares its process with other work, so it is never signalled.
    """

    def __init__(self, services: Services, connection: Connection, fields: list[str]) -> None:
        if len(fields) != 3:
            raise ProtocolError("wrong number of fields")
        super().__init__(services, connection, fields[1])
        reserved = parse_number(fields[2])
        self._phase = Phase("task", kind=Kind.RESERVATION, restartable=False, reserved=reserved)
        self._size_before = 0
        self.enter(self._phase if reserved else Job())
        services.tree.tasks.setdefault(self.pid, []).append(self)
        services.log.record("job", id=self.id, ninja="", source="", program="task", threads=1)

    def carry_out(self, order: Order) -> None:
        if order is Order.START:
            self._size_before = self._process_size()
            self.connection.send("go")
            self.services.log.record(order.value, id=self.id)

    def measure(self) -> None:
        """What it has taken of its reservation, which would otherwise be counted twice."""
        nodes = (task.node for task in self.services.tree.tasks[self.pid])
        sharing = sum(isinstance(node, Phase) and node.state is State.RUNNING for node in nodes)
        grown = max(0, self._process_size() - self._size_before) / max(1, sharing)
        size = min(grown, self._phase.reserved)
        self.services.scheduler.observe(self._phase, size, self.services.clock.now)

    def _process_size(self) -> int:
        memory = resident(self.pid)
        return memory.own if memory else 0

    def dismiss(self, interrupted: bool) -> None:
        # It falls back to a local cap when the connection closes.
        self.services.scheduler.hold(self.node)

    def leave(self) -> None:
        tasks = self.services.tree.tasks
        tasks[self.pid].remove(self)
        if not tasks[self.pid]:
            del tasks[self.pid]
        self.services.log.record("end", id=self.id, status=0)
        super().leave()
