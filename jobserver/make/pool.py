"""The token pool.

Who holds a token when: the command starts in one slot that no token stands for. A client takes a
token for each further job and gives it back as the job ends. Whatever waits at the gate never
touches one: the scheduler counts its slot, and the pool offers that many fewer. So each decision
runs between `gather()`, which counts the tokens, and `settle()`, which offers clients the rest.
"""

import contextlib
import fcntl
import math
import os
import sys
import termios
from abc import ABC, abstractmethod
from collections.abc import Callable

FIRST_QUIET_FD = 100  # as in gate.h
_CHUNK = 65536


class Pool(ABC):
    path: str  # of the fifo that tokens are taken from
    returns_path: str  # and of the one that gated clients give them back to
    out = 0  # tokens that clients hold, as far as we can know
    offered = 0  # and that wait in the fifo

    def __init__(self) -> None:
        self.fd = os.open(self.path, os.O_RDWR | os.O_NONBLOCK)

    @abstractmethod
    def gather(self, cap: int, load: int, waiting: int) -> float:
        """Gets tokens for the `waiting` before clients can. Returns the slots that there are."""

    @abstractmethod
    def settle(self, load: int, tokens: int) -> None:
        """Keeps what `load` slots need, and offers clients that many `tokens`."""

    @abstractmethod
    def awaits_token(self, cap: int, load: int, wants_slot: bool) -> bool:
        """Whether a token that arrives in the fifo must wake us."""

    @abstractmethod
    def close(self) -> None: ...

    def open_for_command(self) -> list[int]:
        """Inheritable descriptors for the R,W form."""
        opened = [os.open(self.path, os.O_RDWR) for _ in "RW"]
        try:
            return [fcntl.fcntl(fd, fcntl.F_DUPFD, FIRST_QUIET_FD) for fd in opened]
        except OSError:  # a very low `ulimit -n`
            return [fcntl.fcntl(fd, fcntl.F_DUPFD, 3) for fd in opened]
        finally:
            for fd in opened:
                os.close(fd)


class OwnPool(Pool):
    """A make takes a token back microseconds after returning it, so it would never give one up.
    Gated clients therefore return theirs to a second fifo, and we decide who gets it next.
    """

    def __init__(self, folder: str) -> None:
        self.path = os.path.join(folder, "tokens")
        self.returns_path = os.path.join(folder, "returns")
        for path in (self.path, self.returns_path):
            os.mkfifo(path, 0o600)
        super().__init__()
        self.returns_fd = os.open(self.returns_path, os.O_RDWR | os.O_NONBLOCK)

    def collect_returns(self, known_to_be_held: Callable[[], int]) -> int:
        """Returns how many tokens were out until now."""
        returned = len(_take(self.returns_fd, _CHUNK))
        # Before the offer is counted, or a token taken in between would be counted by both.
        held = known_to_be_held()
        self._count_offer()
        # A client that gives back more than it took must not free what others hold.
        were_out, self.out = self.out, max(self.out - returned, min(self.out, held))
        return were_out

    def gather(self, cap: int, load: int, waiting: int) -> float:
        self._count_offer()
        if waiting:
            self._withdraw()
        return math.inf

    def settle(self, load: int, tokens: int) -> None:
        if tokens < self.offered:
            tokens -= self._withdraw()
        if tokens > self.offered:
            with contextlib.suppress(BlockingIOError):
                self.offered += os.write(self.fd, b"+" * (tokens - self.offered))

    def awaits_token(self, cap: int, load: int, wants_slot: bool) -> bool:
        """A client with no gate returns its tokens to the fifo itself."""
        return not self.offered and (
            load + self.out > cap or (load + self.out == cap and self.out > 0)
        )

    def _withdraw(self) -> int:
        """Returns how many clients took since the last count."""
        taken = self.offered - len(_take(self.fd, _CHUNK)) if self.offered else 0
        self.out, self.offered = max(0, self.out + taken), 0
        return taken

    def _count_offer(self) -> None:
        present = int.from_bytes(fcntl.ioctl(self.fd, termios.FIONREAD, bytes(4)), sys.byteorder)
        self.out = max(0, self.out + self.offered - present)
        self.offered = present

    def close(self) -> None:
        os.close(self.fd)
        os.close(self.returns_fd)


class OuterPool(Pool):
    """An outer make's pool. Clients use it directly, and we take tokens for the gate's slots."""

    def __init__(self, path: str, jobs: int | None) -> None:
        self.path = self.returns_path = path
        self.jobs = jobs
        super().__init__()
        self._held = b""

    def gather(self, cap: int, load: int, waiting: int) -> float:
        missing = min(cap, load + waiting) - 1 - len(self._held)
        if missing > 0:
            self._held += _take(self.fd, missing)
        return 1 + len(self._held)

    def awaits_token(self, cap: int, load: int, wants_slot: bool) -> bool:
        """If nothing could start, we would take a token, put it back, and wake at once."""
        return wants_slot and 1 + len(self._held) <= load < cap

    def settle(self, load: int, tokens: int) -> None:
        needed = max(0, load - 1)
        if len(self._held) > needed:
            os.write(self.fd, self._held[needed:])
            self._held = self._held[:needed]

    def close(self) -> None:
        self.settle(0, 0)
        os.close(self.fd)


def _take(fd: int, most: int) -> bytes:
    try:
        return os.read(fd, most)
    except BlockingIOError:
        return b""
