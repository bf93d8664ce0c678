"""The status line and the deadline's warning."""

from jobserver.journal.closing import count
from jobserver.journal.tally import CPUS, MEMORY, Tally
from jobserver.progress.forecast import Estimate
from jobserver.units import format_duration, format_size

_ENOUGH_FOR_A_GUESS = 0.2  # of the jobs, where they have no history


def status_parts(tally: Tally, estimate: Estimate, now: float) -> list[str]:
    """In order of importance."""
    done = f"{tally.done:,}/{estimate.total:,} jobs" if estimate.total else None
    parts = [done or f"{count(tally.done, 'job')} done"]
    if estimate.seconds_left is not None:
        parts.append(f"{'roughly ' * estimate.rough}{format_duration(estimate.seconds_left)} left")
    return [
        *parts,
        f"{tally.running} running",
        f"{tally.waiting} waiting",
        f"{format_size(tally.held)} of {format_size(tally.budget)}",
        f"{format_duration(now)} so far",
    ]


def deadline_warning(tally: Tally, estimate: Estimate, now: float) -> str | None:
    deadline = tally.header.get("deadline")
    if deadline is None:
        return None
    left = estimate.seconds_left
    if estimate.rough and tally.done < _ENOUGH_FOR_A_GUESS * (estimate.total or 0):
        left = None
    if now > deadline:
        cause = max(tally.held_back, key=lambda name: tally.held_back[name])
        problem = f"the build has passed its deadline of {format_duration(deadline)}"
        problem += f", with about {format_duration(left)} left" if left else ""
    elif left is not None and tally.now + left > deadline:
        cause = estimate.cause
        problem = (
            f"the build will take {'roughly' if estimate.rough else 'about'} "
            f"{format_duration(tally.now + left)}, past its deadline of {format_duration(deadline)}"
        )
    else:
        return None
    advice = {
        CPUS: f"CPUs are the cause: it needs more than {tally.cpus}",
        MEMORY: f"Memory is the cause: it needs more than {format_size(tally.limit)}",
    }
    neither = "Neither CPUs nor memory are the cause, but long steps with little beside them"
    return f"warning: {problem}. {advice.get(cause, neither)}."
