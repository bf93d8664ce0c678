"""Tells the user when a make with no -j has kept CPUs idle."""

from jobserver.scheduler import Phase
from jobserver.wrapper.log import Log

_LONG_SECONDS = 10.0


class SerialMakes:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._seconds = 0.0
        self._first_source = ""

    def note_compiled(self, phase: Phase, cpus: int) -> None:
        """A make with no -j has started this phase. One long file would gain nothing from -j."""
        if cpus < 2 or phase.had_company or not phase.source:
            return
        self._seconds += phase.age
        self._first_source = self._first_source or phase.source
        if self._seconds >= _LONG_SECONDS and phase.source != self._first_source:
            self._log.warn(
                "make has no -j, so it compiles one file at a time. "
                f"Add -j to use all {cpus} CPUs; we keep it inside the limits.",
                topic="serial make",
            )
