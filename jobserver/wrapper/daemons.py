"""Warns of daemons from outside the build that run its compilers, without the gate.

They are no processes of ours, so we can only say so.
"""

import contextlib
import math
import os
import threading
from collections.abc import Callable

from jobserver.system import processes
from jobserver.toolchains.programs import Programs
from jobserver.wrapper.log import Log
from jobserver.wrapper.proc import all_pids, arguments_of, folder_of

_NOTABLE_BYTES = 64 << 20
_SEARCH_SECONDS = 2.0


class Daemons:
    """A search reads every process of the host, so it runs on a thread of its own."""

    def __init__(self, programs: Programs, log: Log) -> None:
        self._programs, self._log = programs, log
        self._lowest, self._due = math.inf, 0.0
        self._warnings: list[str] = []  # that the threads have left for the event loop

    def note_outside_memory(self, size: float, now: float) -> None:
        """Search whenever the memory outside the build has grown, until a daemon is found."""
        for line in self._warnings:
            self._log.warn(line, topic="daemon")
        self._lowest = min(self._lowest, size)
        if size > self._lowest + _NOTABLE_BYTES and now >= self._due and not self._warnings:
            self._lowest, self._due = size, now + _SEARCH_SECONDS
            self._search(self._check_compiler)

    def note_bazel(self, folder: str, socket: str) -> None:
        """A server from before this build gives its actions neither our gate nor our socket."""

        def check(pid: int) -> None:
            served = (word.partition("--workspace_directory=")[2] for word in arguments_of(pid))
            serves_us = any(f"{folder}/".startswith(f"{each}/") for each in served if each)
            if serves_us and processes.environment_of(pid).get("JOBSERVER_SOCKET") != socket:
                self._warnings.append(
                    "Bazel's server was started before this build, so its compilers run outside "
                    "the limits. Run `bazel shutdown` first."
                )

        self._search(check)

    @staticmethod
    def _search(check: Callable[[int], None]) -> None:
        def check_all() -> None:
            for pid in all_pids():
                check(pid)

        with contextlib.suppress(RuntimeError):  # no thread to spare
            threading.Thread(target=check_all, daemon=True).start()

    def _check_compiler(self, pid: int) -> None:
        tool = self._programs.tool(processes.program_of(pid))
        if not tool or not _works_here(pid) or processes.has_gate(pid):
            return
        above = list(processes.ancestors(pid))
        if above and processes.parent_of(above[-1]) != os.getpid():
            # A daemon leads a session, as does the shell of a user who compiles by hand.
            daemon = next(filter(_leads_session, above), above[-1])
            self._warnings.append(
                f"{tool.name} is compiling in this folder under {processes.program_of(daemon)} "
                f"(pid {daemon}), which was started outside this build, so we cannot hold it to "
                "the limits. If it works for this build, stop it first and let the build start it."
            )


def _works_here(pid: int) -> bool:
    ours = folder_of(os.getpid())
    return bool(ours) and f"{folder_of(pid)}/".startswith(f"{ours}/")


def _leads_session(pid: int) -> bool:
    return processes.status_of(pid)[3:4] == [b"%d" % pid]
