"""Collects a run's events. It shares the watcher's thread, so nothing here may take long."""

import contextlib
import fcntl
import json
import os
import time

from jobserver.journal import FORMAT, MOST_BYTES, closing, runs
from jobserver.journal.label import label_of
from jobserver.journal.tally import Tally
from jobserver.messages import say
from jobserver.wrapper.settings import Settings

_MOST_FAULTS = 20
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Journal:
    has_unsaved = False  # the regular flushes are soon enough, so it asks for no wake-up

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._started = time.time()
        self._tally = Tally()
        self._unsaved: list[str] = []
        self._faults: dict[str, None] = {}
        self._opened = False
        self._path = ""
        self._fd: int | None = None
        self._size = 0

    def open(self, **limits: object) -> None:
        """The command has started."""
        self._opened = True
        header = {"format": FORMAT, "command": label_of(self._settings.command), **limits}
        header |= {"started": self._started, "deadline": self._settings.deadline}
        earlier, self._unsaved = self._unsaved, []
        self.write(0.0, "run", header)
        self._unsaved += earlier
        try:
            os.makedirs(runs.runs_folder(), mode=0o700, exist_ok=True)
            self._path = os.path.join(
                runs.runs_folder(), runs.new_name(self._started) + runs.SUFFIX
            )
            self._fd = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            with contextlib.suppress(OSError):
                fcntl.flock(self._fd, fcntl.LOCK_EX)
        except OSError as error:
            self._give_up(error.strerror)
        self.flush(0.0)
        runs.prune()

    def write(self, now: float, event: str, fields: dict[str, object]) -> None:
        if event == "plan":
            return
        if event == "too_large" and len(self._faults) < _MOST_FAULTS:
            self._faults[closing.too_large_line(self._tally, fields)] = None
        elif event == "stopped":
            self._faults[closing.STOPPED] = None
        self._tally.add(now, event, fields)
        self._unsaved.append(_encode({"t": round(now, 4), "event": event, **fields}) + "\n")

    def is_new_peak(self, held: float) -> bool:
        """Whether a reading is worth recording ahead of its turn."""
        return held > self._tally.peak * 1.02

    def flush(self, now: float) -> None:
        """Called at least twice a second while the command runs."""
        if not (self._opened and self._unsaved):
            return
        data = "".join(self._unsaved).encode()
        self._unsaved.clear()
        self._size += len(data)
        try:
            if self._fd is not None and self._size > MOST_BYTES:
                self._give_up("it has reached its largest size")
            while self._fd is not None and data:
                data = data[os.write(self._fd, data) :]
        except OSError as error:
            self._give_up(error.strerror)

    def close(self) -> None:
        """The "finish" event has been written."""
        self.flush(self._tally.now)
        if self._fd is not None:
            with contextlib.suppress(OSError):
                if not self._tally.any_work:
                    os.rename(self._path, self._path.removesuffix(runs.SUFFIX) + runs.IDLE_SUFFIX)
                os.close(self._fd)
        lines = closing.closing_lines(self._tally) if self._settings.verbosity >= 0 else []
        for line in (*lines, *self._faults):
            say(line)

    def _give_up(self, cause: str | None) -> None:
        if self._fd is not None:
            with contextlib.suppress(OSError):
                os.close(self._fd)
        self._fd = None
        say(f"warning: cannot write the journal in {runs.runs_folder()}: {cause}")
