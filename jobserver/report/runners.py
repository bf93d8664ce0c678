"""Predicts a recorded build on several runners: shards side by side, and then the last job."""

import bisect
from collections import defaultdict

from jobserver.costs.split import split
from jobserver.errors import JobserverError
from jobserver.journal.activities import covered
from jobserver.report.facts import Facts
from jobserver.report.whatif import Machine, WhatIf
from jobserver.report.workload import working_jobs
from jobserver.toolchains.table import LINKERS

_MOST_RUNNERS = 256  # as many as GitHub puts in a matrix


class Runners:
    """The jobs of one run, sorted into those that shards divide and those that they repeat."""

    def __init__(self, what_if: WhatIf, machine: Machine) -> None:
        whole = what_if.seconds(machine)
        if whole is None:
            raise JobserverError("a file does not fit in one runner's memory; give more --memory")
        self._what_if, self._machine, self._whole = what_if, machine, whole
        recording, workload = what_if.recording, what_if.workload
        jobs = working_jobs(recording)
        sub_builds = [job for job in recording.begun if job.runs_sub_build and job.ninja]
        units = defaultdict(list)  # each goes to one shard
        for index, job in enumerate(jobs):
            around = (
                s for s in sub_builds if s.ninja != job.ninja and s.began <= job.began < s.since
            )
            if job.compiled and not any(phase.tool in LINKERS for phase in job.phases):
                unit = next(around, job)
                if unit.ninja:
                    units[unit].append(index)
        if not units:
            raise JobserverError("ninja compiled nothing in this run, so shards cannot split it")
        self._units = list(units.values())
        works = workload.works
        self._costs = [(u.name, sum(works[i].seconds() for i in its)) for u, its in units.items()]
        divided = {index for unit in self._units for index in unit}
        rest = [index for index in range(len(jobs)) if index not in divided]
        self._last_job = workload.serial_seconds + what_if.seconds_of(rest, machine)
        # Each shard repeats what a compile may have needed: configuring, and the generators.
        ready = max(jobs[index].arrived for index in divided)
        self._repeated = [index for index in rest if jobs[index].since <= ready]
        gaps = covered([gap for gap in workload.serial_gaps if gap[0] <= ready])
        self._configuring = gaps * (1 - workload.gap_contention)

    def predict(self, count: int) -> Facts:
        """One runner needs no shard: it runs the plain build."""
        longest, last_job = 0.0, self._whole
        if count > 1:
            for share in filter(None, split(self._costs, [0.0] * count)):
                chosen = self._repeated + [index for unit in share for index in self._units[unit]]
                longest = max(longest, self._what_if.seconds_of(chosen, self._machine))
            longest, last_job = longest + self._configuring, self._last_job
        times = {"shard_seconds": longest, "last_job_seconds": last_job}
        return {"runners": count, "seconds": longest + last_job, **times}

    def fewest(self, deadline: float) -> int | None:
        if self._whole <= deadline:
            return 1
        counts = range(2, min(_MOST_RUNNERS, len(self._units)) + 1)
        at = bisect.bisect_left(counts, True, key=lambda n: self.predict(n)["seconds"] <= deadline)
        return counts[at] if at < len(counts) else None

    def facts(self, count: int | None, deadline: float | None) -> Facts:
        """If no count meets the deadline, the most that can help shows how near one gets."""
        counts, fewest = {1, count or 1}, None
        if deadline:
            fewest = self.fewest(deadline)
            counts.add(fewest or min(_MOST_RUNNERS, len(self._units)))
        rows = [self.predict(each) for each in sorted(counts)]
        return {"runners": rows, "runners_deadline_seconds": deadline, "fewest_runners": fewest}
