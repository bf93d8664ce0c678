"""A build's jobs, described so that they can be planned on another machine."""

from collections.abc import Sequence
from typing import NamedTuple

from jobserver.costs.curve import Curve
from jobserver.costs.records import Cost


class Step(NamedTuple):
    """One phase of a job, with the curve that it really follows."""

    tool: str
    curve: Curve
    architecture: str = ""
    restartable: bool = True


class Work(NamedTuple):
    """One job: stages in turn, each with lanes side by side, each with steps in turn."""

    source: str
    stages: Sequence[Sequence[Sequence[Step]]]
    threads: int = 1  # lanes that may run at once
    position: float = 0.0
    after: int = 0  # it is ready once this many jobs have ended
    may_move: bool = False  # a ninja lets us choose its place among the others

    def steps(self) -> list[Step]:
        return [step for stage in self.stages for lane in stage for step in lane]

    def seconds(self) -> float:
        """On one CPU."""
        return sum([step.curve.seconds for step in self.steps()])

    def span(self) -> float:
        """From start to end, with all the CPUs that it can use."""
        seconds = 0.0
        for stage in self.stages:
            seconds += max([sum([step.curve.seconds for step in lane]) for lane in stage])
        return seconds


def work_costing(cost: Cost) -> Work:
    """A job that has yet to run, with curves made up to give this time, peak and byte-seconds."""
    lanes = max(1, round(cost.seconds / (cost.span or cost.seconds)))
    seconds, peak = cost.seconds / lanes, cost.peak_bytes
    mean = min(peak, cost.byte_seconds / cost.seconds)
    if 2 * mean >= peak:  # it climbs until it ends
        curve = Curve((0.0, seconds), (2 * mean - peak, peak))
    else:  # it has one short peak
        width = seconds * 2 * mean / peak
        curve = Curve((0.0, width / 2, width, seconds), (0.0, peak, 0.0, 0.0))
    return Work("", [[[Step("", curve)]] * lanes], lanes)
