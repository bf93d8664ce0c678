"""The run in Chrome's trace event format, which Perfetto opens."""

import json
from collections.abc import Iterator
from typing import Any

from jobserver.journal.activities import LOST, PAUSED, RUNNING, WAITING, RecordedJob
from jobserver.journal.recording import Recording
from jobserver.messages import printable
from jobserver.report.layout import lanes_of, rows_of

Event = dict[str, Any]

_LANES = 1000  # track numbers set aside for each row
_PREFIXES = {RUNNING: "", WAITING: "waiting: ", PAUSED: "paused: ", LOST: "restarted: "}


def as_trace(recording: Recording) -> str:
    name = printable(recording.header.command)
    events: list[Event] = [{"ph": "M", "name": "process_name", "pid": 1, "args": {"name": name}}]
    for job, row in zip(recording.begun, rows_of(recording.begun), strict=True):
        events += _slices(job, (row + 1) * _LANES)
    for track in sorted({event["tid"] for event in events[1:]}):
        row, lane = divmod(track, _LANES)
        label = {"name": f"job {row:03}" + (f" thread {lane + 1}" if lane else "")}
        events.append({"ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": label})
    for reading in recording.readings:
        counter = {"ph": "C", "pid": 1, "ts": _microseconds(reading.time)}
        memory = {"held": reading.used, "budget": reading.budget}
        events.append({**counter, "name": "memory", "args": memory})
        events.append({**counter, "name": "CPUs", "args": {"with a job": reading.busy}})
    return json.dumps(
        {"traceEvents": events, "displayTimeUnit": "ms"},
        separators=(",", ":"),
        check_circular=False,
    )


def _slices(job: RecordedJob, track: int) -> Iterator[Event]:
    facts = {"status": job.status, "peak_bytes": job.peak}
    yield _slice(job.name, "job", track, job.began, job.since, facts)
    for phase, lane in zip(job.phases, lanes_of(job), strict=True):
        label = f"{phase.tool} {phase.about.architecture}".strip()
        facts = {"peak_bytes": phase.peak, "forecast_bytes": phase.about.forecast_bytes}
        for state, start, end in phase.spans:
            # Perfetto drops a slice that sticks out of the one around it.
            start, end = max(start, job.began), min(end, job.since)
            if end > start:
                name = _PREFIXES[state] + label
                yield _slice(name, state, track + min(lane, _LANES - 1), start, end, facts)


def _slice(name: str, kind: str, track: int, start: float, end: float, facts: Event) -> Event:
    begins = _microseconds(start)
    return {
        "ph": "X",
        "name": printable(name),
        "cat": kind,
        "pid": 1,
        "tid": track,
        "ts": begins,
        "dur": _microseconds(end) - begins,
        "args": facts,
    }


def _microseconds(seconds: float) -> int:
    return round(seconds * 1e6)
