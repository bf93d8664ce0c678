"""Tells the wrapper ninja's own order, and derives a manifest with a better one and no pools.

    python -m jobserver.ninja.reorder FILE

FILE holds a `ReorderRequest` as JSON. Run it in ninja's working directory, once the manifest is up
to date: the derived one does not regenerate. It may make the folder DERIVED.spacers, which must
last as long as ninja runs. It prints one line on stderr if it fails, and else a JSON object:

    places   the rows of `Places`, in hexadecimal
    restart  whether ninja should start again, on the derived manifest
"""

import json
import os
import sys

from jobserver.costs.classes import LINK, C
from jobserver.costs.history import History
from jobserver.errors import JobserverError
from jobserver.messages import say
from jobserver.ninja import POOL_PREFIX, ROLES
from jobserver.ninja.jobs import (
    FROM_HISTORY,
    FROM_SHIPPED_COSTS,
    SizedEdge,
    estimate_costs,
    find_jobs,
)
from jobserver.ninja.manifest.model import Edge, Manifest
from jobserver.ninja.manifest.reader import read_manifest
from jobserver.ninja.manifest.writer import write_manifest
from jobserver.ninja.order import EdgeOrder
from jobserver.ninja.places import Places
from jobserver.ninja.request import ReorderRequest
from jobserver.ninja.restart import why_not_restart
from jobserver.system.executables import contains
from jobserver.system.subprocesses import OUT_OF_MEMORY

_HEAVY = 2  # a compile is heavy at this many times the median size
_HEAVY_POOL = POOL_PREFIX + "look_ahead"
# Among compiles this short, a better order gains no more than starting ninja again costs.
_SHORT_SECONDS = 0.5
_SHORT_C_BYTES = 32 << 10  # unlike C++, a C file's size tells how long it takes
_MOST_SHORT = 1000  # behind more short compiles than this, a sub-build would start late


def reorder(order: EdgeOrder, output: str, most_heavy: int, by_chains: bool) -> None:
    manifest = order.manifest
    manifest.refuse_to_overwrite(output)
    for name in manifest.pools:
        if name.startswith(POOL_PREFIX):
            manifest.pools[name] = 0
    order.sort_edges()
    if by_chains:
        order.lengthen_chains(os.path.abspath(output + ".spacers"))
    moves = _bound_waiting(order, most_heavy) if most_heavy > 0 else {}
    write_manifest(manifest, output, "Reordered by jobserver, for one run of ninja.", moves)


def _is_useful(manifest: Manifest, compiles: list[SizedEdge]) -> bool:
    has_our_pools = any(name.startswith(POOL_PREFIX) for name in manifest.pools)
    return has_our_pools or len(compiles) > _MOST_SHORT or not all(map(_is_short, compiles))


def _is_short(job: SizedEdge) -> bool:
    if job.basis in (FROM_HISTORY, FROM_SHIPPED_COSTS):
        return job.seconds < _SHORT_SECONDS
    try:
        return job.kind is C and os.path.getsize(job.path) < _SHORT_C_BYTES
    except (OSError, ValueError):  # it has yet to be generated
        return False


def _bound_waiting(order: EdgeOrder, most: int) -> dict[Edge, str]:
    """Put compiles that may wait for memory or a step in a pool, or they could fill ninja's -j."""
    compiles = order.compiles
    median = sorted(job.size for job in compiles)[len(compiles) // 2] if compiles else 0
    heavy = {job.edge for job in compiles if job.size > _HEAVY * median and job.may_change_pool}
    if len(heavy | order.early) <= most:
        return {}
    order.manifest.pools[_HEAVY_POOL] = most
    return dict.fromkeys(heavy | order.early, _HEAVY_POOL)


def _answer(request: ReorderRequest, history: History) -> dict[str, object]:
    manifest = read_manifest(request.manifest)
    jobs = find_jobs(manifest)
    compiles = [job for job in jobs if job.kind is not LINK and request.derived]
    estimate_costs(jobs if request.derived else [], history)
    failed = [job for job in compiles if history.failed_last_time(history.key_of(job.path))]
    by_chains = bool(contains(request.exe, b"ComputeCriticalPath"))
    order = EdgeOrder(manifest, jobs, failed, request.targets, request.steps_run, by_chains)
    places, restart = Places(), False
    for rank, (edge, stretch) in enumerate(order.stretches.items()):
        places.add(edge.command(), rank, stretch, ROLES.index(order.roles[edge]))
    if compiles and not (failed or _is_useful(manifest, compiles)):
        say("every compile is short, so ninja keeps its own order")
    elif request.derived:
        reorder(order, request.derived, request.most_heavy, by_chains)
        if reason := why_not_restart(manifest, request):
            say(f"ninja keeps its own order and pools: {reason}")
        restart = bool(compiles) and not reason
    return {"places": places.rows.hex(), "restart": restart}


def main(arguments: list[str]) -> int:
    try:
        with open(arguments[0]) as file:
            request = ReorderRequest(*json.load(file))
        history = History.open(request.history, read_only=True, quiet=True)  # the wrapper warns
        print(json.dumps(_answer(request, history)))
        return 0
    except (JobserverError, OSError) as error:
        problem = str(error)
    except OUT_OF_MEMORY:
        problem = "ninja keeps its own order: its manifest is too large for our share of memory"
    say(problem)
    return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
