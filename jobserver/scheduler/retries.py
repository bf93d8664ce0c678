"""Whether a phase that died for want of memory gets another try."""

from enum import Enum

from jobserver.scheduler import tuning
from jobserver.scheduler.nodes import Phase, State


class Fault(Enum):
    """The evidence that a death was about memory. The values are those in the journal."""

    OUR_KILL = "us"
    KERNEL_KILL = "killed"  # SIGKILL, and the kernel's count of OOM kills rose
    GUARD = "guard"  # a signal from outside, to the largest phase, while memory was nearly full
    ALLOCATION = "allocation"  # the compiler said that it could not allocate


def deserves_retry(phase: Phase, fault: Fault, limit: float) -> bool:
    if phase.state is State.GIVEN_UP or not phase.restartable:
        return False
    if fault is Fault.ALLOCATION:
        return not phase.tries.alone
    if fault is Fault.KERNEL_KILL:
        # Against the limit, not the budget: what others hold now may be free for the next try.
        had_it_all = not phase.had_company and phase.trace.peak > limit * tuning.NEARLY_ALL
        return phase.tries.kernel_kills < tuning.MOST_KERNEL_KILLS and not had_it_all
    return True
