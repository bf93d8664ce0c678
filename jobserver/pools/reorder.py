"""The wrapper's derived manifest: the same build in a better order, with our own pools lifted.

    python -m jobserver.pools.reorder MANIFEST OUTPUT [--history PATH] [--most-heavy N]

Run it in ninja's working directory, once MANIFEST is up to date: OUTPUT does not regenerate. It may
make the folder OUTPUT.spacers, which must last as long as ninja runs. It prints {"sources": [...]},
the compiled files in their original order, or else one line on stderr.
"""

import argparse
import gc
import json
import os
import sys

from jobserver.errors import JobserverError
from jobserver.history import History
from jobserver.manifest import Edge, Manifest, read_manifest, write_manifest
from jobserver.messages import say
from jobserver.pools import POOL_PREFIX
from jobserver.pools.classes import LINK
from jobserver.pools.jobs import Job, find_jobs
from jobserver.pools.order import Order

_HEAVY = 2  # a compile is heavy at this many times the median size
_HEAVY_POOL = POOL_PREFIX + "look_ahead"


def reorder(manifest_path: str, output: str, history: History, most_heavy: int = 0) -> list[str]:
    manifest = read_manifest(manifest_path)
    manifest.refuse_to_overwrite(output)
    jobs = find_jobs(manifest, history)
    for name in manifest.pools:
        if name.startswith(POOL_PREFIX):
            manifest.pools[name] = 0
    order = Order(manifest, jobs)
    order.sort_edges()
    order.lengthen_chains(os.path.abspath(output + ".spacers"))
    moves = _bound_heavy(manifest, order.compiles, most_heavy) if most_heavy > 0 else {}
    write_manifest(manifest, output, "Reordered by jobserver, for one run of ninja.", moves)
    return [job.path for job in jobs if job.kind is not LINK]


def _bound_heavy(manifest: Manifest, compiles: list[Job], most: int) -> dict[Edge, str]:
    """Keep jobs that will wait for memory from filling ninja's -j, and so shutting out the rest."""
    median = sorted(job.size for job in compiles)[len(compiles) // 2] if compiles else 0
    heavy = [job.edge for job in compiles if job.size > _HEAVY * median and job.may_change_pool]
    if len(heavy) <= most:
        return {}
    manifest.pools[_HEAVY_POOL] = most
    return dict.fromkeys(heavy, _HEAVY_POOL)


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m jobserver.pools.reorder")
    parser.add_argument("manifest")
    parser.add_argument("output")
    parser.add_argument("--history", metavar="PATH")
    parser.add_argument(
        "--most-heavy", metavar="N", type=int, default=0, help="let ninja start only N heavy jobs"
    )
    options = parser.parse_args(arguments)
    gc.disable()  # nothing here becomes garbage, and looking for some takes a third of the time
    history = History.open(options.history, read_only=True)
    try:
        sources = reorder(options.manifest, options.output, history, options.most_heavy)
    except (JobserverError, OSError, MemoryError) as error:
        say(str(error) or "out of memory")
        return 2
    print(json.dumps({"sources": sources}))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
