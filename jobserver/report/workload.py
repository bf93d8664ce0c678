"""Turns a recorded run back into the work that it was given, as a quiet machine would do it.

A journal shows when each job came, not what it depended on. A job that came to a build with
nothing else to start is taken to have needed all that had ended by then.

A phase's wait for a CPU is taken off its time only as far as other processes caused it. That share
is called `blame` here.
"""

import bisect
import itertools
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from jobserver.costs.curve import Curve
from jobserver.costs.records import Cost
from jobserver.journal.activities import ENDED, REMOTE, RecordedJob, RecordedPhase, covered
from jobserver.journal.recording import Recording
from jobserver.report.work import Step, Work, work_costing
from jobserver.toolchains.table import LINKERS

_SHORTEST = 1e-3
_DEPENDENCY_GAP = 0.25  # of the median job: a shorter idle time is make's own overhead
_SERIAL_GAP = 1.0  # seconds with no job: in a shorter gap, a make may be running its scripts
_MOST_CONTENTION = 0.99
_MUCH_UNSEEN = 0.2  # of the compilers' time: if scripts took more, they filled the idle CPUs
_SATURATED = 0.65  # of the CPUs


class Workload(NamedTuple):
    """The jobs of a run as the planner takes them, and the time that lay outside them."""

    works: list[Work]  # in order of arrival
    serial_gaps: list[tuple[float, float]]  # with no job at all, as in configuring and packing
    serial_seconds: float  # in those gaps and in all shorter ones
    serial_ahead: float  # the part of `serial_seconds` that is still to come
    remote_seconds: float  # the least that the other machines need for their part
    script_seconds: float  # that each of a make's jobs spends outside its compiler
    contention: float  # the share of the jobs' time that was lost to other processes
    gap_contention: float  # the same for the serial gaps


class Ahead(NamedTuple):
    """The rest of a running build."""

    jobs: Sequence[Cost]  # those that have not ended, with their scripts
    serial_seconds: float
    most_at_once: int  # jobs, if the build itself limits them; otherwise 0


def workload_of(recording: Recording, ahead: Ahead | None = None) -> Workload:
    jobs = working_jobs(recording)
    blame, contention = _contention(recording)
    quiet = 1 - contention
    gaps = list(gaps_between(jobs, recording.now))
    serial_gaps = [(start, end) for start, end in gaps if (end - start) * quiet >= _SERIAL_GAP]
    long_gaps = covered(serial_gaps)
    seen = sum(quiet_seconds(job, blame) for job in jobs)
    unseen = max(0.0, (recording.cpu_seconds or 0.0) - seen)
    # A gap was slowed only as far as it computed: a download loses nothing to other processes.
    gap_cpu = min(unseen, long_gaps * quiet)
    gap_loss = gap_cpu * contention / quiet

    # Of a make's job we see only the compiler. Under libtool, that is half of its work or less.
    capacity = (recording.now - long_gaps) * recording.cpus * quiet
    of_make = sum(job.of_make for job in jobs)
    scripts = max(0.0, min(unseen - gap_cpu, capacity - seen)) if of_make else 0.0
    is_saturated = scripts > _MUCH_UNSEEN * seen and seen + scripts >= _SATURATED * capacity
    short_gaps = 0.0 if is_saturated else max(0.0, (covered(gaps) - long_gaps) * quiet - scripts)
    per_job = scripts / (of_make or 1)

    has_ninja = any(job.ninja for job in jobs)
    jobs = [job for job in jobs if job.state == ENDED or not ahead]
    needs = _dependencies(recording, jobs, per_job / quiet, is_saturated)
    works = [
        work_of(job, per_job if job.of_make else job.own_seconds * quiet, blame, after)
        for job, after in zip(jobs, needs, strict=True)
    ]
    if ahead:
        works += _works_ahead(ahead, works, quiet, has_ninja)
    serial_ahead = ahead.serial_seconds if ahead else 0.0
    return Workload(
        works,
        serial_gaps,
        long_gaps - gap_loss + short_gaps + serial_ahead,
        serial_ahead,
        _remote_seconds(recording),
        per_job,
        contention,
        gap_loss / (long_gaps or 1),
    )


def _dependencies(
    recording: Recording, jobs: Sequence[RecordedJob], script_seconds: float, is_saturated: bool
) -> Iterator[int]:
    """For each job, how many must have ended before it can start."""
    ends = sorted(job.since for job in jobs)
    pause = 2 * script_seconds + _DEPENDENCY_GAP * statistics.median([j.ran for j in jobs] or [0])
    after = 0
    for index, job in enumerate(jobs):
        arrival = recording.arrivals[job]
        found_idle = arrival.idle_for > pause and not (is_saturated and job.of_make)
        if not arrival.others_queued and (found_idle or _may_depend(job)):
            after = min(index, bisect.bisect_right(ends, job.arrived))
        yield after


def _works_ahead(ahead: Ahead, done: Sequence[Work], quiet: float, may_move: bool) -> list[Work]:
    works, after = [], done[-1].after if done else 0
    for index, cost in enumerate(ahead.jobs, start=len(done)):
        if ahead.most_at_once:
            after = max(after, index + 1 - ahead.most_at_once)
        works.append(work_costing(cost.stretched(quiet))._replace(after=after, may_move=may_move))
    return works


def working_jobs(recording: Recording) -> list[RecordedJob]:
    return [job for job in recording.begun if not (job.runs_sub_build or job.is_probe)]


def gaps_between(jobs: Sequence[RecordedJob], end: float) -> Iterator[tuple[float, float]]:
    reached = 0.0
    for start, until in [*sorted((job.began, job.since) for job in jobs), (end, end)]:
        if start > reached:
            yield reached, start
        reached = max(reached, until)


def _contention(recording: Recording) -> tuple[float, float]:
    """The time lost to other processes, as a share of the phases' waits and of their run time."""
    timed = [p for p in recording.all_phases if p.starved_seconds is not None]
    starved = sum(phase.starved_seconds or 0.0 for phase in timed)
    if not starved:
        return 0.0, 0.0
    # A build also starves itself, by threads or too high a cap. Other processes can have taken
    # only the CPU time that the build did not use.
    available = recording.header.available_cpus or recording.cpus
    if recording.cpu_seconds is None:
        taken = starved if recording.cpus <= available else 0.0
    else:
        taken = min(starved, max(0.0, available * recording.now - recording.cpu_seconds))
    ran = max(starved, sum(phase.own_seconds for phase in timed))
    return taken / starved, min(_MOST_CONTENTION, taken / ran)


def _remote_seconds(recording: Recording) -> float:
    remote = [phase for phase in recording.all_phases if phase.tool == REMOTE]
    changes = sorted([*((p.arrived, 1) for p in remote), *((p.since, -1) for p in remote)])
    most_at_once = max([1, *itertools.accumulate(change for _, change in changes)])
    return sum(phase.ran for phase in remote) / most_at_once


def _may_depend(job: RecordedJob) -> bool:
    """Whether it may have waited for other jobs. We cannot see a make's queue, so guess: links."""
    return bool(job.ninja) or any(phase.tool in LINKERS for phase in job.phases)


def _local_phases(job: RecordedJob) -> list[RecordedPhase]:
    return [phase for phase in job.phases if phase.tool != REMOTE]


def _computing_seconds(phase: RecordedPhase, blame: float) -> float:
    return max(0.0, phase.own_seconds - blame * (phase.starved_seconds or 0.0))


def quiet_seconds(job: RecordedJob, blame: float = 1.0) -> float:
    """Its local work: no wait, no pause, no lost try, and no time without a CPU."""
    return job.own_seconds + sum([_computing_seconds(p, blame) for p in _local_phases(job)])


def work_of(job: RecordedJob, lead: float, blame: float, after: int) -> Work:
    """`lead` is its time outside its phases, which goes in front of the first."""
    phases = _local_phases(job)
    steps = {phase: _step(phase, lead * (phase is phases[0]), blame) for phase in phases}
    if not phases:
        stages = [[[Step(job.program, Curve.flat(0.0, max(lead, _SHORTEST)))]]]
    else:
        # The curve of a link includes its lto1, so the two must not be planned side by side.
        in_turn = [*_stages(p for p in phases if not p.below), *([[p]] for p in phases if p.below)]
        stages = [[[steps[phase] for phase in lane] for lane in stage] for stage in in_turn]
    return Work(job.name, stages, max(map(len, stages)), job.position, after, bool(job.ninja))


def _step(phase: RecordedPhase, lead: float, blame: float) -> Step:
    seconds = max(_computing_seconds(phase, blame), _SHORTEST)
    times, sizes = phase.times, phase.sizes
    if len(times) < 2 or not times[-1]:
        times, sizes = (0.0, 1.0), (0.0, phase.peak)
    stretch = seconds / times[-1]
    return Step(phase.tool, Curve([0.0, *[lead + time * stretch for time in times[1:]]], sizes))


def _stages(phases: Iterable[RecordedPhase]) -> Iterator[list[list[RecordedPhase]]]:
    """Phases that overlap ran side by side; each follows the one that ended last before it."""
    lanes: list[list[RecordedPhase]] = []
    for phase in phases:
        free = [lane for lane in lanes if lane[-1].since <= phase.arrived]
        if lanes and len(free) == len(lanes):
            yield lanes
            lanes, free = [], []
        if free:
            max(free, key=lambda lane: lane[-1].since).append(phase)
        else:
            lanes.append([phase])
    if lanes:
        yield lanes
