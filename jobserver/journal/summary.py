"""Tells runs apart by their first and last lines, and finds the one that the user means."""

import contextlib
import json
import os
from typing import NamedTuple

from jobserver.errors import JobserverError
from jobserver.journal import COPY_NAME, runs
from jobserver.journal.reader import open_journal

_TAIL = 1 << 16


class Summary(NamedTuple):
    command: str
    project: str
    started: float
    seconds: float
    status: int | None  # None for a run that is live, or was cut off


def summary_of(path: str) -> Summary:
    with contextlib.closing(open_journal(path)) as reader:
        first = next(reader.events(), None)
        tail = os.pread(reader.fd, _TAIL, max(0, os.fstat(reader.fd).st_size - _TAIL))
    if first is None:
        raise JobserverError(f"{path} holds no run")
    header, seconds, status = first[2], 0.0, None
    with contextlib.suppress(ValueError, TypeError, LookupError, OverflowError, RecursionError):
        last = json.loads(tail.split(b"\n")[-2])
        seconds = min(max(0.0, float(last["t"])), 1e9)
        status = int(last["status"]) if last["event"] == "finish" else None
    return Summary(header["command"], header.get("project", ""), header["started"], seconds, status)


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
