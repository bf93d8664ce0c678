"""Numbers for each edge of a manifest, in a form that the wrapper can afford to keep."""

import os
import struct
import zlib
from collections.abc import Iterator


class Table:
    """Rows of a text's digest and `width` numbers. Of two with one text, the first counts."""

    def __init__(self, width: int, rows: bytes = b"") -> None:
        self._numbers = struct.Struct(f"={width}I")
        self.rows = bytearray(rows)

    def __bool__(self) -> bool:
        return bool(self.rows)

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return struct.iter_unpack(f"=8x{self._numbers.format[1:]}", self.rows)

    def add(self, text: str, *numbers: int) -> None:
        self.rows += _digest(text) + self._numbers.pack(*numbers)

    def get(self, text: str) -> tuple[int, ...] | None:
        digest = _digest(text)
        at = self.rows.find(digest)
        while at >= 0 and at % (len(digest) + self._numbers.size):
            at = self.rows.find(digest, at + 1)
        return self._numbers.unpack_from(self.rows, at + len(digest)) if at >= 0 else None


def _digest(text: str) -> bytes:
    data = os.fsencode(text)
    return struct.pack("=II", zlib.crc32(data), zlib.adler32(data))
