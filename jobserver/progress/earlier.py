"""Finds what an earlier run says about the jobs to come. A make has no other way to tell."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from jobserver.errors import JobserverError
from jobserver.journal.activities import RecordedJob
from jobserver.journal.recording import Recording
from jobserver.journal.summary import summary_of
from jobserver.report.planner import Planner
from jobserver.report.work import Work
from jobserver.report.workload import workload_of

_FEWEST_TO_MATCH = 4
_ALIKE = 0.75  # of the files: the share that two builds must have in common
_MOST_BUILDS_TRIED = 4


class Earlier(NamedTuple):
    """What an earlier build of the same command tells us about this one."""

    jobs: list[RecordedJob]  # less those done by an interrupted run that this one resumes
    serial_seconds: float
    script_seconds: float
    width: float  # the mean number of CPUs that its own order lets it use
    is_partial: bool  # it never got to its end


def earlier_build(run: Recording, known: set[str], journals: Iterable[str]) -> Earlier | None:
    """Find an earlier build that began with the `known` files, as this one has.

    A build that was interrupted and resumed, be it the earlier one or this one, counts as one
    build in several runs. A build that never finished is tried last.
    `journals` are paths, newest first.
    """
    if len(known) < _FEWEST_TO_MATCH:
        return None
    resumed, *builds = _builds(run, journals)
    done = Counter(job.compiled for job in _jobs_of(_loaded(resumed)))
    if len(known & done.keys()) > (1 - _ALIKE) * len(known):
        done.clear()  # it has been cleaned since
    for paths in (*builds[:_MOST_BUILDS_TRIED], *(() if done else [resumed])):
        runs = _loaded(paths)
        for skipped in (done, Counter[str]()) if done else (done,):
            jobs = list(_without(_jobs_of(runs), skipped))
            first = list(dict.fromkeys(job.compiled for job in jobs if job.compiled))
            # Two runs never start their jobs in quite the same order.
            first = first[: len(known) + min(len(known) // 2, run.cpus)]
            if len(known.intersection(first)) >= _ALIKE * len(known):
                workload = workload_of(runs[-1])
                times = workload.serial_seconds, workload.script_seconds
                return Earlier(
                    jobs, *times, _width(workload.works, run.cpus), is_partial=paths is resumed
                )
    return None


def _width(works: Sequence[Work], cpus: int) -> float:
    seconds = Planner(works).seconds(cpus, math.inf)
    return sum(work.seconds() for work in works) / seconds if seconds else math.inf


def _builds(run: Recording, journals: Iterable[str]) -> list[list[str]]:
    """The runs that this one resumes, then those of each finished build. Each is oldest first."""
    builds: list[list[str]] = [[]]
    project = run.header.project
    for path in journals:
        try:
            header, _, finish = summary_of(path)
        except JobserverError:
            continue
        if header.command != run.header.command or header == run.header:
            continue
        if finish and finish.status == 0:
            builds.append([path])
            project = header.project
        elif header.project == project:
            builds[-1].insert(0, path)
    return builds


def _loaded(paths: Sequence[str]) -> list[Recording]:
    try:
        return list(map(Recording.load, paths))
    except JobserverError:
        return []


def _jobs_of(runs: Sequence[Recording]) -> list[RecordedJob]:
    """The jobs that these runs finished. A file that a later run compiled again counts once."""
    jobs: list[RecordedJob] = []
    for run in runs:
        its_own = [job for job in run.begun if job.counts_as_done and not job.status]
        jobs = [*_without(jobs, Counter(job.compiled for job in its_own if job.compiled)), *its_own]
    return jobs


def _without(jobs: Iterable[RecordedJob], unwanted: Counter[str]) -> Iterator[RecordedJob]:
    left = unwanted.copy()
    for job in jobs:
        left[job.compiled] -= 1
        if left[job.compiled] < 0:
            yield job
