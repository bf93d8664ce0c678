"""What `jobserver top` shows: each file, its phase, its memory, and why it waits."""

from typing import NamedTuple

from jobserver.journal.activities import (
    PAUSED,
    REMOTE,
    RUNNING,
    WAITING,
    RecordedJob,
    RecordedPhase,
)
from jobserver.journal.tally import Tally
from jobserver.messages import printable
from jobserver.units import format_duration, format_size

COLUMNS = ("File", "Phase", "Memory", "Forecast", "Time", "State")
_RANKS = {RUNNING: 0, PAUSED: 1, WAITING: 2}


class Row(NamedTuple):
    """One line of the table, with a cell for each of COLUMNS."""

    cells: tuple[str, ...]
    state: str
    outgrown: bool = False  # it uses more than was forecast


def rows_of(tally: Tally, now: float) -> list[Row]:
    """What runs, largest first; then what is paused; then what waits, oldest first."""
    phases = sorted(tally.phases.values(), key=lambda phase: (-phase.size, phase.since))
    rows = [_phase_row(tally, phase, now) for phase in phases]
    rows += (_job_row(tally, job, now) for job in tally.jobs.values() if not job.live_phases)
    return sorted(rows, key=lambda row: _RANKS[row.state])


def _phase_row(tally: Tally, phase: RecordedPhase, now: float) -> Row:
    forecast = phase.about.forecast_bytes
    if phase.state == RUNNING:
        state = "on another machine" if phase.tool == REMOTE else "running"
    elif phase.state == PAUSED:
        state = "paused for memory"
    else:
        state = "waits for a CPU" if tally.busy >= tally.cpus else "waits for memory"
    time = format_duration(phase.age(now) if phase.state == RUNNING else now - phase.since)
    if phase.state == RUNNING and phase.about.forecast_seconds:
        time += f" / {format_duration(phase.about.forecast_seconds)}"
    cells = (
        printable(phase.name),
        printable(f"{phase.tool} {phase.about.architecture}".strip()),
        format_size(phase.size) if phase.size else "",
        format_size(forecast) if forecast else "?" * (phase.tool != REMOTE),
        time,
        f"{state}, try {phase.restarts + 1}" if phase.restarts else state,
    )
    return Row(cells, phase.state, bool(forecast and phase.size > forecast * 1.1))


def _job_row(tally: Tally, job: RecordedJob, now: float) -> Row:
    if job.state == RUNNING:
        state = "runs a sub-build" if job.runs_sub_build else "running"
    elif tally.busy < tally.cpus and tally.short_of_memory:
        state = "queued for memory"
    else:
        state = "queued for a CPU"
    return Row(
        (printable(job.name), "", "", "", format_duration(now - job.since), state), job.state
    )
