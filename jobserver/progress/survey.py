"""Finds the jobs that a running build has yet to finish, and what each will cost.

It is a process of its own, since a large manifest takes seconds and much memory. A ninja's jobs
come from its manifest. Those of a make, or of a ninja yet to start, come from an earlier run
that began as this one has.
"""

import contextlib
import sys
from collections import Counter
from collections.abc import Iterable, Sequence

from jobserver.costs.alike import guesser, typical_cost
from jobserver.costs.classes import CXX, LINK, class_of_source
from jobserver.costs.history import History
from jobserver.costs.records import Cost, area_under
from jobserver.errors import JobserverError
from jobserver.journal import runs
from jobserver.journal.activities import RecordedJob
from jobserver.journal.events import NinjaStarted
from jobserver.journal.reader import Reader
from jobserver.journal.recording import Recording
from jobserver.progress.backlog import Backlog, Overview
from jobserver.progress.earlier import earlier_build
from jobserver.report.workload import gaps_between, working_jobs
from jobserver.system.subprocesses import OUT_OF_MEMORY

_FREE = Cost(0.0, 0.0, 0.0, 0.0)


def survey(run: Recording, history: History, journals: Iterable[str], everything: bool) -> bytes:
    """A packed Backlog. With `everything`, no edge of a ninja is taken to be up to date."""
    live = [job for job in run.jobs.values() if not job.is_probe]
    done = [job for job in run.begun if job.counts_as_done]
    ahead: Counter[str] = Counter()  # by source, with "" for the jobs that compile nothing
    listed: set[str] = set()
    for name in {job.ninja for job in live} & run.ninjas.keys():
        began, ninja = run.ninjas[name]
        dirty, its_own = _ninja_jobs(ninja, history, run.header.started + began, everything)
        listed |= its_own
        ahead += dirty - Counter(job.compiled for job in done if job.ninja == name)
    ahead |= Counter(job.source for job in live)
    earlier = None
    with contextlib.suppress(*OUT_OF_MEMORY):  # its journal is too long for our allowance
        earlier = earlier_build(run, {*ahead, *(job.compiled for job in done)} - {""}, journals)
    overview = Overview(complete=bool(listed or earlier))
    if earlier:
        if not listed:  # a manifest is whole, and we may reorder it
            overview = overview._replace(is_partial=earlier.is_partial, width=earlier.width)
        listed.discard("")
        others = Counter(job.compiled for job in earlier.jobs if job.compiled not in listed)
        ahead += others - (Counter(job.compiled for job in done) + ahead)
        so_far = sum(end - start for start, end in gaps_between(working_jobs(run), run.now))
        serial = max(0.0, earlier.serial_seconds - so_far)
        overview = overview._replace(serial_seconds=serial, script_seconds=earlier.script_seconds)
    known = {**_measured(earlier.jobs if earlier else []), **_measured(done)}
    # Of a file in its first compile, the history has only the phases that have just ended.
    new = {j.source for j in live if j.phases and not any(p.about.remembered for p in j.phases)}
    for source in ahead.keys() - {"", *new}:
        if cost := history.cost_of(source):
            known[source] = cost.as_job()
    guesses = guessed_costs(ahead.keys() - {"", *known}, known)
    jobs = [(s, known.get(s) or guesses.get(s) or _FREE) for s in ahead.elements()]
    if listed:  # we start a ninja's longest jobs first
        jobs.sort(key=lambda job: -job[1].span)
    return Backlog.pack(jobs, overview._replace(known_share=_known_share(jobs, known)))


def guessed_costs(sources: Iterable[str], known: dict[str, Cost]) -> dict[str, Cost]:
    """Times are compared as multiples of each file's default time.

    Light files finish first, and taken as they are they would make hours look like minutes.
    """

    def default(source: str) -> float:
        return (class_of_source(source) or CXX).seconds

    guess = guesser({s: cost.stretched(1 / default(s)) for s, cost in known.items() if s})
    return {s: cost.stretched(default(s)) for s in sources if (cost := guess(s))}


def _known_share(jobs: Sequence[tuple[str, Cost]], known: dict[str, Cost]) -> float:
    """By count or by time, whichever is less: a few unknown kernels can be most of a build."""
    compiles = [(source in known, cost.seconds) for source, cost in jobs if source]
    if not compiles:
        return float("" in known)
    whole = sum(seconds for _, seconds in compiles)
    by_time = sum(seconds for is_known, seconds in compiles if is_known) / whole if whole else 0.0
    return min(by_time, sum(is_known for is_known, _ in compiles) / len(compiles))


def _ninja_jobs(
    ninja: NinjaStarted, history: History, began: float, everything: bool
) -> tuple[Counter[str], set[str]]:
    """The sources of the jobs that it runs, "" for those with none, and all its sources."""
    from jobserver.ninja.jobs import find_jobs
    from jobserver.ninja.manifest.dirty import dirty_edges, needed_edges
    from jobserver.ninja.manifest.reader import read_manifest
    from jobserver.ninja.manifest.syntax import BadSyntax

    try:
        manifest = read_manifest(ninja.manifest, ninja.folder)
        needed = needed_edges(manifest, list(ninja.targets))
        edges = needed if everything else dirty_edges(manifest, needed, began)
        compiles = find_jobs(manifest)
    except (JobserverError, BadSyntax):
        return Counter(), set()
    sources = {job.edge: history.key_of(job.path) for job in compiles if job.kind is not LINK}
    dirty = Counter(sources.get(edge, "") for edge in edges if not edge.is_phony)
    return dirty, {"", *sources.values()}


def _measured(jobs: Sequence[RecordedJob]) -> dict[str, Cost]:
    costs = {}
    others = []
    for job in jobs:
        span = 0.0 if job.runs_sub_build else job.ran
        seconds = job.phase_seconds or span
        area = sum(area_under(phase.times, phase.sizes) for phase in job.phases)
        cost = Cost(seconds, min(seconds, span), area, job.peak)
        if job.compiled:
            costs[job.compiled] = cost
        else:
            others.append(cost)
    return {**costs, "": typical_cost(others)} if others else costs


def main(arguments: list[str]) -> int:
    """The journal is on stdin, to be read up to the byte `until`. The backlog goes to stdout."""
    until, history_path, everything = arguments
    run = Recording(Reader(0), int(until))
    journals = [path for path in runs.recorded() if not path.endswith(runs.IDLE_SUFFIX)]
    with contextlib.closing(History(history_path, read_only=True, quiet=True)) as history:
        sys.stdout.buffer.write(survey(run, history, journals, bool(everything)))
    return 0
