"""The memory without which a recorded build cannot finish, however long it may take."""

import statistics
from typing import NamedTuple

from jobserver.journal.recording import Recording

# A peak differs a little from run to run, and no process is charged for the kernel's tables.
_SLACK_SHARE, _SLACK_BYTES = 0.04, 8 << 20
_REST = "the build's own processes"


class Need(NamedTuple):
    seen_bytes: float  # its heaviest phase, and the build's other processes at that time
    least_bytes: float  # the same, with some to spare
    heaviest: str
    usual_rest: float  # the bytes of those processes while compilers ran
    is_lower_bound: bool  # a compile was cut short
    ran_out: bool  # the build failed for lack of memory


def need_of(recording: Recording) -> Need:
    finish, rests = recording.finish, recording.rests
    phases = [phase for phase in recording.all_phases if phase.peak]
    sizes = [(phase.peak + phase.rest, phase.name or phase.tool) for phase in phases]
    seen, heaviest = max([*sizes, (max(rests, default=0.0), _REST)])
    succeeded = finish is not None and finish.status == 0
    cut_short = [p for p in phases if p.too_large or (p.is_cut_short and not succeeded)]
    ran_out = any(p.too_large for p in cut_short) or bool(
        finish and finish.status and finish.oom_kills
    )
    least = seen * (1 + _SLACK_SHARE) + _SLACK_BYTES if rests else seen
    if not ran_out and seen <= recording.limit:  # the recorded limit was enough
        least = min(least, recording.limit)
    usual_rest = statistics.median([phase.rest for phase in phases] or [0])
    return Need(seen, least, heaviest, usual_rest, ran_out or bool(cut_short), ran_out)
