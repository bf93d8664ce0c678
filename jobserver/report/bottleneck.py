"""What held a build back. The deadline warning, the closing lines and the report all ask here.

CPUs and memory are judged by the what-if: their cost is the time that twice as much would save.
The other causes are measured in the journal.
"""

from collections.abc import Sequence
from typing import NamedTuple

from jobserver.journal.activities import REMOTE
from jobserver.journal.recording import Recording
from jobserver.journal.tally import CPUS, MEMORY, ORDER
from jobserver.report.serial import shortfall_of
from jobserver.report.whatif import WhatIf
from jobserver.units import format_count, format_duration, format_size

BOTH, CONTENTION, REDONE, NO_HISTORY = "cpus_and_memory", "contention", "redone", "no_history"

_NOTABLE = 0.1  # of the build's time
_MOST_NAMED = 3


class Bottleneck(NamedTuple):
    """One cause of delay, the time that it cost, and the sentence that says so."""

    cause: str
    seconds: float
    share: float  # of the build's time; those of one build never add up to more than all of it
    text: str


def bottlenecks_of(what_if: WhatIf) -> list[Bottleneck]:
    """Every cause, the costliest first."""
    whole = left = what_if.recorded_seconds
    found = []
    # Causes can overlap. The shortages take their time first, so that they match the what-if.
    for cause, seconds, (before, after) in (*_shortages(what_if), *_losses(what_if)):
        seconds = min(max(0.0, seconds), left)
        left -= seconds
        share = seconds / whole if whole else 0.0
        text = f"{before} {format_duration(seconds)} ({int(share * 100)}%){after}"
        found.append(Bottleneck(cause, seconds, share, text))
    return sorted(found, key=lambda bottleneck: -bottleneck.seconds)


def notable(bottlenecks: Sequence[Bottleneck]) -> list[Bottleneck]:
    return [bottleneck for bottleneck in bottlenecks if bottleneck.share >= _NOTABLE][:_MOST_NAMED]


def bottleneck_lines(what_if: WhatIf) -> list[str]:
    return [f"held back by {found.text}" for found in notable(bottlenecks_of(what_if))]


# A cause, its seconds, and the words before and after them.
_Finding = tuple[str, float, tuple[str, str]]


def _shortages(what_if: WhatIf) -> list[_Finding]:
    here, doubled = what_if.recorded, what_if.recorded.scaled(2, 2)

    def saved(cpus: int, memory: int) -> float:
        before, after = what_if.seconds(here), what_if.seconds(here.scaled(cpus, memory))
        return 0.0 if before is None or after is None else before - after

    by_cpus, by_memory = saved(2, 1), saved(1, 2)
    by_both = saved(2, 2) if max(by_cpus, by_memory) < _NOTABLE * what_if.recorded_seconds else 0.0
    if by_both >= _NOTABLE * what_if.recorded_seconds:
        by_cpus = by_memory = 0.0
    else:
        by_both = 0.0
    cpus, memory = format_count(doubled.cpus, "CPU"), format_size(doubled.memory_bytes)
    return [
        (CPUS, by_cpus, (f"CPUs: {cpus} would save about", "")),
        (MEMORY, by_memory, (f"memory: {memory} would save about", "")),
        (BOTH, by_both, (f"CPUs and memory together: {cpus} with {memory} would save about", "")),
    ]


def _losses(what_if: WhatIf) -> list[_Finding]:
    recording, workload, whole = what_if.recording, what_if.workload, what_if.recorded_seconds
    taken = what_if.lost_seconds
    at_once = max(1.0, recording.busy_seconds / (recording.now or 1.0))
    redone = recording.redone_seconds / at_once
    restarts = format_count(recording.restarts, "restart")
    # The plan knows every curve, so a history could have saved whatever the run took beyond it.
    unexplained = whole - taken - redone - (what_if.seconds(what_if.recorded) or whole)
    gated = [p.about for p in recording.all_phases if p.about.gated and not p.about.probe]
    is_first = sum(about.remembered for about in gated) < len(gated) / 2
    learning = min(unexplained, _seconds_of(recording, MEMORY)) if is_first else 0.0
    remote = _seconds_of(recording, REMOTE) * (1 - workload.contention)
    return [
        (CONTENTION, taken, ("other processes, which took its CPUs: that cost about", "")),
        (REDONE, redone, (f"work that was redone: {restarts} cost about", "")),
        (NO_HISTORY, learning, ("having no history: the next build should save about", "")),
        (REMOTE, remote, ("remote compiles: CPUs here waited for them for", "")),
        _too_few_jobs(what_if),
    ]


def _too_few_jobs(what_if: WhatIf) -> _Finding:
    seconds, is_serial, step, step_seconds = shortfall_of(what_if)
    how = "is serial" if is_serial else "has fewer jobs ready than CPUs"
    where = f", longest in {step} ({format_duration(step_seconds)})" if step else ""
    return ORDER, seconds, (f"the build itself: it {how} for", where)


def _seconds_of(recording: Recording, constraint: str) -> float:
    return sum(period.end - period.start for period in recording.periods_of(constraint))
