"""Where each edge stands in ninja's own order, in a form that the wrapper can afford to keep."""

import os
import struct
import zlib
from collections.abc import Iterator

_ROW = struct.Struct("=8x3I")  # a command's digest, then its rank, stretch and index in ROLES


class Places:
    """Of two edges with the same command, the first counts."""

    def __init__(self, rows: bytes = b"") -> None:
        self.rows = bytearray(rows)

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return _ROW.iter_unpack(self.rows)

    def add(self, command: str, rank: int, stretch: int, role: int) -> None:
        self.rows += _digest(command) + struct.pack("=3I", rank, stretch, role)

    def get(self, command: str) -> tuple[int, ...] | None:
        digest = _digest(command)
        at = self.rows.find(digest)
        while at >= 0 and at % _ROW.size:
            at = self.rows.find(digest, at + 1)
        return _ROW.unpack_from(self.rows, at) if at >= 0 else None


def _digest(text: str) -> bytes:
    data = os.fsencode(text)
    return struct.pack("=II", zlib.crc32(data), zlib.adler32(data))
