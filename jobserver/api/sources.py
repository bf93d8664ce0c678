"""Where slots come from: the wrapper, a make, or a count in this process.

A source never blocks. Only the SlotQueue that owns it calls it, and always under its lock.
"""

import contextlib
import os
import socket
from collections.abc import Callable

from jobserver.api.resources import cpu_count
from jobserver.errors import JobserverError
from jobserver.make.client import connect

GiveBack = Callable[[], None]


class Source:
    """Counts slots in this process alone. The other sources extend it."""

    def __init__(self, capacity: Callable[[], int]) -> None:
        self._capacity = capacity
        self._in_use = 0

    def width(self) -> int:
        """The most slots that could be in use at once."""
        return cpu_count()

    def take(self, memory: int) -> GiveBack | None:
        """A slot, or None: try again once `descriptor` is readable or a slot was given back."""
        if self._in_use >= self._capacity():
            return None
        self._in_use += 1
        return self._give_back

    def descriptor(self) -> int | None:
        return None

    def withdraw(self) -> None:
        """Cancel any pending request, because nothing in this process waits any longer."""

    def close(self) -> None:
        """This process is ending: give back what would otherwise be lost."""

    def disown(self) -> None:
        """In a forked child, forget the parent's slots without giving them back."""

    def _give_back(self) -> None:
        self._in_use -= 1


class MakeSource(Source):
    """A GNU make client. Make gave this process one slot; each further one is a byte of a pipe."""

    def __init__(self, reader: int, writer: int, jobs: int | None) -> None:
        super().__init__(lambda: 1 + len(self._tokens))
        self._reader, self._writer, self._jobs = reader, writer, jobs
        self._tokens = bytearray()

    def width(self) -> int:
        return self._jobs or cpu_count()

    def take(self, memory: int) -> GiveBack | None:
        if self._in_use >= self._capacity():
            with contextlib.suppress(BlockingIOError):
                self._tokens += os.read(self._reader, 1)
        return super().take(memory)

    def descriptor(self) -> int:
        return self._reader

    def close(self) -> None:
        self._return_tokens(len(self._tokens))

    def disown(self) -> None:
        os.close(self._reader)
        os.close(self._writer)

    def _give_back(self) -> None:
        # Return a token whichever job ended. The slot that we started with cannot be returned.
        super()._give_back()
        self._return_tokens(1)

    def _return_tokens(self, count: int) -> None:
        # Make may give a meaning to each byte, so the same ones go back.
        if tokens := self._tokens[:count]:
            del self._tokens[:count]
            os.write(self._writer, tokens)


class WrapperSource(Source):
    """Each slot is a connection to the wrapper, so it returns when its holder dies."""

    def __init__(self, address: str, local_capacity: Callable[[], int], *, in_task: bool) -> None:
        super().__init__(local_capacity)
        self._address: str | None = address  # None once the wrapper has gone.
        self._in_task = in_task
        self._granted: set[socket.socket] = set()
        self._asking: socket.socket | None = None
        self._asked_memory = 0
        self._passed_on: socket.socket | None = None  # A slot that we kept for the next request.

    def take(self, memory: int) -> GiveBack | None:
        if self._address:
            try:
                connection = self._ask(self._address, memory)
            except (FileNotFoundError, NotADirectoryError, PermissionError, ConnectionError):
                # The wrapper has ended before us, as happens to a daemon. Use the local count.
                self._address = None
                self.withdraw()
            except OSError as error:
                self.withdraw()
                raise JobserverError(
                    f"cannot ask the wrapper at {self._address} for a slot: {error}"
                ) from error
            else:
                if not connection:
                    return None
                self._granted.add(connection)
                self._in_use += 1
                return lambda: self._release(connection, memory)
        return super().take(memory)

    def descriptor(self) -> int | None:
        return self._asking.fileno() if self._asking else None

    def withdraw(self) -> None:
        for connection in filter(None, (self._asking, self._passed_on)):
            connection.close()
        self._asking = self._passed_on = None

    def disown(self) -> None:
        self.withdraw()
        for connection in self._granted:
            connection.close()

    def _ask(self, address: str, memory: int) -> socket.socket | None:
        if memory != self._asked_memory:
            self.withdraw()
        if self._passed_on:
            connection, self._passed_on = self._passed_on, None
            return connection
        if not self._asking:
            self._asked_memory = memory
            self._asking = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            self._asking.settimeout(None)  # The program may have set a default.
            self._asking.connect(address)
            job = os.environb.get(b"JOBSERVER_JOB", b"")
            # With our pid, which gVisor does not tell the wrapper.
            packet = b"%d\0task\0%s\0%d" % (os.getpid(), job, memory)
            self._asking.send(packet, socket.MSG_NOSIGNAL)
        try:
            answer = self._asking.recv(4096, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return None
        if answer.split(b"\0")[0] != b"go":
            raise ConnectionError
        connection, self._asking = self._asking, None
        return connection

    def _release(self, connection: socket.socket, memory: int) -> None:
        self._in_use -= 1
        self._granted.remove(connection)
        if self._in_task and self._asking:
            # Keep this slot for our waiting request. It may be the one that our parent lends us,
            # and the wrapper may have queued that request behind another of the parent's slots.
            self.withdraw()
            if memory == self._asked_memory:
                self._passed_on = connection
                return
        connection.close()


def find_source(*, in_task: bool) -> Source:
    """The source that the environment names.

    `in_task` is for a process that runs on a slot of its parent's. With no wrapper or make to
    ask, that slot is the only one it can count on.
    """
    local_capacity: Callable[[], int] = (lambda: 1) if in_task else cpu_count
    if address := os.environ.get("JOBSERVER_SOCKET"):
        return WrapperSource(address, local_capacity, in_task=in_task)
    try:
        connection = connect(os.environ)
    except JobserverError:
        if not in_task:
            raise
        # A spawned worker inherits MAKEFLAGS, but not the descriptors that it names.
        return Source(local_capacity)
    if not connection:
        return Source(local_capacity)
    if not connection.descriptors:
        return Source(lambda: 1)
    return MakeSource(*connection.descriptors, connection.address.jobs)
