"""The report's row for each file."""

from collections.abc import Sequence
from typing import Any

from jobserver.journal.activities import ENDED, LOST, REMOTE, RUNNING, WAITING, RecordedJob, covered
from jobserver.journal.recording import Recording
from jobserver.report.workload import quiet_seconds

Row = dict[str, Any]

DONE, FAILED, OUT_OF_MEMORY = "done", "failed", "out of memory"
INTERRUPTED, UNFINISHED, IGNORED = "interrupted", "unfinished", "failure ignored"
PROBES = "configure tests"

_SUMMED = (
    *("seconds", "work_seconds", "compute_seconds", "remote_seconds"),
    *("queued_seconds", "waited_seconds", "paused_seconds", "restarts"),
)


def file_rows(recording: Recording) -> list[Row]:
    """Heaviest first. A dependency scan joins its file's row, and the probes share one."""
    jobs = recording.begun
    compiles = {job.source: at for at, job in enumerate(jobs) if job.compiled}
    groups: dict[int, list[Row]] = {}
    for at, job in enumerate(jobs):
        row = _row(job, recording)
        if job.is_probe:
            groups.setdefault(-1, []).append(row | {"name": PROBES, "source": ""})
        elif job.is_scan and job.source in compiles:
            groups.setdefault(compiles[job.source], []).append(row)
        else:
            groups.setdefault(at, []).insert(0, row)
    return sorted(map(_summed, groups.values()), key=lambda file: -file["peak_bytes"])


def _summed(rows: Sequence[Row]) -> Row:
    if len(rows) == 1:
        return rows[0]
    heaviest = max(rows, key=lambda row: row["peak_bytes"])
    return {
        **rows[0],
        **{field: round(sum(row[field] for row in rows), 3) for field in _SUMMED},
        **{field: heaviest[field] for field in ("peak_bytes", "peak_tool", "forecast_bytes")},
        "cut_short": any(row["cut_short"] for row in rows),
        "result": next((row["result"] for row in rows if row["result"] != DONE), DONE),
    }


def _row(job: RecordedJob, recording: Recording) -> Row:
    present, begun, computing = [], [], []
    compute = remote = 0.0
    heaviest, forecast = None, 0.0
    for phase in job.phases:
        if phase.tool == REMOTE:
            remote += phase.ran
            continue
        for state, start, end in phase.spans:
            present.append((start, end))
            if state != WAITING:
                begun.append((start, end))
            if state in (RUNNING, LOST):
                computing.append((start, end))
                compute += 0.0 if phase.above else end - start
        heaviest = phase if heaviest is None or phase.peak > heaviest.peak else heaviest
        forecast = max(forecast, phase.about.forecast_bytes or 0)
    started, admitted = job.began, covered(begun)
    return {
        "name": job.name,
        "source": job.source,
        "result": result_of(job, recording),
        "cut_short": any(phase.is_cut_short for phase in job.phases) or job.interrupted,
        "start": round(started, 3),
        "seconds": round(job.since - started, 3),
        "work_seconds": round(quiet_seconds(job), 3),
        "compute_seconds": round(compute, 3),
        "remote_seconds": round(remote, 3),
        "queued_seconds": round(started - job.arrived, 3),
        "waited_seconds": round(max(0.0, covered(present) - admitted), 3),
        "paused_seconds": round(max(0.0, admitted - covered(computing)), 3),
        "peak_bytes": round(heaviest.peak) if heaviest else 0,
        "peak_tool": heaviest.tool if heaviest else "",
        "forecast_bytes": forecast or None,
        "restarts": sum([phase.restarts for phase in job.phases]),
    }


def result_of(job: RecordedJob, recording: Recording) -> str:
    if any(phase.too_large for phase in job.phases):
        return OUT_OF_MEMORY
    if job.interrupted:
        return INTERRUPTED
    if job.state != ENDED or job.status is None:
        return UNFINISHED
    if job.is_probe or not job.status:
        return DONE
    return IGNORED if recording.finish and recording.finish.status == 0 else FAILED
