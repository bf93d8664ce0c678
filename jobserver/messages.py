"""Our own lines on stderr."""

import contextlib
import sys


def printable(text: str) -> str:
    """Escape what a terminal would act on or could not encode, as in a hostile file name."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(line: str) -> None:
    # A closed or full stderr is no reason to fail a build.
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(f"jobserver: {printable(line)}\n")
        sys.stderr.flush()
