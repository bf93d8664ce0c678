"""The time for which a build had fewer jobs ready than CPUs, and the step that caused most."""

import bisect
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from jobserver.journal.activities import covered
from jobserver.journal.recording import Period, Recording
from jobserver.journal.tally import ORDER
from jobserver.report.whatif import WhatIf
from jobserver.report.workload import working_jobs
from jobserver.units import format_duration

_STANDS_OUT = 0.05  # of the shortfall: a shorter step is one of many


class Shortfall(NamedTuple):
    """The time with too few jobs ready, and the step that stands out in it, if one does."""

    seconds: float
    is_serial: bool  # for most of that time, one job ran or none
    step: str
    step_seconds: float


def shortfall_of(what_if: WhatIf) -> Shortfall:
    recording, workload = what_if.recording, what_if.workload
    jobs, cpus = working_jobs(recording), recording.cpus
    # After a failure, CPUs are idle because the build is stopping.
    has_failed = recording.finish and recording.finish.status
    until = recording.failure.since if has_failed and recording.failure else math.inf
    gaps = [gap for gap in workload.serial_gaps if gap[0] < until]
    idle = [period for period in recording.periods_of(ORDER) if period.start < until]
    in_gaps = covered(gaps)
    among_jobs = covered([*gaps, *(period[:2] for period in idle)]) - in_gaps
    alone = covered([*gaps, *(period[:2] for period in idle if period.busy <= 1)]) - in_gaps

    # Not all of that is the build's doing. A CPU that looks idle may be running a make's scripts,
    # and a job may be left to run alone only because it had to wait for memory.
    unused = sum((p.end - p.start) * (cpus - p.busy) for p in idle) - in_gaps * cpus
    scripts = workload.script_seconds * sum(job.of_make for job in jobs)
    inherent = what_if.unfillable_cpu_seconds()
    if what_if.recorded_seconds == recording.now:  # the plan covers no jobs that are yet to run
        inherent = min(inherent, unused * (1 - workload.contention) - scripts)
    scale = max(0.0, inherent) / unused if unused > 0 else 0.0
    gap_scale = 1 - workload.gap_contention
    among_jobs, alone = among_jobs * scale, alone * scale
    seconds = in_gaps * gap_scale + workload.serial_ahead + among_jobs

    overlap = _Overlap(idle)
    steps = [(overlap.between(j.began, j.since) * min(1.0, scale), _short(j.name)) for j in jobs]
    steps += [
        ((end - start) * gap_scale, _name_of_gap(recording, start, end)) for start, end in gaps
    ]
    step_seconds, step = max(steps, default=(0.0, ""))
    is_serial = among_jobs - alone <= seconds / 2
    return Shortfall(
        seconds, is_serial, step if step_seconds > _STANDS_OUT * seconds else "", step_seconds
    )


def _short(path: str) -> str:
    return "/".join(path.split("/")[-2:])


def _name_of_gap(recording: Recording, start: float, end: float) -> str:
    if any(job.is_probe and start <= job.arrived < end for job in recording.begun):
        return "configuring"
    if end == recording.now:
        return "what follows the last job" if start else "steps that run no compiler"
    if not start:
        return "what comes before the first job"
    return f"a step at {format_duration(start)} that runs no compiler"


class _Overlap:
    """How much of a stretch of time lies inside some periods."""

    def __init__(self, periods: Sequence[Period]) -> None:
        self._periods = periods
        self._starts = [period.start for period in periods]
        self._sums = [0.0, *itertools.accumulate(p.end - p.start for p in periods)]

    def between(self, start: float, end: float) -> float:
        return self._until(end) - self._until(start)

    def _until(self, time: float) -> float:
        begun = bisect.bisect_right(self._starts, time)
        return self._sums[begun] - max(0.0, self._periods[begun - 1].end - time) if begun else 0.0
