"""The gate's socket, and the wait for anything to happen."""

import contextlib
import os
import resource
import select
import socket
import struct
import time
from collections.abc import Callable
from typing import Protocol

from jobserver.gate.protocol import MAX_PACKET, ProtocolError, decode, encode

_CREDENTIALS = struct.Struct("iII")
_MOST_QUEUED_ROUNDS = 64
_SPARE_DESCRIPTORS = 40  # for the history, the journal, /proc and imports


class Listener(Protocol):
    """Each method returns whether what happened calls for a decision."""

    def on_message(self, fields: list[str], sender: int) -> bool: ...

    def on_close(self) -> bool: ...


class Connection:
    __slots__ = ("listener", "pid", "socket")

    def __init__(self, accepted: socket.socket, pid: int) -> None:
        self.socket = accepted
        self.pid = pid
        self.listener: Listener | None = None

    def send(self, *fields: str | int) -> None:
        # If it has gone, its end of file is already on the way to us.
        with contextlib.suppress(OSError):
            self.socket.send(encode(*fields), socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)


Greeter = Callable[[Connection, list[str], int], Listener | None]


class Server:
    def __init__(self, path: str) -> None:
        self.path = path
        self.connections: dict[int, Connection] = {}
        self.capacity = 0
        self._has_news = False
        self._greet: Greeter = lambda *_: None
        self._callbacks: dict[int, Callable[[], None]] = {}
        self._poll = select.epoll()
        self._buffer = memoryview(bytearray(MAX_PACKET))
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._socket.bind(path)
        self._socket.listen(socket.SOMAXCONN)
        self._socket.setblocking(False)

    def open(self, greet: Greeter) -> None:
        """Call once the command has started, so that it keeps the user's descriptor limit."""
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
            soft = hard
        self.capacity = soft - _SPARE_DESCRIPTORS
        self._greet = greet
        self.watch(self._socket.fileno(), self._accept)

    def watch(self, fd: int, callback: Callable[[], None]) -> None:
        if fd not in self._callbacks:
            self._poll.register(fd, select.EPOLLIN)
        self._callbacks[fd] = callback

    def unwatch(self, fd: int) -> None:
        if self._callbacks.pop(fd, None):
            self._poll.unregister(fd)

    def wait(self, timeout: float) -> None:
        """Handle what is ready, until something calls for a decision or time runs out."""
        deadline = time.monotonic() + timeout
        self._has_news = False
        while self.handle_ready(timeout) and not self._has_news:
            if (timeout := deadline - time.monotonic()) <= 0:
                return

    def handle_ready(self, timeout: float) -> bool:
        """False if nothing became ready in that time."""
        events = self._poll.poll(max(0.0, timeout))
        for fd, _ in events:
            if connection := self.connections.get(fd):
                self._receive(connection)
            elif callback := self._callbacks.get(fd):
                self._has_news |= fd != self._socket.fileno()
                callback()
        return bool(events)

    def drain(self) -> None:
        """Handle what has already been sent, without following a daemon that goes on sending."""
        for _ in range(_MOST_QUEUED_ROUNDS):
            if not self.handle_ready(0):
                return

    def _accept(self) -> None:
        try:
            accepted, _ = self._socket.accept()
        except OSError:
            return
        peer = accepted.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        pid, uid, _ = _CREDENTIALS.unpack(peer)
        if uid != os.geteuid():
            accepted.close()
            return
        if len(self.connections) >= self.capacity:
            self._drop_silent()
        connection = self.connections[accepted.fileno()] = Connection(accepted, pid)
        self._poll.register(accepted, select.EPOLLIN)
        self._receive(connection)

    def _drop_silent(self) -> None:
        for connection in list(self.connections.values()):
            if connection.listener is None:
                connection.send("leave")
                self.drop(connection)
                return

    def _receive(self, connection: Connection) -> None:
        try:
            size, extra, flags, _ = connection.socket.recvmsg_into(
                [self._buffer], socket.CMSG_SPACE(_CREDENTIALS.size), socket.MSG_DONTWAIT
            )
        except BlockingIOError:
            return
        except ConnectionResetError:
            # It closed with orders unread. What it sent before that is still queued.
            return self._receive(connection)
        except OSError:
            return self.drop(connection)
        if not size or flags & socket.MSG_TRUNC:
            return self.drop(connection)
        fields = decode(bytes(self._buffer[:size]))
        try:
            if connection.listener:
                senders = (data for _, kind, data in extra if kind == socket.SCM_CREDENTIALS)
                sender = next((_CREDENTIALS.unpack(data)[0] for data in senders), 0)
                self._has_news |= connection.listener.on_message(fields, sender)
                return
            if len(self.connections) > self.capacity:
                connection.send("leave")  # unwatched is better than never
            else:
                connection.listener = self._greet(connection, fields, size)
                self._has_news = True
        except ProtocolError:
            return self.drop(connection)
        if connection.listener is None:
            self.drop(connection)

    def drop(self, connection: Connection) -> None:
        del self.connections[connection.socket.fileno()]
        self._poll.unregister(connection.socket)
        connection.socket.close()
        if connection.listener:
            self._has_news |= connection.listener.on_close()

    def close(self) -> None:
        self._socket.close()
        for connection in list(self.connections.values()):
            self.drop(connection)
        self._poll.close()


def is_listening(path: str) -> bool:
    """Whether a wrapper is behind the socket. A daemon's environment may name one long gone."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as probe:
        try:
            return bool(path) and probe.connect_ex(path) == 0
        except OSError:
            return False
