"""The costs that a project ships in its tree, so that a first build is as good as a second."""

import contextlib
import heapq
import itertools
import json
import os
import re
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator

from jobserver.costs.exchange import MOST_LINE_BYTES, parse_line, record_lines
from jobserver.costs.records import MOST_NAMESAKES, MOST_NEIGHBOURS, Record
from jobserver.errors import JobserverError

MOST_RECORDS = 250_000  # in all the files of one build
_MOST_BYTES = 32 << 20  # the wrapper does nothing else while it indexes the file
_RECORDS_OF_A_FILE = 16  # few have more
_SOURCE = re.compile(rb'"source" *: *"([^"\\]*(?:\\.[^"\\]*)*)"')
_SIZE = re.compile(rb", *([0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?) *\]")  # in a point of a curve
_ROW = struct.Struct("=4s4sII")  # the hashes of a folder and a name, a line's offset and number


class ShippedCosts:
    """An exported history. Anyone may have written it, so it is never copied into the user's.

    Only an index is kept, and a line is parsed when it is wanted. The first fault goes to `warn`,
    and from then on the file is taken to be empty. Each answer has the newest record first.
    """

    def __init__(self, path: str, room: int, warn: Callable[[str], None]) -> None:
        self._path, self._warn = path, warn
        self._index = bytearray()
        try:
            self._make_index(room)
        except (JobserverError, OSError) as error:
            self._give_up(error)

    def __len__(self) -> int:
        return len(self._index) // _ROW.size

    def like(self, source: str) -> list[Record]:
        """Those of that file, or else of some with its name."""
        folder, name = os.path.split(source)
        key = _hash(folder.encode()) + _hash(name.encode())
        same = [r for r in self._read(self._find(key, 0), MOST_NEIGHBOURS) if r.source == source]
        return same or list(self._read(self._find(key[4:], 4), MOST_NAMESAKES))

    def in_folder(self, folder: str) -> list[Record]:
        return list(self._read(self._find(_hash(folder.encode()), 0), MOST_NEIGHBOURS))

    def with_highest_peaks(self, count: int) -> list[Record]:
        """Every record of up to `count` sources. This reads the whole file."""
        if not self._index:
            return []
        highest = []
        with contextlib.suppress(JobserverError, OSError), open(self._path, "rb") as file:
            lines = enumerate(record_lines(file, self._path))
            peaks = ((max(map(float, _SIZE.findall(x)), default=0), n) for n, (*_, x) in lines)
            highest = heapq.nlargest(count * _RECORDS_OF_A_FILE, peaks)
        rows = [row * _ROW.size for _, row in highest if row < len(self)]
        sources = dict.fromkeys(record.source for record in self._read(rows, len(rows)))
        return [record for source in list(sources)[:count] for record in self.like(source)]

    def _make_index(self, room: int) -> None:
        # Reading a fifo or a device might never end.
        if not os.path.isfile(self._path) or os.path.getsize(self._path) > _MOST_BYTES:
            raise JobserverError(f"{self._path} is not a regular file of at most 32 MiB.")
        with open(self._path, "rb") as file:
            for count, (number, offset, line) in enumerate(record_lines(file, self._path)):
                if count >= room:
                    raise JobserverError(f"{self._path} takes us past {MOST_RECORDS} records.")
                folder, slash, name = self._source_in(line, number).rpartition(b"/")
                self._index += _ROW.pack(_hash(folder or slash), _hash(name), offset, number)

    def _source_in(self, line: bytes, number: int) -> bytes:
        """Parsing every line would take ten times as long."""
        try:
            if found := _SOURCE.search(line):
                return json.loads(b'"%s"' % found[1]).encode() if b"\\" in found[1] else found[1]
        except ValueError:
            pass  # the parser says what is wrong
        return parse_line(line, self._path, number).source.encode()

    def _find(self, key: bytes, column: int) -> Iterator[int]:
        """Where the rows begin that have `key` so many bytes in."""
        end = len(self._index)
        while (at := self._index.rfind(key, 0, end)) >= 0:
            if at % _ROW.size == column:
                yield at - column
            end = at + len(key) - 1

    def _read(self, rows: Iterable[int], most: int) -> Iterator[Record]:
        if not self._index:
            return
        try:
            with open(self._path, "rb") as file:
                for row in itertools.islice(rows, most):
                    *_, offset, number = _ROW.unpack_from(self._index, row)
                    file.seek(offset)
                    record = parse_line(file.readline(MOST_LINE_BYTES), self._path, number)
                    yield record._replace(shipped=True)
        except (JobserverError, OSError) as error:
            self._give_up(error)

    def _give_up(self, error: JobserverError | OSError) -> None:
        self._index = bytearray()
        cause = str(error)
        if isinstance(error, OSError):
            cause = f"cannot read {self._path}: {error.strerror}."
        self._warn(f"going on without the project's costs: {cause}")


def _hash(text: bytes) -> bytes:
    return zlib.crc32(text).to_bytes(4, "little")
