"""What every form of the report says. It is also the JSON form."""

import math
import time
from collections.abc import Sequence
from typing import Any

from jobserver.journal import closing
from jobserver.journal.activities import PAUSED
from jobserver.journal.recording import Recording
from jobserver.report.bottleneck import bottlenecks_of, notable
from jobserver.report.files import file_rows
from jobserver.report.whatif import Machine, WhatIf

FORMAT = 1
Facts = dict[str, Any]


def facts_of(
    what_if: WhatIf, machines: Sequence[Machine] | None = None, live: bool = False
) -> Facts:
    """The predictions are for `machines`, or else for a few that are like the recorded one."""
    recording = what_if.recording
    header, finish, use = recording.header, recording.finish, closing.cpu_use(recording)
    bottlenecks = bottlenecks_of(what_if)
    machines = what_if.usual_machines() if machines is None else machines
    return {
        "format": FORMAT,
        "command": header.command,
        "project": header.project,
        "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(header.started)),
        "outcome": closing.outcome(finish, recording.now, live),
        "status": finish.status if finish else None,
        "seconds": recording.now,
        "deadline_seconds": header.deadline,
        "cpus": recording.cpus,
        "cpu_use": None if use is None else round(use, 3),
        "slot_use": round(recording.busy_seconds / (recording.now * recording.cpus or 1), 3),
        "cpu_seconds": recording.cpu_seconds,
        "remote_seconds": round(recording.remote_seconds, 3),
        "memory_bytes": round(recording.limit),
        "peak_bytes": round(recording.peak),
        "rest_bytes": round(max(recording.rests)) if recording.rests else None,
        "cut_short": what_if.need.is_lower_bound,
        **_memory_needed(what_if),
        "shipped_files": len({p.source for p in recording.all_phases if p.about.shipped}),
        "governed": _governed(recording),
        "jobs": sum(job.counts_as_done for job in recording.begun),
        "restarts": recording.restarts,
        "redone_seconds": round(recording.redone_seconds, 3),
        "pauses": recording.pauses,
        "oom_kills": finish.oom_kills if finish else None,
        # Rounded down, so that they never add up to more than the whole.
        "held_back": {b.cause: math.floor(b.share * 1000) / 1000 for b in bottlenecks},
        "bottlenecks": [
            {"cause": b.cause, "seconds": round(b.seconds, 3), "text": b.text}
            for b in notable(bottlenecks)
        ],
        "warnings": [{"time": now, "text": text} for now, text in recording.notices],
        "paused": _pauses(recording),
        "predictions": [what_if.predict(machine)._asdict() for machine in machines],
        "tools": _tools(recording),
        "files": file_rows(recording),
    }


def _memory_needed(what_if: WhatIf) -> Facts:
    """Of a build that did not finish, only a lower bound on the first is known."""
    least = fast = None
    if what_if.recording.rests and what_if.workload.works:
        finish = what_if.recording.finish
        if what_if.need.is_lower_bound or finish is None or finish.status:
            least = round(what_if.need.seen_bytes)
        else:
            least, fast = what_if.smallest_memories()
    return {"least_memory_bytes": least, "fast_memory_bytes": fast}


def _governed(recording: Recording) -> Facts | None:
    """The shares of the CPU time and of the peak memory that passed the gate."""
    finish = recording.finish
    if finish is None or finish.governed_cpu_seconds is None:
        return None
    gated = max([recording.gated_peak, *(p.peak for p in recording.all_phases if p.about.gated)])
    peaks = gated + finish.ungoverned_peak_bytes
    return {
        "cpu_share": round(finish.governed_cpu_seconds / (recording.cpu_seconds or 1), 3),
        "memory_share": round(gated / peaks, 3) if peaks else None,
        "ungoverned_cpu_seconds": finish.ungoverned_cpu_seconds,
        "ungoverned_peak_bytes": round(finish.ungoverned_peak_bytes),
    }


def _pauses(recording: Recording) -> list[Facts]:
    pauses: list[Facts] = [
        {"name": phase.name, "tool": phase.tool, "start": start, "seconds": round(end - start, 3)}
        for phase in recording.all_phases
        for state, start, end in phase.spans
        if state == PAUSED
    ]
    return sorted(pauses, key=lambda pause: pause["start"])


def _tools(recording: Recording) -> list[Facts]:
    tools: dict[str, Facts] = {}
    for job in recording.begun:
        for phase in job.phases:
            if (tool := tools.get(phase.tool)) is None:
                tool = {"tool": phase.tool, "runs": 0, "seconds": 0.0, "peak_bytes": 0}
                tool["cut_short"] = False
                tools[phase.tool] = tool
            tool["runs"] += 1
            tool["seconds"] = round(tool["seconds"] + phase.own_seconds, 4)
            tool["cut_short"] |= phase.is_cut_short
            tool["peak_bytes"] = max(tool["peak_bytes"], round(phase.peak))
    return sorted(tools.values(), key=lambda tool: -tool["seconds"])
