"""The jobs that a build has yet to finish, at 28 bytes each."""

import bisect
import math
import struct
import zlib
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from jobserver.costs.records import Cost

_HEADER = struct.Struct("=Idddd??")


class Overview(NamedTuple):
    """What a survey knows of the backlog as a whole."""

    known_share: float = 1.0  # of the costs that are measured, not guessed
    serial_seconds: float = 0.0  # still to come with no job at all
    script_seconds: float = 0.0  # that each of a make's jobs spends outside its compiler
    width: float = math.inf  # the mean number of CPUs that the build's own order lets it use
    complete: bool = True  # it lists the jobs to come, not only those that have arrived
    is_partial: bool = False  # the list ends where an earlier run was interrupted


class Backlog:
    """Each remaining job's cost, in packed columns, since its memory counts against the build.

    A job is found by a hash of its source. A collision only swaps two jobs' costs.
    """

    def __init__(self, packed: bytes) -> None:
        size, *overview = _HEADER.unpack_from(packed)
        self.size: int = size
        self.overview = Overview(*overview)
        columns = memoryview(packed)[_HEADER.size :]
        keys, order, *costs = (
            columns[4 * size * at : 4 * size * (at + 1)] for at in range(2 + len(Cost._fields))
        )
        self._keys, self._order = keys.cast("I"), order.cast("I")
        self._costs = [column.cast("f") for column in costs]
        self._taken = array("I", bytes(4 * size))  # at each key's first row: its jobs done
        self.seconds: float = sum(self._costs[0])

    @staticmethod
    def pack(jobs: Sequence[tuple[str, Cost]], overview: Overview) -> bytes:
        """The jobs are in the order in which they should start."""
        rows = sorted((_key(source), place, cost) for place, (source, cost) in enumerate(jobs))
        order = sorted(range(len(rows)), key=lambda index: rows[index][1])
        columns = [array("I", (key for key, _, _ in rows)), array("I", order)]
        costs = [array("f", (cost[at] for _, _, cost in rows)) for at in range(len(Cost._fields))]
        return _HEADER.pack(len(rows), *overview) + b"".join([*columns, *costs])

    def cost(self, source: str) -> Cost | None:
        key = _key(source)
        first = bisect.bisect_left(self._keys, key)
        index = first + self._taken[first] if first < self.size else first
        return self._cost_at(index) if index < self.size and self._keys[index] == key else None

    def take(self, source: str) -> Cost | None:
        """Removes one job of that source."""
        if cost := self.cost(source):
            self._taken[bisect.bisect_left(self._keys, _key(source))] += 1
            self.seconds -= cost.seconds
        return cost

    def remaining(self, begun: Iterable[str] = ()) -> Iterator[Cost]:
        """In order of start, without one job for each of the `begun` sources."""
        skipped = Counter(map(_key, begun))
        for index in self._order:
            key = self._keys[index]
            first = bisect.bisect_left(self._keys, key)
            if index - first >= self._taken[first] + skipped[key]:
                yield self._cost_at(index)

    def _cost_at(self, index: int) -> Cost:
        return Cost(*(column[index] for column in self._costs))


def _key(source: str) -> int:
    return zlib.crc32(source.encode(errors="backslashreplace"))
