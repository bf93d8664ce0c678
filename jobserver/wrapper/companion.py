"""Starts and ends the companion: the process that shows progress (progress/companion.py)."""

import contextlib
import fcntl
import math
import os
from typing import TYPE_CHECKING

from jobserver.costs.history import history_path
from jobserver.journal import LOG_SECONDS
from jobserver.system.subprocesses import COMPANION_BYTES, module_command
from jobserver.wrapper.settings import Settings

if TYPE_CHECKING:
    from subprocess import Popen

_SOON = 1.5  # seconds into the build; one that is over by then never starts a companion
_HEAD_START = 10.0  # seconds before a log's first status line, to find the jobs to come
_SECONDS_TO_EXIT = 1.0


def _is_interactive() -> bool:
    """CI systems often give a build a terminal, and then keep what it prints as a log."""
    capable = os.environ.get("TERM", "dumb") not in ("", "dumb", "unknown")
    return capable and not os.environ.get("CI") and os.isatty(2)


class Companion:
    """It is started only once it has something to show, to warn of, or to save."""

    def __init__(self, settings: Settings, report_folder: str, folder: str) -> None:
        self._folder = folder
        self._history = settings.history
        self._report_folder = report_folder
        self._display = "" if settings.verbosity < 0 else "row" if _is_interactive() else "log"
        self._due = LOG_SECONDS - _HEAD_START if self._display else math.inf
        if self._display == "row" or settings.deadline or report_folder:
            self._due = min(_SOON, settings.deadline or _SOON)
        self._process: Popen[bytes] | None = None

    def start_if_due(self, now: float, journal_fd: int) -> None:
        if now < self._due:
            return
        import subprocess

        self._due = math.inf
        with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
            # If we were started with stdin or stdout closed, the journal may have that number.
            journal = fcntl.fcntl(journal_fd, fcntl.F_DUPFD_CLOEXEC, 3)
            cleanup.callback(os.close, journal)
            arguments = self._display, history_path(self._history), self._report_folder
            command = module_command(
                *("jobserver.progress.companion", str(journal), *arguments, self._folder),
                allowance=COMPANION_BYTES,
            )
            self._process = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[journal],
                start_new_session=True,  # it must survive a Ctrl-C to restore the terminal
            )

    def dismiss(self) -> None:
        """Tells it to erase its status row and exit."""
        self._due = math.inf
        if self._process and (pipe := self._process.stdin) and not pipe.closed:
            with contextlib.suppress(OSError), pipe:
                pipe.write(b".")

    def wait(self) -> None:
        if self._process:
            import subprocess

            try:
                self._process.wait(_SECONDS_TO_EXIT)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
