"""The jobs that a build has yet to finish, at 24 bytes each."""

import bisect
import struct
import zlib
from array import array
from collections.abc import Iterable
from typing import NamedTuple

_HEADER = struct.Struct("=Idd?")


class Cost(NamedTuple):
    seconds: float  # of one CPU
    area: float  # byte-seconds
    span: float  # from start to end


class Backlog:
    """A job goes by a hash of its source; a collision only swaps two jobs' costs."""

    def __init__(self, packed: bytes) -> None:
        self.size, self.known_share, self.serial_seconds, self.complete = _HEADER.unpack_from(
            packed
        )
        columns = memoryview(packed)[_HEADER.size :]
        keys, longest_first, *costs = (
            columns[4 * self.size * at : 4 * self.size * (at + 1)] for at in range(5)
        )
        self._keys, self._longest_first = keys.cast("I"), longest_first.cast("I")
        self._seconds, self._areas, self._spans = (column.cast("f") for column in costs)
        self._taken = array("I", bytes(4 * self.size))  # at the first of each run of equal keys
        self._longest = 0
        self.seconds: float = sum(self._seconds)
        self.area: float = sum(self._areas)

    @staticmethod
    def pack(
        jobs: Iterable[tuple[str, Cost]], known_share: float, serial_seconds: float, complete: bool
    ) -> bytes:
        """`known_share` of the costs are measured; `complete` says that no job is left out."""
        rows = sorted((_key(source), *cost) for source, cost in jobs)
        longest_first = sorted(range(len(rows)), key=lambda index: -rows[index][3])
        columns = [array("I", (row[0] for row in rows)), array("I", longest_first)]
        costs = [array("f", (row[at] for row in rows)) for at in (1, 2, 3)]
        header = _HEADER.pack(len(rows), known_share, serial_seconds, complete)
        return header + b"".join([*columns, *costs])

    def cost(self, source: str) -> Cost | None:
        key = _key(source)
        first = bisect.bisect_left(self._keys, key)
        index = first + self._taken[first] if first < self.size else first
        if index == self.size or self._keys[index] != key:
            return None
        return Cost(self._seconds[index], self._areas[index], self._spans[index])

    def take(self, source: str) -> Cost | None:
        if cost := self.cost(source):
            self._taken[bisect.bisect_left(self._keys, _key(source))] += 1
            self.seconds -= cost.seconds
            self.area -= cost.area
        return cost

    def longest_span(self, begun: Iterable[str]) -> float:
        """Of the jobs that are neither taken nor among these."""
        while self._longest < self.size and self._is_taken(self._longest_first[self._longest]):
            self._longest += 1
        skipped = set(map(_key, begun))
        for index in self._longest_first[self._longest :]:
            if self._keys[index] not in skipped and not self._is_taken(index):
                return float(self._spans[index])
        return 0.0

    def _is_taken(self, index: int) -> bool:
        first = bisect.bisect_left(self._keys, self._keys[index])
        return bool(index - first < self._taken[first])


def _key(source: str) -> int:
    return zlib.crc32(source.encode(errors="backslashreplace"))
