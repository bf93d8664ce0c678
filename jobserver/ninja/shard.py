"""Writes a manifest whose one target is a shard's share of a build.

    python -m jobserver.ninja.shard < REQUEST

Run it in ninja's working directory. The request is a `ShardRequest` as JSON. It prints each shard's
load afterwards as JSON, or null if there is nothing to compile, or else one line on stderr.
"""

import json
import re
import sys

from jobserver.costs.classes import LINK
from jobserver.costs.history import History
from jobserver.costs.split import split
from jobserver.errors import JobserverError
from jobserver.ninja.jobs import estimate_costs, find_jobs
from jobserver.ninja.manifest.dirty import needed_edges
from jobserver.ninja.manifest.model import Edge, Manifest
from jobserver.ninja.manifest.reader import read_manifest
from jobserver.ninja.manifest.syntax import mask_path, spell
from jobserver.ninja.request import SHARD_TARGET, ShardRequest

_SUB_BUILD = re.compile(r"(?:^|[ /])(?:g?make|ninja|cmake --build) ")


def _share(request: ShardRequest, history: History) -> list[Edge] | None:
    manifest = read_manifest(request.manifest)
    needed = needed_edges(manifest, request.targets)
    wanted = set(needed)
    compiles = [job for job in find_jobs(manifest) if job.kind is not LINK and job.edge in wanted]
    if not compiles:
        return None
    estimate_costs(compiles, history)
    # Every shard builds these anyway: the generators, and the tools that they run.
    common = set(needed_edges(manifest, _inputs(manifest, [job.edge for job in compiles])))
    seconds = {job.edge: job.seconds * job.threads for job in compiles if job.edge not in common}
    names = {job.edge: history.key_of(job.path) for job in compiles}
    longest = max(seconds.values(), default=1.0)
    for edge in needed:
        if edge not in common and edge not in names and _is_sub_build(manifest, edge, seconds):
            seconds[edge], names[edge] = longest, edge.outputs[0]
    edges = list(seconds)
    shares = split([(names[edge], seconds[edge]) for edge in edges], request.loads)
    return [edges[index] for index in shares[request.shard]]


def _inputs(manifest: Manifest, edges: list[Edge]) -> list[str]:
    """Those that other edges make. Never empty, as `needed_edges` would take the defaults."""
    made = {path for edge in edges for path in edge.dependencies() if path in manifest.producers}
    return list(made) or [SHARD_TARGET]


def _is_sub_build(manifest: Manifest, edge: Edge, shared_out: dict[Edge, float]) -> bool:
    """One that needs other shards' objects is left for the last job."""
    if edge.is_phony or not _SUB_BUILD.search(f"{edge.command()} "):
        return False
    return shared_out.keys().isdisjoint(needed_edges(manifest, _inputs(manifest, [edge])))


def main(_arguments: list[str]) -> int:
    request = ShardRequest(*json.load(sys.stdin))
    try:
        share = _share(request, History.open(request.history, read_only=True, quiet=True))
        outputs = " ".join(spell(mask_path(edge.outputs[0])) for edge in share or ())
        with open(request.derived, "w", errors="surrogateescape") as file:
            file.write(f"include {spell(mask_path(request.manifest))}\n")
            file.write(f"build {SHARD_TARGET}: phony {outputs}\n")
    except (JobserverError, OSError) as error:
        print(error, file=sys.stderr)
        return 2
    print(json.dumps(None if share is None else request.loads))
    return 0
