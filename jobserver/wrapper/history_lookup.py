"""Carries curves between the history and the scheduler."""

import functools
import itertools
import os
import re
from collections.abc import Callable

from jobserver.costs.curve import Curve
from jobserver.costs.history import History
from jobserver.costs.keys import SHIPPED_COSTS, Key, Project, project_of
from jobserver.costs.records import STEP, Record, Variant
from jobserver.scheduler import Phase
from jobserver.system import processes
from jobserver.toolchains.commands import Invocation, device_link_output, is_probe
from jobserver.wrapper.proc import arguments_of

_VERSION = re.compile(r"(?<=[/-])\d+(?:\.\d+)*(?=/|$)")
_MOST_NOTES = 4096
_STEPS_TO_NVCC = 4  # from a compiler, through its driver and a shell


class HistoryLookup:
    """`teach` hands the scheduler the curves of each file's neighbours. `explain` is for -v."""

    def __init__(
        self,
        history: History,
        teach: Callable[[str, str, Curve], None],
        explain: Callable[[str], None] | None = None,
    ) -> None:
        self.history = history
        self.step_programs = history.step_programs()
        self._teach = teach
        self._explain = explain
        self._cached = functools.lru_cache(maxsize=512)(self._look_up)
        self._folders_seen: set[tuple[str, Project | None]] = set()
        self._sources_by_stem: dict[tuple[str, str], str] = {}
        self._typed_threads: dict[tuple[str, Project | None], int] = {}

    def source_of(self, run: Invocation, slot_name: str, pid: int = 0) -> str:
        """Its key, or "". nvcc's later phases name only a temporary, with the source's stem."""
        if not run.source:
            if pid and (output := _device_link_above(run, pid)):
                return self.history.key_of(output, run.cwd)
            return self._sources_by_stem.get((slot_name, run.stem), "")
        stem = os.path.basename(run.source).partition(".")[0]
        source = self._sources_by_stem[slot_name, stem] = self.history.key_of(run.source, run.cwd)
        if len(self._sources_by_stem) > _MOST_NOTES:
            del self._sources_by_stem[next(iter(self._sources_by_stem))]
        return source

    def note_typed_threads(self, path: str, threads: int) -> None:
        """We have raised this file's `nvcc --threads`, which a build without us will not do."""
        source = self.history.key_of(path)
        self._typed_threads[source, project_of(source)] = threads

    def catch_up(self) -> None:
        """Let lookups see what this run has learned. A server meets each file many times."""
        self.history.save()
        self._cached.cache_clear()

    def curves_of_job(self, source: str) -> dict[str, Curve]:
        """The longest for each tool."""
        records = sorted(self._records(source), key=lambda record: record.curve.seconds)
        return {record.tool: record.curve for record in records}

    def curve_of_phase(self, source: str, tool: str, variant: Variant) -> Curve | None:
        records = (record for record in self._records(source) if record.tool == tool)
        nearest = max(records, key=lambda record: _likeness(record, variant), default=None)
        return nearest.curve if nearest else None

    def is_shipped(self, source: str, tool: str) -> bool:
        return any(record.shipped and record.tool == tool for record in self._records(source))

    def keep(self, phase: Phase, curve: Curve | None, finished: bool, width: int = 1) -> None:
        if curve and phase.source and phase.teaches and not is_probe(f"/{phase.source}"):
            # Phases outside any job share the root, which says nothing of one file's threads.
            if (job := phase.parent) and (job.parent or job.has_token):
                width = job.width
            width = min(
                width, self._typed_threads.get((phase.source, project_of(phase.source)), width)
            )
            self.history.add(
                Record(phase.source, phase.tool, phase.variant, curve, finished, width)
            )

    def _records(self, source: str) -> list[Record]:
        return self._cached(source, project_of(source))

    def _look_up(self, source: str, project: Project | None) -> list[Record]:
        records = self.history.recall(source) if source else []
        if self._explain and any(record.shipped for record in records):
            self._explain(f"using the project's {SHIPPED_COSTS} for files with no history")
            self._explain = None
        folder = os.path.dirname(source), project
        if source and folder not in self._folders_seen:
            self._folders_seen.add(folder)
            for record in reversed(self.history.neighbours(source)):
                self._teach(Key.of(record.source, project), record.tool, record.curve)
        return records


def _device_link_above(run: Invocation, pid: int) -> str:
    """The output of the `nvcc -dlink` that this phase is part of, or ""."""
    if run.tool == "nvlink" or any(name.endswith("/link.stub") for name in run.inputs):
        for above in itertools.islice(processes.ancestors(pid), _STEPS_TO_NVCC):
            if output := device_link_output(arguments_of(above), run.cwd):
                return output
    return ""


def variant_of(run: Invocation, exe: str, is_step: bool = False) -> Variant:
    return Variant(run.architecture, run.optimisation, STEP if is_step else _compiler_version(exe))


@functools.lru_cache(maxsize=64)
def _compiler_version(exe: str) -> str:
    """Stands for the version without running the program, and survives a new install path."""
    try:
        size = os.stat(exe).st_size
    except (OSError, ValueError):
        size = 0
    return " ".join([*_VERSION.findall(exe), f"{size}B"])


def _likeness(record: Record, wanted: Variant) -> tuple[bool, bool, bool, float]:
    variant = record.variant
    return (
        variant.optimisation == wanted.optimisation,
        variant.architecture == wanted.architecture,
        variant.compiler == wanted.compiler,
        record.curve.peak,
    )
