"""Finds ninja's own order, and for graphs larger than the look-ahead derives a better manifest.

It runs in another process: a large manifest takes seconds and more memory than the wrapper has.
"""

import json
import os
from typing import NamedTuple

from jobserver.ninja import CMAKE_MARKER
from jobserver.ninja.options import NinjaOptions
from jobserver.scheduler import Place, Role
from jobserver.system.subprocesses import module_command


def has_static_pools(folder: str) -> bool:
    """Whether our CMake module set ninja pools here, which would only slow the scheduler down."""
    return os.path.exists(os.path.join(folder, CMAKE_MARKER))


class WaitingNinja(NamedTuple):
    """A ninja with more jobs at the gate than can start."""

    exe: str
    folder: str  # where it builds, after its -C
    options: NinjaOptions
    steps_run: list[str]  # the command of every step that it has run
    loaded_at: float  # time.time() when it announced itself


class Reordering:
    """The process that reads the manifest. It writes `derived` if `may_restart`."""

    def __init__(
        self,
        ninja: WaitingNinja,
        *,
        derived: str,
        may_restart: bool,
        history: str,
        most_heavy: int,
        verbose: bool,
    ) -> None:
        """Raises OSError if the process cannot be started."""
        import subprocess

        first_run = f"{derived}.json"
        with open(first_run, "w") as file:
            json.dump([ninja.exe, ninja.options.targets, ninja.steps_run, ninja.loaded_at], file)
        arguments = [f"--history={history}", f"--most-heavy={most_heavy}", "--if-useful"]
        arguments += [f"--first-run={first_run}", "--", ninja.options.manifest]
        arguments += [derived] if may_restart else []
        self._process = subprocess.Popen(
            module_command("jobserver.ninja.reorder", *arguments),
            cwd=ninja.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if verbose else subprocess.DEVNULL,
        )
        assert self._process.stdout
        self._pipe = self._process.stdout
        self._output = bytearray()
        self.derived = derived
        self.places: dict[str, Place] = {}  # by the digest of a command
        self.sources: list[str] = []  # in their original order; empty unless ninja should restart
        self.pid = self._process.pid
        self.fd = self._pipe.fileno()

    def read(self) -> bool:
        """Call when `fd` is readable. True once the answer is whole, and `fd` is closed."""
        if chunk := os.read(self.fd, 1 << 20):
            self._output += chunk
            return False
        self._pipe.close()
        if self._process.wait() == 0:
            answer = json.loads(self._output)
            self.sources = answer["keys"]
            for key, (rank, stretch, role) in answer["places"].items():
                self.places[key] = Place(rank, stretch, Role(role))
        self._output.clear()
        return True

    def cancel(self) -> None:
        """Does nothing once `read` has given its answer."""
        self._process.kill()
        self._pipe.close()
        self._process.wait()
