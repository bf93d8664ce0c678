"""What a run's totals say, in words."""

import os
import signal

from jobserver.journal.tally import CPUS, MEMORY, ORDER, Fields, Tally
from jobserver.units import format_duration, format_size

CAUSES = {CPUS: "CPUs", MEMORY: "memory", ORDER: "too few jobs ready"}
STOPPED = (
    'ninja\'s "interrupted by user" was jobserver ending the jobs that had not begun, '
    "after the failure above it"
)
_NOTABLE = 0.1
_SATURATED = 0.85


def closing_lines(tally: Tally) -> list[str]:
    if not tally.any_work:
        return [f"{outcome(tally)}, with no compile or ninja job"]
    use = cpu_use(tally)
    usage = [
        count(tally.done, "job"),
        f"{slot_use(tally) if use is None else use:.0%} of {count(tally.cpus, 'CPU')}",
        *([f"peak {format_size(tally.peak)} of {format_size(tally.limit)}"] if tally.peak else []),
        count(tally.restarts, "restart"),
        count(tally.pauses, "pause"),
    ]
    lines = [f"{outcome(tally)}: {', '.join(usage)}", f"held back by {held_back(shares(tally))}"]
    if tally.heaviest:
        files = (f"{os.path.basename(s)} {format_size(size)}" for s, size in tally.heaviest.items())
        lines.append(f"heaviest: {', '.join(files)}")
    if kills := (tally.finish or {}).get("oom_kills"):
        lines.append(f"the kernel made {count(kills, 'out-of-memory kill')} meanwhile")
    return lines


def outcome(tally: Tally, live: bool = False) -> str:
    return ending(tally.finish["status"] if tally.finish else None, tally.now, live)


def ending(status: int | None, seconds: float, live: bool) -> str:
    time = format_duration(seconds)
    if status is None:
        return f"running for {time}" if live else f"cut off after {time}"
    if status < 0:
        names = {known.value: known.name for known in signal.Signals}
        return f"ended by {names.get(-status, f'signal {-status}')} after {time}"
    return f"failed with status {status} after {time}" if status else f"done in {time}"


def cpu_use(tally: Tally) -> float | None:
    """The kernel's figure, which is whole only if every process was waited for."""
    if tally.finish is None or tally.finish.get("interrupted") or not tally.now:
        return None
    return float(tally.finish["cpu_seconds"]) / (tally.now * tally.cpus)


def slot_use(tally: Tally) -> float:
    return tally.busy_seconds / (tally.now * tally.cpus or 1)


def shares(tally: Tally) -> dict[str, float]:
    """Of the run's time, by what held it back, largest first."""
    seconds = dict(tally.held_back)
    if (cpu_use(tally) or 0) > _SATURATED:  # with work that we don't see, such as a make's scripts
        seconds[CPUS], seconds[ORDER] = seconds[CPUS] + seconds[ORDER], 0.0
    whole = sum(seconds.values()) or 1.0
    return {cause: seconds[cause] / whole for cause in sorted(seconds, key=lambda c: -seconds[c])}


def held_back(by_cause: dict[str, float]) -> str:
    (cause, share), *others = by_cause.items()
    rest = (f"{CAUSES[other]} for {part:.0%}" for other, part in others if part >= _NOTABLE)
    return ", ".join([f"{CAUSES[cause]} for {share:.0%} of the time", *rest])


def too_large_line(tally: Tally, fields: Fields) -> str:
    phase = tally.phases.get(fields["id"])
    name = "a compile" if phase is None else f"{phase.source or 'a file'} ({phase.tool})"
    reached = f"at {format_size(fields['bytes'])}"
    limit = f"the limit is {format_size(tally.limit)} ({tally.limit_source})"
    lighter = "a lower -O level, no -g, or splitting the file"
    if fields["cause"] == "allocation":
        return (
            f"error: {name} could not allocate memory {reached}; {limit}. "
            f"Check `ulimit -v`, or try more memory, {lighter}."
        )
    if fields["cause"] == "killed":
        return (
            f"error: {name} was killed {reached}, perhaps for memory; {limit}. "
            f"Try more memory, {lighter}."
        )
    return (
        f"error: {name} does not fit in memory even alone: it was stopped {reached}, and {limit}. "
        f"Try more memory or swap, {lighter}."
    )


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
