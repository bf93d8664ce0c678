"""Everything that the wrapper records or says while the build runs."""

import contextlib
from collections.abc import Callable, Iterator

from jobserver.errors import describe_fault
from jobserver.messages import say
from jobserver.wrapper.clock import Clock
from jobserver.wrapper.recorder import Journal


class Log:
    def __init__(self, journal: Journal | None, clock: Clock, verbosity: int) -> None:
        self.journal = journal  # None once the run's record is closed
        self._clock = clock
        self._verbosity = verbosity
        self._said: set[str] = set()

    def record(self, event: str, **fields: object) -> None:
        if self.journal:
            self.journal.write(self._clock.now, event, fields)

    def flush(self) -> None:
        if self.journal:
            self.journal.flush(self._clock.now)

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

    @contextlib.contextmanager
    def on_fault(self, abandon: Callable[[], None]) -> Iterator[None]:
        """An error in our code for one process costs that process, never the wrapper."""
        try:
            yield
        except Exception as error:
            self.own_fault(error)
            abandon()
