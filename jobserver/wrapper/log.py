"""The build's clock, and everything that the wrapper records or says while the build runs."""

import time

from jobserver.errors import describe_fault
from jobserver.messages import say
from jobserver.wrapper.blame import Blame
from jobserver.wrapper.recorder import Journal


class Log:
    def __init__(self, journal: Journal | None, began: float, verbosity: int) -> None:
        self.journal = journal  # None once the run's record is closed
        self.now = 0.0  # seconds since the start, as of the last `tick`
        self.interrupted = False  # by a signal or the time limit
        self.blame = Blame()
        self.governed_cpu_seconds = 0.0
        self._began = began
        self._verbosity = verbosity
        self._said: set[str] = set()

    def tick(self) -> float:
        self.now = time.monotonic() - self._began
        return self.now

    def skip_suspended_time(self) -> None:
        self._began = time.monotonic() - self.now

    def record(self, event: str, **fields: object) -> None:
        if self.journal:
            self.journal.write(self.now, event, fields)

    def flush(self) -> None:
        if self.journal:
            self.journal.flush(self.now)

    def warn(self, line: str, topic: str = "") -> None:
        """Only the first warning on each topic is given."""
        if (topic or line) not in self._said:
            self._said.add(topic or line)
            self.record("notice", text=line)
            say(f"warning: {line}")

    def explain(self, line: str) -> None:
        if self._verbosity > 0:
            say(line)

    def own_fault(self, error: Exception) -> None:
        self.warn(f"{describe_fault(error)}. One process now runs unwatched.", "fault")
