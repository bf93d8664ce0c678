"""Runs compiles before the build asks for them. The gate then holds each compiler to the cap."""

from __future__ import annotations

import contextlib
import os
import subprocess
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor


class EarlyCompiles:
    """The compiles that have begun and that the build has yet to ask for, by their objects."""

    def __init__(self, cap: int) -> None:
        self._cap = cap
        self._threads = ThreadPoolExecutor(cap)
        self._begun: dict[str, tuple[list[str], Future[list[bytes]]]] = {}

    def begin(self, commands: dict[str, list[str]]) -> None:
        for output, argv in commands.items():
            if output not in self._begun:
                self._begun[output] = argv, self._threads.submit(_run, argv)

    def take(self, argv: list[str]) -> list[bytes] | None:
        """What this command printed. None if the build must run it itself, as after a failure."""
        output = os.path.realpath(argv[argv.index("-o") + 1]) if "-o" in argv[:-1] else ""
        if output not in self._begun:
            return None
        begun, result = self._begun.pop(output)
        if result.exception() or begun != argv:
            self.drop()
            return None
        return result.result()

    def drop(self) -> None:
        """Remove what a serial build would not have made."""
        begun, self._begun = self._begun, {}
        made = [output for output, (_, result) in begun.items() if not result.cancel()]
        self._threads.shutdown()  # killing a driver could leave its child writing the object
        self._threads = ThreadPoolExecutor(self._cap)
        for output in made:
            with contextlib.suppress(OSError):
                os.remove(output)


def _run(argv: list[str]) -> list[bytes]:
    # Files, since a daemon that the compiler starts would keep a pipe open.
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        subprocess.run(argv, stdout=stdout, stderr=stderr, check=True)
        stdout.seek(0)
        stderr.seek(0)
        return [stdout.read(), stderr.read()]
