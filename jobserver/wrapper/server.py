"""The gate's socket, and the wait for anything to happen."""

import contextlib
import errno
import functools
import os
import resource
import select
import socket
import struct
import time
from collections.abc import Callable
from typing import Protocol

from jobserver.gate.protocol import MAX_PACKET, ProtocolError, decode, encode, parse_number
from jobserver.system.folders import real_user

_CREDENTIALS = struct.Struct("iII")
_MOST_QUEUED_ROUNDS = 64
_SPARE_DESCRIPTORS = 40  # for the history, the journal, /proc and imports


class Listener(Protocol):
    """Each method returns whether what happened calls for a decision."""

    def on_message(self, fields: list[str], sender: int) -> bool: ...

    def on_close(self) -> bool: ...


class Connection:
    """One process at the gate. Whoever greets it sets `listener`, or it is dropped."""

    __slots__ = ("is_abandoned", "listener", "pid", "socket")

    def __init__(self, accepted: socket.socket, pid: int) -> None:
        self.socket = accepted
        self.pid = pid
        self.listener: Listener | None = None
        self.is_abandoned = False  # we hung up after an error of ours, and the process runs on

    def send(self, *fields: str | int) -> None:
        # If it has gone, its end of file is already on the way to us.
        with contextlib.suppress(OSError):
            self.socket.send(encode(*fields), socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)


Greeter = Callable[[Connection, list[str], int], None]  # with its first packet, and that one's size


class Server:
    """An error in one connection's code costs that connection, never the wrapper."""

    def __init__(self, path: str) -> None:
        if resource.getrlimit(resource.RLIMIT_NOFILE)[1] <= _SPARE_DESCRIPTORS:
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        self.path = path
        self.connections: dict[int, Connection] = {}
        self.capacity = 0
        self._user = real_user()
        self._has_news = False
        self._greet: Greeter = lambda *_: None
        self._on_fault: Callable[[Exception], None] = lambda _: None
        self._callbacks: dict[int, Callable[[], None]] = {}
        self._poll = select.epoll()
        self._buffer = memoryview(bytearray(MAX_PACKET))
        # The abstract name serves if a step deletes the file, or a sandbox hides it.
        self._listeners = {each.fileno(): each for each in map(_listen, (path, f"\0{path}"))}

    def open(self, greet: Greeter, on_fault: Callable[[Exception], None]) -> None:
        """Call once the command has started, so that it keeps the user's descriptor limit."""
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
            soft = hard
        self.capacity = soft - _SPARE_DESCRIPTORS
        self._greet, self._on_fault = greet, on_fault
        for fd, listener in self._listeners.items():
            self.watch(fd, functools.partial(self._accept, listener))

    def pids(self) -> set[int]:
        """The processes that are connected."""
        return {connection.pid for connection in self.connections.values()}

    def watch(self, fd: int, callback: Callable[[], None], owner: Connection | None = None) -> None:
        if fd not in self._callbacks:
            self._poll.register(fd, select.EPOLLIN)
        self._callbacks[fd] = functools.partial(self._guard, owner, callback) if owner else callback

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
                self._guard(connection, functools.partial(self._receive, connection))
            elif callback := self._callbacks.get(fd):
                self._has_news |= fd not in self._listeners
                callback()
        return bool(events)

    def drain(self) -> None:
        """Handle what has already been sent, without following a daemon that goes on sending."""
        for _ in range(_MOST_QUEUED_ROUNDS):
            if not self.handle_ready(0):
                return

    def _guard(self, connection: Connection, step: Callable[[], None]) -> None:
        try:
            step()
        except Exception as error:
            self._on_fault(error)
            self.abandon(connection)

    def abandon(self, connection: Connection) -> None:
        """Let the process run, unwatched."""
        self._has_news = connection.is_abandoned = True
        connection.send("leave")
        try:
            self.drop(connection)
        except Exception as error:
            self._on_fault(error)

    def _accept(self, listener: socket.socket) -> None:
        try:
            accepted, _ = listener.accept()
        except OSError:
            return
        pid, uid = _peer_of(accepted)
        # With no word from the kernel, only the private folder shows that it is our user.
        if uid != self._user or not (pid or listener.getsockname() == self.path):
            accepted.close()
            return
        if len(self.connections) >= self.capacity:
            self._drop_silent()
        connection = self.connections[accepted.fileno()] = Connection(accepted, pid)
        self._poll.register(accepted, select.EPOLLIN)
        self._guard(connection, functools.partial(self._receive, connection))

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
            # The kernel's figure is better, since a sandbox numbers its processes differently.
            stated = parse_number(fields.pop(0)) if fields[0].isdigit() and fields[1:] else 0
            senders = (data for _, kind, data in extra if kind == socket.SCM_CREDENTIALS)
            sender = next((_CREDENTIALS.unpack(data)[0] for data in senders), stated)
            connection.pid = connection.pid or sender
            if connection.listener:
                self._has_news |= connection.listener.on_message(fields, sender)
                return
            if len(self.connections) > self.capacity or not connection.pid:
                connection.send("leave")  # unwatched is better than never
            else:
                self._greet(connection, fields, size)
                self._has_news = True
        except ProtocolError:
            return self.drop(connection)
        if connection.listener is None:
            self.drop(connection)

    def drop(self, connection: Connection) -> None:
        if not self.connections.pop(connection.socket.fileno(), None):
            return
        self._poll.unregister(connection.socket)
        connection.socket.close()
        if connection.listener:
            self._has_news |= connection.listener.on_close()

    def close(self) -> None:
        for listener in self._listeners.values():
            listener.close()
        for connection in list(self.connections.values()):
            self.drop(connection)
        self._poll.close()


def _listen(address: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
    listener.bind(address)
    listener.listen(socket.SOMAXCONN)
    listener.setblocking(False)
    return listener


def _peer_of(connected: socket.socket) -> tuple[int, int]:
    """Its pid and user. The pid is 0 under gVisor, which describes the caller instead."""
    peer = connected.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, uid, _ = _CREDENTIALS.unpack(peer)
    return (0 if pid == os.getpid() else pid), uid


def is_listening(path: str) -> bool:
    """Whether our user's wrapper is behind the socket. A daemon may name one long gone."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as probe:
        try:
            return bool(path) and not probe.connect_ex(path) and _peer_of(probe)[1] == real_user()
        except OSError:
            return False
