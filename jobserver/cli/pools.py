"""`jobserver pools`: ninja pools that keep a bare `ninja` inside the memory."""

import argparse
import json
import os
import re
import shlex
import sys

from jobserver.cli import no_garbage_collection
from jobserver.costs.history import History
from jobserver.errors import JobserverError
from jobserver.messages import printable, say
from jobserver.ninja.jobs import estimate_costs, find_jobs
from jobserver.ninja.manifest.reader import read_manifest
from jobserver.ninja.pools import explain
from jobserver.ninja.pools.derive import refuse_derived, write_pooled
from jobserver.ninja.pools.plan import plan_pools
from jobserver.ninja.pools.sizes import SizeRule, apply_declared_sizes, apply_size_rules
from jobserver.system.limits import memory_limit
from jobserver.system.limits.chosen import choose_cpus, choose_memory

_MAKEFILE = re.compile(r"(?:GNUm|M|m)akefile(?:\.(?:am|in))?|.*\.ma?ke?")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="jobserver pools",
        description="Show the ninja pools that keep a build inside its memory, and why. "
        "The manifest itself is never changed.",
    )
    add = parser.add_argument
    add("manifest", nargs="?", default=".", help="a build.ninja, or its folder (default: here)")
    add("-o", "--output", metavar="FILE", help="write a manifest with the pools, for `ninja -f`")
    add(
        "-C", dest="directory", metavar="DIR", help="where ninja runs, if not the manifest's folder"
    )
    add("-j", "--cpus", metavar="N", help="plan for this many CPUs")
    add("--memory", metavar="SIZE", help="plan for this much memory, such as 64G or 80%%")
    add("--history", metavar="PATH", help="the history to take sizes from")
    add(
        "--size",
        action="append",
        default=[],
        metavar="PATTERN=SIZE",
        help="the memory that matching files take, as in '*/gemm/*.cu=8G'; may be repeated",
    )
    add("--json", action="store_true", help="print one JSON object")
    add("--regenerate", action="store_true", help=argparse.SUPPRESS)
    return parser


def _manifest_at(path: str) -> str:
    if os.path.isdir(path):
        names = ("build.ninja", "GNUmakefile", "makefile", "Makefile")
        paths = [os.path.join(path, name) for name in names]
        path = next(filter(os.path.exists, paths), paths[0])
    if _MAKEFILE.fullmatch(os.path.basename(path)):
        raise JobserverError(
            f"{path} is a Makefile, and `jobserver pools` reads only ninja files. Build with "
            "`jobserver make -j`, or configure for ninja, as with `cmake -G Ninja`."
        )
    return path


@no_garbage_collection()
def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    rules = [SizeRule.parse(text) for text in options.size]
    cpus = choose_cpus(options.cpus).count
    memory = choose_memory(options.memory).cap_bytes or max(1, memory_limit().free_bytes)
    history = History.open(options.history, read_only=True)
    path = _manifest_at(options.manifest)
    directory = options.directory or os.path.dirname(path) or "."
    manifest = read_manifest(os.path.relpath(path or ".", directory), directory)
    refuse_derived(manifest)

    jobs = find_jobs(manifest)
    estimate_costs(jobs, history)
    apply_declared_sizes(manifest, jobs)
    # A file that left the project is no reason to stop a build that regenerates.
    sized = jobs + apply_size_rules(manifest, jobs, rules, must_match=not options.regenerate)
    plan = plan_pools(sized, manifest.pools, cpus, memory)
    steps = sum(not edge.is_phony for edge in manifest.edges)
    unpooled = steps - sum(len(pool.jobs) for pool in plan.pools)

    if options.output:
        output = os.path.relpath(options.output, directory)
        again = [sys.executable, "-m", "jobserver", "pools", "--regenerate", f"--cpus={cpus}"]
        again += [f"--memory={memory}B", f"--history={history.path}", f"--output={output}"]
        again += [*(f"--size={text}" for text in options.size), "-C", ".", "--", manifest.files[0]]
        write_pooled(manifest, jobs, plan, options.output, again)
    if not options.regenerate:
        facts = explain.plan_as_json(plan, cpus, memory, unpooled)
        print(json.dumps(facts, indent=2) if options.json else explain.describe(facts))
        if options.output and not options.json:
            print(printable("Build with: " + shlex.join(["ninja", "-C", directory, "-f", output])))
    if problem := explain.why_over_budget(plan):
        say(f"warning: {problem}")
    return 0
