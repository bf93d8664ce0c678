"""Sizes that the user states: with --size, or with jobserver_heavy() in a CMake project."""

import fnmatch
import os
import re
from typing import NamedTuple

from jobserver.costs.classes import JobClass
from jobserver.errors import JobserverError
from jobserver.ninja import CMAKE_MARKER
from jobserver.ninja.jobs import FROM_HISTORY, SizedEdge
from jobserver.ninja.manifest.model import Manifest
from jobserver.system.limits.chosen import Given
from jobserver.units import parse_size

STEP = JobClass("other step", 1, 60)

_DECLARED_SOURCE = re.compile(r"^heavy ([1-9][0-9]{0,8})M (.+)$", re.MULTILINE)
_DECLARED_LINK_POOL = re.compile(r"jobserver_link_([1-9][0-9]{0,8})M")


class SizeRule(NamedTuple):
    """One --size PATTERN=SIZE."""

    pattern: str
    peak_bytes: int

    @classmethod
    def parse(cls, text: str) -> "SizeRule":
        pattern, _, size = text.rpartition("=")
        if not pattern.strip():
            raise JobserverError(f"--size: {text!r} is not PATTERN=SIZE, as in '*/gemm/*.cu=8G'")
        return cls(pattern.strip(), Given("--size", size).parse(parse_size))


def apply_declared_sizes(manifest: Manifest, jobs: list[SizedEdge]) -> None:
    """Use the sizes of jobserver_heavy() for jobs that have no history of their own."""
    try:
        with open(os.path.join(manifest.directory, CMAKE_MARKER), "rb") as file:
            found = _DECLARED_SOURCE.findall(os.fsdecode(file.read()))
    except OSError:
        return
    sources = {path: mib for mib, path in found}
    for job in jobs:
        link = _DECLARED_LINK_POOL.fullmatch(job.edge.pool)
        if job.basis != FROM_HISTORY and (mib := link[1] if link else sources.get(job.path)):
            job.peak, job.basis = int(mib) << 20, "jobserver_heavy()"


def apply_size_rules(
    manifest: Manifest, jobs: list[SizedEdge], rules: list[SizeRule], must_match: bool
) -> list[SizedEdge]:
    """Size the jobs that match, the last rule winning. Return the other edges that match."""
    if not rules:
        return []
    known = {job.edge for job in jobs}
    steps = [
        SizedEdge(edge, STEP, os.path.normpath(os.path.join(manifest.directory, edge.outputs[0])))
        for edge in manifest.edges
        if edge not in known and not edge.is_phony
    ]
    sized = set()
    for rule in rules:
        matches = re.compile(fnmatch.translate("*/" + rule.pattern.removeprefix("./").lstrip("/")))
        chosen = [job for job in (*jobs, *steps) if matches.match(job.path)]
        if must_match and not chosen:
            raise JobserverError(
                f"--size: {rule.pattern!r} matches no compiled source, and no output of a link or "
                "another step; a pattern must match whole names at the end of the path"
            )
        for job in chosen:
            job.peak, job.basis = rule.peak_bytes, f"--size {rule.pattern}"
        sized.update(chosen)
    return [step for step in steps if step in sized]
