"""Collects a run's events."""

from jobserver.wrapper.settings import Settings


class Journal:
    has_unsaved = False

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def open(self, **limits: object) -> None:
        """The command has started."""

    def write(self, now: float, event: str, fields: dict[str, object]) -> None:
        pass

    def flush(self, now: float) -> None:
        """Called at least twice a second while the command runs."""

    def close(self) -> None:
        """The "finish" event has been written."""
