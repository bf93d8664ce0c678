"""Find the compiles and links of a manifest, and estimate what each costs."""

import os
import re

from jobserver.costs.alike import guesser
from jobserver.costs.classes import ATTENTION, CUDA, LINK, JobClass, class_of_source
from jobserver.costs.history import History
from jobserver.costs.records import Cost
from jobserver.errors import JobserverError
from jobserver.ninja import POOL_PREFIX
from jobserver.ninja.manifest.model import Edge, Manifest
from jobserver.ninja.manifest.syntax import BadSyntax
from jobserver.toolchains.commands import describe_command
from jobserver.toolchains.drivers import runs_driver

OBJECT_SUFFIXES = (".o", ".obj", ".lo", ".gch", ".pch", ".pcm", ".cubin", ".fatbin", ".ptx")
_ARCHIVE_SUFFIXES = (".a", ".lib")
_GPU_RULE = re.compile(r"(?:cuda|hip)_compile", re.IGNORECASE)  # CMake, Meson and cpp_extension
_FEWEST_ALIKE = 3  # known files, for a guess that is better than the class's default

# Where a job's size comes from, as `jobserver pools` shows it.
FROM_HISTORY = "history"
FROM_SHIPPED_COSTS = "the project's costs"
_CUT_SHORT = "a guess: it was cut short"


class SizedEdge:
    """An edge with a cost: it compiles or links, or the user gave it a size."""

    __slots__ = ("basis", "edge", "kind", "path", "peak", "seconds", "threads")

    def __init__(self, edge: Edge, kind: JobClass, path: str) -> None:
        self.edge = edge
        self.kind = kind
        self.path = path  # absolute: a compile's source, or else the output
        self.threads = 1  # architectures that compile at once
        self.peak = kind.peak_bytes  # of one thread
        self.seconds = kind.seconds  # from start to end
        self.basis = "default size"

    def set_cost(self, cost: Cost, basis: str) -> None:
        self.peak, self.seconds, self.basis = max(1, round(cost.peak_bytes)), cost.span, basis

    @property
    def size(self) -> int:
        """Its peak with all its threads."""
        return self.peak * self.threads

    @property
    def may_change_pool(self) -> bool:
        # A pool is a variable too: giving one to an edge that reads $pool would change its command.
        edge = self.edge
        ours = not edge.pool or edge.pool.startswith(POOL_PREFIX)
        return ours and "pool" not in edge.rule.references


def find_jobs(manifest: Manifest) -> list[SizedEdge]:
    """The compiles and links, in the manifest's order, each with its class's default cost."""
    finder = _Finder(manifest)
    try:
        return [job for edge in manifest.edges if not edge.is_phony and (job := finder.job(edge))]
    except BadSyntax as error:
        raise JobserverError(f"{manifest.files[0]}: {error}") from None


class _Finder:
    """Tells from an edge's files, or else from its command, what kind of job it is."""

    def __init__(self, manifest: Manifest) -> None:
        self.directory = manifest.directory
        rules = (rule for scope in manifest.scopes for rule in scope.rules.values())
        self.gpu_rules = {rule for rule in rules if _GPU_RULE.match(rule.name)}
        self.widths: dict[int, tuple[int, int]] = {}  # by the hash of a command's options

    def job(self, edge: Edge) -> SizedEdge | None:
        output, inputs = edge.outputs[0], edge.explicit_inputs()
        if inputs and inputs[0].endswith((".o", ".obj")) and not output.endswith(_ARCHIVE_SUFFIXES):
            return SizedEdge(edge, LINK, self.absolute(output))
        for_gpu, kind, source = edge.rule in self.gpu_rules, None, ""
        # Most edges are known by their file names, which saves expanding their commands.
        if len(inputs) == 1 and output.endswith(OBJECT_SUFFIXES):
            kind = class_of_source(source := inputs[0], for_gpu)
        if not kind:
            kind = class_of_source(source := self.source(edge, inputs), for_gpu)
        if not kind:
            return None
        job = SizedEdge(edge, kind, self.absolute(source))
        if kind is CUDA or kind is ATTENTION:
            architectures, job.threads = self.width(edge, source)
            job.seconds *= architectures / job.threads
        return job

    def source(self, edge: Edge, inputs: list[str]) -> str:
        command = edge.command()
        if described := describe_command(command, self.directory):
            return described.source
        first = next((path for path in inputs if class_of_source(path)), "")
        if edge.outputs[0].endswith(OBJECT_SUFFIXES):
            return first
        return first if first and runs_driver(command) and " -E " not in command else ""

    def width(self, edge: Edge, source: str) -> tuple[int, int]:
        """How many architectures it compiles, and how many of them at once."""
        command = edge.command()
        options = hash(command.replace(edge.outputs[0], "").replace(source, ""))
        if options not in self.widths:
            found = describe_command(command, self.directory)
            self.widths[options] = (found.architectures, found.threads) if found else (1, 1)
        return self.widths[options]

    def absolute(self, path: str) -> str:
        if path.startswith("/"):
            return path
        joined = f"{self.directory}/{path}"
        return os.path.normpath(joined) if path.startswith("..") else joined


def estimate_costs(jobs: list[SizedEdge], history: History) -> None:
    """Give each job its recorded cost, or else that of recorded files which are like it."""
    known: dict[JobClass, dict[str, Cost]] = {job.kind: {} for job in jobs}
    unknown, cut_short = [], []
    for job in jobs:
        found = history.cost_of(history.key_of(job.path))
        if found and found.finished:
            cost = found.as_job(job.threads)
            job.set_cost(cost, FROM_SHIPPED_COSTS if found.shipped else FROM_HISTORY)
            if job.kind is not LINK:  # one link says nothing about the next
                known[job.kind][job.path] = cost
        else:
            unknown.append(job)
            if found:
                cut_short.append((job, found))
    guessers = {kind: guesser(costs, _FEWEST_ALIKE) for kind, costs in known.items()}
    for job in unknown:
        if guess := guessers[job.kind](job.path):
            job.set_cost(guess, "history of their class")
    for job, found in cut_short:
        job.peak = found.size_to_plan(max(job.peak, job.kind.peak_bytes))
        job.seconds, job.basis = max(job.seconds, found.as_job(job.threads).span), _CUT_SHORT
