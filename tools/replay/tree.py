"""A source tree of recorded compiles, with the totals that bound its build time."""

import json
import random
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

TIME_SCALE = 60  # one replayed second stands for this many real ones
MEMORY_SCALE = 16  # one replayed MiB stands for this many real ones
TRACES = json.loads(Path(__file__).with_name("traces.json").read_text())


class Machine(NamedTuple):
    cpus: int
    gib: float  # at real scale

    @property
    def replayed_mib(self) -> float:
        return self.gib * 1024 / MEMORY_SCALE


class Replayed(NamedTuple):
    tool: str
    each_architecture: bool
    seconds: float
    mib: list[float]  # at even steps, after a start from nothing


class Source(NamedTuple):
    path: str
    phases: list[Replayed]
    architectures: int = 1

    @property
    def seconds(self) -> float:
        return sum(phase.seconds for phase in self.phases)

    def runs(self) -> list[Replayed]:
        return [
            phase
            for phase in self.phases
            for _ in range(self.architectures if phase.each_architecture else 1)
        ]

    def text(self) -> str:
        """As fakecc.c reads it."""
        return "".join(
            f"{phase.tool} {'arch' if phase.each_architecture else 'once'} "
            f"{round(phase.seconds * 1e6)} {' '.join(str(round(m * 1024)) for m in phase.mib)}\n"
            for phase in self.phases
        )


@dataclass
class Tree:
    machine: Machine
    rng: random.Random
    toolchain: Path = Path()
    wrapped: bool = True  # otherwise it is tuned by hand, with one nvcc thread
    sources: list[Source] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)

    def floor_seconds(self) -> float:
        """No scheduler can finish sooner than this."""
        runs = [run for source in self.sources for run in source.runs()]
        mib_seconds = sum(r.seconds * (sum(r.mib) - r.mib[-1] / 2) / len(r.mib) for r in runs)
        return max(
            sum(run.seconds for run in runs) / self.machine.cpus,
            mib_seconds / self.machine.replayed_mib,
            *(source.seconds for source in self.sources),
        )

    def add_family(self, pattern: str, kind: str, count: int, architectures: int = 1) -> list[str]:
        """Add sources of one kind, like ones next to each other. Returns their objects."""
        traces = sorted(name for name, trace in TRACES.items() if trace["kind"] == kind)
        objects = []
        for index in range(count):
            trace = traces[index * len(traces) // count]
            path = pattern.format(trace=trace, index=index, serial=len(self.sources))
            objects.append(self.add(Source(path, self._varied(trace), architectures)))
        return objects

    def add(self, source: Source) -> str:
        self.sources.append(source)
        return f"{source.path}.o"

    def _varied(self, trace: str) -> list[Replayed]:
        slower = self.rng.lognormvariate(0, 0.2) / TIME_SCALE
        bigger = self.rng.lognormvariate(0, 0.1) / MEMORY_SCALE
        return [
            Replayed(
                phase["tool"],
                phase["scope"] == "arch",
                phase["seconds"] * slower,
                [point * bigger for point in phase["mib"]],
            )
            for phase in TRACES[trace]["phases"]
        ]

    def save(self, root: Path) -> None:
        for name, text in ({s.path: s.text() for s in self.sources} | self.files).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
