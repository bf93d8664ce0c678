"""Finds ninja's own order, and for graphs larger than the look-ahead derives a better manifest.

It runs in another process: a large manifest takes seconds and more memory than the wrapper has.
"""

import json
import os

from jobserver.ninja import CMAKE_MARKER, COMPILE, ROLES
from jobserver.ninja.places import Places
from jobserver.ninja.request import ReorderRequest
from jobserver.scheduler import Place, Role
from jobserver.system.subprocesses import start_helper


def has_static_pools(folder: str) -> bool:
    """Whether our CMake module set ninja pools here, which would only slow the scheduler down."""
    return os.path.exists(os.path.join(folder, CMAKE_MARKER))


class Reordering:
    """The process that reads the manifest. `file`, in our folder, carries the request to it."""

    def __init__(self, request: ReorderRequest, folder: str, file: str, verbose: bool) -> None:
        """Raises OSError if it cannot be started, and BlockingIOError if it cannot yet."""
        import subprocess

        with open(file, "w") as stream:
            json.dump(request, stream)
        self._process = start_helper(
            os.path.dirname(file),
            "jobserver.ninja.reorder",
            file,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if verbose else subprocess.DEVNULL,
        )
        assert self._process.stdout
        self._pipe = self._process.stdout
        self._output = bytearray()
        self.derived = request.derived
        self.places = Places()
        self.restart = False  # ninja should start again, on the derived manifest
        self.pid = self._process.pid
        self.fd = self._pipe.fileno()

    def read(self) -> bool:
        """Call when `fd` is readable. True once the answer is whole."""
        if chunk := os.read(self.fd, 1 << 20):
            self._output += chunk
            return False
        if self._process.wait() == 0:
            answer = json.loads(self._output)
            self.places = Places(bytes.fromhex(answer["places"]))
            self.restart = answer["restart"]
        self._output.clear()
        return True

    def place_of(self, command: str) -> Place | None:
        row = self.places.get(command)
        return Place(row[0], row[1], Role(ROLES[row[2]])) if row else None

    def has_compile_after_step(self) -> bool:
        return any(stretch and ROLES[role] == COMPILE for _, stretch, role in self.places)

    def close(self) -> None:
        self._process.kill()
        self._pipe.close()
        self._process.wait()
