"""A build's jobs, described so that they can be planned on another machine."""

from collections.abc import Sequence
from dataclasses import dataclass

from jobserver.costs.curve import Curve


@dataclass(frozen=True)
class Step:
    """One phase of a job, with the curve that it really follows."""

    tool: str
    curve: Curve
    architecture: str = ""
    restartable: bool = True


@dataclass(frozen=True)
class Work:
    """One job: stages in turn, each with lanes side by side, each with steps in turn."""

    source: str
    stages: Sequence[Sequence[Sequence[Step]]]
    threads: int = 1  # lanes that may run at once
    position: float = 0.0
    after: int = 0  # it is ready once this many jobs have ended

    def steps(self) -> list[Step]:
        return [step for stage in self.stages for lane in stage for step in lane]
