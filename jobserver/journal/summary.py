"""Tells runs apart by their first and last lines, and finds the one that the user means."""

import contextlib
import os
from typing import NamedTuple

from jobserver.errors import JobserverError
from jobserver.journal import COPY_NAME, runs
from jobserver.journal.events import RunBegan, RunFinished
from jobserver.journal.reader import open_journal


class Summary(NamedTuple):
    """What a journal's first and last lines say."""

    header: RunBegan
    seconds: float
    finish: RunFinished | None  # None for a run that is live, or was cut off


def summary_of(path: str) -> Summary:
    with contextlib.closing(open_journal(path)) as reader:
        _, header = next(reader.events(), (0.0, None))
        seconds, last = reader.last_event() or (0.0, None)
    if not isinstance(header, RunBegan):
        raise JobserverError(f"{path} holds no run")
    return Summary(header, seconds, last if isinstance(last, RunFinished) else None)


def find_run(chosen: str) -> str:
    """The path for a journal's own path, a --report folder, a number in the list, or a name."""
    recorded = runs.recorded()
    if chosen.isascii() and chosen.isdigit() and len(chosen) < 4:
        if 1 <= int(chosen) <= len(recorded):
            return recorded[int(chosen) - 1]
        if not recorded:
            raise JobserverError(
                f"no run is recorded in {runs.runs_folder()}. Start one, as in `jobserver ninja`."
            )
    elif os.path.exists(chosen):
        return os.path.join(chosen, COPY_NAME) if os.path.isdir(chosen) else chosen
    else:
        named = [path for path in recorded if runs.name_of(path).startswith(chosen)]
        if len(named) == 1:
            return named[0]
        if named:
            raise JobserverError(f"{len(named)} runs start with {chosen!r}; give more of the name")
    raise JobserverError(f"there is no run {chosen[:80]!r}. `jobserver report --list` shows them.")
