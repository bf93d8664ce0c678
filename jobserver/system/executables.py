"""What a program's file says about it."""

import functools
import mmap
import struct

_PT_INTERP = 3


@functools.lru_cache(maxsize=32)
def contains(path: str, text: bytes) -> bool | None:
    """Tells a tool's version without running it. None if the file cannot be read."""
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            return content.find(text) >= 0
    except (OSError, ValueError):
        return None


def is_static(path: str) -> bool:
    """Whether it is a 64-bit program that no loader starts, and so no preload reaches."""
    try:
        with open(path, "rb") as file:
            start = file.read(4096)
        first, size, count = struct.unpack_from("=32xQ14xHH", start)
        kinds = (struct.unpack_from("=I", start, first + size * n)[0] for n in range(count))
        return start.startswith(b"\x7fELF\x02") and _PT_INTERP not in kinds
    except (OSError, ValueError, struct.error):
        return False


def is_foreign(path: str, library: str) -> bool:
    """Whether it is a program for another word size or processor than `library` is."""
    try:
        with open(path, "rb") as program, open(library, "rb") as ours:
            theirs, own = program.read(20), ours.read(20)
    except OSError:
        return False
    return theirs.startswith(b"\x7fELF") and (theirs[4:5], theirs[18:]) != (own[4:5], own[18:])
