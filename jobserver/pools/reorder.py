"""The wrapper's derived manifest: the same build in a better order, with our own pools lifted.

    python -m jobserver.pools.reorder MANIFEST OUTPUT [--history PATH]

Run it in ninja's working directory, once MANIFEST is up to date: OUTPUT does not regenerate. It may
make the folder OUTPUT.spacers, which must last as long as ninja runs. It prints {"sources": [...]},
the compiled files in their original order, or else one line on stderr.
"""

import gc
import json
import os
import sys

from jobserver.errors import JobserverError
from jobserver.history import History
from jobserver.manifest import read_manifest, write_manifest
from jobserver.messages import say
from jobserver.pools import POOL_PREFIX
from jobserver.pools.classes import LINK
from jobserver.pools.jobs import find_jobs
from jobserver.pools.order import Order


def reorder(manifest_path: str, output: str, history: History) -> list[str]:
    manifest = read_manifest(manifest_path)
    manifest.refuse_to_overwrite(output)
    jobs = find_jobs(manifest, history)
    for name in manifest.pools:
        if name.startswith(POOL_PREFIX):
            manifest.pools[name] = 0
    order = Order(manifest, jobs)
    order.sort_edges()
    order.lengthen_chains(os.path.abspath(output + ".spacers"))
    write_manifest(manifest, output, "Reordered by jobserver, for one run of ninja.")
    return [job.path for job in jobs if job.kind is not LINK]


def main(arguments: list[str]) -> int:
    if len(arguments) != 2 and (len(arguments) != 4 or arguments[2] != "--history"):
        say("usage: python -m jobserver.pools.reorder MANIFEST OUTPUT [--history PATH]")
        return 2
    history = History.open(arguments[3] if arguments[2:] else None, read_only=True)
    try:
        sources = reorder(arguments[0], arguments[1], history)
    except (JobserverError, OSError, MemoryError) as error:
        say(str(error) or "out of memory")
        return 2
    print(json.dumps({"sources": sources}))
    return 0


if __name__ == "__main__":
    gc.disable()  # nothing here becomes garbage, and looking for some takes a third of the time
    sys.exit(main(sys.argv[1:]))
