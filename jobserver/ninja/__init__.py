"""ninja: its options and manifests, the order of its jobs, and its pools."""

import os
import zlib

POOL_PREFIX = "jobserver_"  # of each ninja pool that we or our CMake module make
CMAKE_MARKER = "CMakeFiles/jobserver-pools"  # the CMake module writes it in the top build folder

# What an edge does: the values of the scheduler's `Role`.
COMPILE, LIBRARY, PROGRAM, STEP = "compile", "library", "program", "step"


def digest(command: str) -> str:
    """Stands for a command, since a large manifest has too many to keep whole."""
    text = os.fsencode(command)
    return f"{zlib.crc32(text):x}.{zlib.adler32(text):x}"
