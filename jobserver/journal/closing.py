"""The lines that end a run, apart from its bottleneck, which takes the whole journal to find."""

import os
import signal

from jobserver.journal.activities import RUNNING
from jobserver.journal.events import GivenUp, RunFinished
from jobserver.journal.tally import Tally
from jobserver.units import format_count, format_duration, format_size

_BRIEF_SECONDS = 10.0
# A process is blamed if it holds this share of the limit, and more than we may hold ourselves.
_LARGE_HOLDER, _OWN_WEIGHT = 0.25, 60 << 20
_NOTABLE = 0.1  # of the CPU time
_SECONDS_TO_STOP = 15.0  # what was interrupted longer before the end was not stopped with the build
_MOST_NAMED = 5


def has_news(tally: Tally) -> bool:
    """False for a build of a few seconds in which nothing happened that its user should know."""
    finish = tally.finish
    troubled = finish is not None and bool(finish.oom_kills or finish.time_limit)
    return tally.now >= _BRIEF_SECONDS or troubled or tally.restarts + tally.pauses > 0


def closing_lines(tally: Tally, bottlenecks: list[str]) -> list[str]:
    ended = outcome(tally.finish, tally.now)
    if not tally.any_work:
        return [f"{ended}, with no compile or ninja job"]
    usage = [
        format_count(tally.done, "job") if tally.done or tally.heaviest else "configure tests only"
    ]
    if (use := cpu_use(tally)) is not None:
        usage.append(f"{use:.0%} of {format_count(tally.cpus, 'CPU')}")
    if tally.remote_seconds:
        usage.append(f"{format_duration(tally.remote_seconds)} of remote compiles")
    if tally.peak:
        peak = at_least(format_size(tally.peak), bool(tally.lower_bounds))
        usage.append(f"peak {peak} of {format_size(tally.limit)}")
    usage += [format_count(tally.restarts, "restart"), format_count(tally.pauses, "pause")]
    lines = [f"{ended}: {', '.join(usage)}", *bottlenecks]
    if tally.heaviest:
        names = [os.path.basename(name) for name in tally.heaviest]
        names = names if len(set(names)) == len(names) else list(tally.heaviest)
        sizes = (
            at_least(format_size(s), n in tally.lower_bounds) for n, s in tally.heaviest.items()
        )
        lines.append(f"heaviest: {', '.join(map(' '.join, zip(names, sizes, strict=True)))}")
    if finish := tally.finish:
        if (share := finish.ungoverned_cpu_seconds / (tally.cpu_seconds or 1)) >= _NOTABLE:
            lines.append(f"{share:.0%} of the CPU time went to steps that did not pass the gate")
        if finish.oom_kills:
            lines.append(
                f"the kernel made {format_count(finish.oom_kills, 'out-of-memory kill')} meanwhile"
            )
        if (finish.interrupted or finish.time_limit) and (running := _still_running(tally)):
            lines.append(f"still running when it was stopped: {running}")
    return lines


def at_least(figure: str, is_lower_bound: bool) -> str:
    return f"over {figure}" if is_lower_bound else figure


def _still_running(tally: Tally) -> str:
    """The longest first."""
    now = tally.now
    found = [(ran, name) for end, name, ran in tally.interrupted if now - end < _SECONDS_TO_STOP]
    found += [(p.age(now), p.name or p.tool) for p in tally.phases.values() if p.state == RUNNING]
    found += [(job.age(now), job.name) for job in tally.jobs.values() if job.is_busy_itself]
    longest: dict[str, float] = {}
    for ran, name in sorted(found, reverse=True):
        longest.setdefault(name, ran)
    named = [f"{name} for {format_duration(ran)}" for name, ran in longest.items()]
    more = f", and {len(named) - _MOST_NAMED} more" if len(named) > _MOST_NAMED else ""
    return ", ".join(named[:_MOST_NAMED]) + more


def outcome(finish: RunFinished | None, seconds: float, live: bool = False) -> str:
    time = format_duration(seconds)
    if finish is None:
        return f"running for {time}" if live else f"cut off after {time}"
    if finish.time_limit:
        return f"stopped by --time-limit after {time}"
    if (status := finish.status) < 0:
        names = {known.value: known.name for known in signal.Signals}
        return f"ended by {names.get(-status, f'signal {-status}')} after {time}"
    if status and finish.interrupted:
        return f"interrupted after {time}, with status {status}"
    return f"failed with status {status} after {time}" if status else f"done in {time}"


def cpu_use(tally: Tally) -> float | None:
    """CPU time, as a share of what the CPUs could have given."""
    used = tally.cpu_seconds
    return used / (tally.now * tally.cpus) if used is not None and tally.now else None


def failure_line(tally: Tally, queue_dismissed: bool) -> str:
    """Points the user to the error, when our lines or ninja's have been printed after it."""
    step = tally.failure.name if tally.failure else "the build"
    line = f"{step} failed: its error is above"
    if queue_dismissed:
        line += (
            ". ninja speaks of an interruption because we then ended the jobs that had not begun"
        )
    return line


def too_large_line(tally: Tally, event: GivenUp) -> str:
    phase = tally.phases.get(event.id)
    name = "a compile"
    if phase:
        how = filter(None, (phase.tool, phase.about.architecture))
        name = f"{phase.name or 'a file'} ({', '.join(how)})"
    reached = f"at {format_size(event.bytes)}"
    limit = f"the limit is {format_size(tally.limit)} ({tally.limit_source})"
    lighter = "a lower -O level, no -g, or splitting the file"
    if event.cause == "allocation":
        return (
            f"error: {name} could not allocate memory {reached}; {limit}. "
            f"Check `ulimit -v`, or try more memory, {lighter}."
        )
    if event.holder_bytes > max(tally.limit * _LARGE_HOLDER, _OWN_WEIGHT):
        return (
            f"error: {name} was stopped {reached}, because {format_size(event.holder_bytes)} "
            f"is held by {event.holder}, and {limit}. Try more memory, or free some of that."
        )
    if event.cause != "us":
        return (
            f"error: {name} was killed {reached}, perhaps for memory; {limit}. "
            f"Try more memory, {lighter}."
        )
    return (
        f"error: {name} does not fit in memory even alone: it was stopped {reached}, and {limit}. "
        f"Try more memory or swap, {lighter}."
    )
