"""Write the pooled manifest that a user keeps, and runs with `ninja -f`."""

import os
import shlex

from jobserver.errors import JobserverError
from jobserver.ninja.jobs import SizedEdge
from jobserver.ninja.manifest.model import PHONY, Manifest
from jobserver.ninja.manifest.writer import write_manifest
from jobserver.ninja.order import EdgeOrder
from jobserver.ninja.pools.plan import PoolPlan

_REGENERATE = "jobserver.regenerate"
_COMMENT = "Made by `jobserver pools`, and made again when the original changes. Do not edit."


def refuse_derived(manifest: Manifest) -> None:
    if _REGENERATE in manifest.scopes[0].rules:
        raise JobserverError(f"{manifest.files[0]} was made by jobserver pools; name the original")


def write_pooled(
    manifest: Manifest, jobs: list[SizedEdge], plan: PoolPlan, output: str, command: list[str]
) -> None:
    """`command` writes `output` again, when it is run in ninja's directory."""
    manifest.refuse_to_overwrite(output)
    _refuse_foreign_file(output)
    new_pools = [pool for pool in plan.pools if not pool.kept]
    manifest.pools.update((pool.name, pool.depth) for pool in new_pools)
    EdgeOrder(manifest, jobs).sort_edges()
    _add_regeneration(manifest, output, command)
    moves = {job.edge: pool.name for pool in new_pools for job in pool.jobs}
    write_manifest(manifest, output, _COMMENT, moves)


def _refuse_foreign_file(output: str) -> None:
    if not os.path.exists(output):
        return
    try:
        if os.path.isfile(output):
            with open(output, "rb") as file:
                if file.readline(200).strip() in (b"", f"# {_COMMENT}".encode()):
                    return
    except OSError as error:
        raise JobserverError(f"cannot replace {output}: {error.strerror}") from None
    raise JobserverError(f"{output} was not made by jobserver pools; remove it or name another")


def _add_regeneration(manifest: Manifest, output: str, command: list[str]) -> None:
    """ninja first updates only the file that -f names, so that file must depend on the original.

    It looks that file up by its spelling, so both the relative and the absolute one are outputs.
    """
    spellings = [os.path.relpath(output, manifest.directory), os.path.abspath(output)]
    if any(spelling in manifest.producers for spelling in spellings):
        raise JobserverError(f"the build itself writes {output}; name another file")
    originals = list(dict.fromkeys(map(os.path.normpath, manifest.files)))
    for path in originals:
        if path not in manifest.producers:
            manifest.add_edge(PHONY, [path], [])  # so that it may vanish
    rule = manifest.add_rule(
        _REGENERATE, command=shlex.join(command), description="Assigning pools", generator="1"
    )
    manifest.add_edge(rule, spellings, originals)
