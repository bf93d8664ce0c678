"""What every form of the report says. It is also the JSON form."""

import time
from collections.abc import Sequence
from typing import Any

from jobserver.journal import closing
from jobserver.journal.recording import LOST, JobRecord, Recording, covered
from jobserver.journal.tally import RUNNING, WAITING
from jobserver.report.whatif import Prediction

FORMAT = 1
Facts = dict[str, Any]


def facts_of(recording: Recording, predictions: Sequence[Prediction], live: bool = False) -> Facts:
    tally = recording.tally
    header, finish, use = tally.header, tally.finish or {}, closing.cpu_use(tally)
    files = sorted(map(file_facts, recording.jobs), key=lambda file: -file["peak_bytes"])
    return {
        "format": FORMAT,
        "command": header["command"],
        "project": header.get("project", ""),
        "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(header["started"])),
        "outcome": closing.outcome(tally, live),
        "status": finish.get("status"),
        "seconds": tally.now,
        "deadline_seconds": header["deadline"],
        "cpus": tally.cpus,
        "cpu_use": None if use is None else round(use, 3),
        "slot_use": round(closing.slot_use(tally), 3),
        "memory_bytes": round(tally.limit),
        "peak_bytes": round(tally.peak),
        "jobs": tally.done,
        "restarts": tally.restarts,
        "redone_seconds": round(tally.redone_seconds, 3),
        "pauses": tally.pauses,
        "oom_kills": finish.get("oom_kills"),
        "held_back": {cause: round(share, 3) for cause, share in closing.shares(tally).items()},
        "predictions": [prediction._asdict() for prediction in predictions],
        "tools": _tools(recording),
        "files": files,
    }


def file_facts(job: JobRecord) -> Facts:
    phases, started = job.phases, job.began
    spans = [span for phase in phases for span in phase.spans]
    begun = covered((span.start, span.end) for span in spans if span.state != WAITING)
    computing = covered((s.start, s.end) for s in spans if s.state in (RUNNING, LOST))
    forecasts = [phase.forecast_bytes for phase in phases if phase.forecast_bytes]
    seconds = {
        "start": started,
        "seconds": job.ended - started,
        "compute_seconds": sum(p.seconds(RUNNING) + p.seconds(LOST) for p in phases),
        "queued_seconds": job.seconds(WAITING) if job.announced else 0.0,
        "waited_seconds": max(0.0, covered((s.start, s.end) for s in spans) - begun),
        "paused_seconds": max(0.0, begun - computing),
    }
    return {
        "name": job.name,
        "result": _result(job),
        **{name: round(value, 3) for name, value in seconds.items()},
        "peak_bytes": round(job.peak),
        "peak_tool": max(phases, key=lambda phase: phase.peak).tool if phases else "",
        "forecast_bytes": max(forecasts, default=None),
        "restarts": sum(phase.restarts for phase in phases),
    }


def _result(job: JobRecord) -> str:
    if any(phase.too_large for phase in job.phases):
        return "out of memory"
    if job.state or job.status is None:
        return "unfinished"
    return "failed" if job.status else "done"


def _tools(recording: Recording) -> list[Facts]:
    tools: dict[str, Facts] = {}
    for job in recording.jobs:
        for phase in job.phases:
            blank = {"tool": phase.tool, "runs": 0, "seconds": 0.0, "peak_bytes": 0}
            tool = tools.setdefault(phase.tool, blank)
            tool["runs"] += 1
            tool["seconds"] = round(tool["seconds"] + phase.seconds(RUNNING), 4)
            tool["peak_bytes"] = max(tool["peak_bytes"], round(phase.peak))
    return sorted(tools.values(), key=lambda tool: -tool["seconds"])
