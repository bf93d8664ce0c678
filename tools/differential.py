"""Runs seeded random builds with and without the wrapper, and compares the results.

    python -m tools.differential --runs 1000 --memory-faults --parallel 12
    python -m tools.differential --seed 17 --runs 1 --keep failed
    python -m tools.differential --jobserver other/bin/jobserver

The outputs, the exit status and how often each step ran must be the same. A seed and
--memory-faults fix the build; the timing is the machine's.
"""

import argparse
import contextlib
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import psutil

from tools.cgroups import MemoryCgroup
from tools.random_builds import LIMIT_MIB, RandomBuild, impossible_kinds
from tools.standin import build_toolchain

JOBSERVER = (sys.executable, "-m", "jobserver", "-v")
HANG_SECONDS = 60  # with no new step; on a busy machine a whole build may take longer


class Result(NamedTuple):
    status: int | None  # None if it hung
    runs: Counter[str]  # by step
    outputs: dict[str, bytes]


def run_build(
    build: RandomBuild, root: Path, wrapper: Sequence[str] = (), cgroup: MemoryCgroup | None = None
) -> Result:
    """Builds in the new folder `root`, and leaves what the build printed in root/log."""
    environment = {"PATH": os.environ["PATH"], "DIFFERENTIAL_ROOT": str(root)}
    environment |= dict.fromkeys(("HOME", "TMPDIR"), str(root))
    if wrapper and build.history:
        _leave_history(build, root, wrapper, environment)
    build.write(root, faults=bool(wrapper))
    (root / "ran").touch()
    command = [*wrapper, *build.wrapper_options] if wrapper else []
    with (root / "log").open("w") as log:
        process = subprocess.Popen(
            command + build.command,
            cwd=root,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            preexec_fn=cgroup.enter if cgroup else None,
        )
    status, begun = None, 0
    try:
        while status is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = process.wait(HANG_SECONDS)
            before, begun = begun, (root / "ran").stat().st_size
            if begun == before:
                break
    finally:
        if status is None:
            _kill_processes_of(root)
            process.wait()
    outputs = {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*.out*")}
    return Result(status, Counter((root / "ran").read_text().split()), outputs)


def _leave_history(
    build: RandomBuild, root: Path, wrapper: Sequence[str], environment: dict[str, str]
) -> None:
    for name, script in build.history.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(script)
    line = "; ".join(f"{build.toolchain}/g++ -c {name} -o /dev/null" for name in build.history)
    command = [*wrapper, "sh", "-c", line]
    subprocess.run(command, cwd=root, env=environment, capture_output=True, check=True)


def _kill_processes_of(root: Path) -> None:
    """By their environment, since ninja's jobs leave the process group."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("DIFFERENTIAL_ROOT") == str(root):
                process.kill()


def differences(plain: Result, wrapped: Result) -> list[str]:
    if None in (plain.status, wrapped.status):
        return [f"it hung {'without' if plain.status is None else 'under'} the wrapper"]
    found = []
    if plain.status != wrapped.status:
        found.append(f"exit status {wrapped.status}, not {plain.status}")
    for step in sorted(plain.runs | wrapped.runs):
        if plain.runs[step] != wrapped.runs[step]:
            found.append(f"{step} ran {wrapped.runs[step]} times, not {plain.runs[step]}")
    for name in sorted(plain.outputs | wrapped.outputs):
        if plain.outputs.get(name) != wrapped.outputs.get(name):
            found.append(f"{name} {'differs' if name in wrapped.outputs else 'is missing'}")
    return found


def compare(
    build: RandomBuild,
    root: Path,
    wrapper: Sequence[str] = JOBSERVER,
    cgroup: MemoryCgroup | None = None,
) -> list[str]:
    """What the wrapper changed. Only the wrapped build is in `cgroup`, and has to fit it."""
    plain = run_build(build, root / "plain")
    return differences(plain, run_build(build, root / "wrapped", wrapper, cgroup))


class Verdict(NamedTuple):
    line: str  # on the differences, if there are any
    kinds: set[str]  # of the steps that differ, where that is known
    kernel_kills: int


def _try_seed(options: argparse.Namespace, scratch: Path, seed: int) -> Verdict:
    build = RandomBuild(seed, scratch / "bin", options.memory_faults)
    root, kills = scratch / str(seed), 0
    wrapper = (options.jobserver, "-v") if options.jobserver else JOBSERVER
    if options.control:
        found = compare(build, root, wrapper=())
    elif options.memory_faults:
        with MemoryCgroup(LIMIT_MIB) as cgroup:
            found, kills = compare(build, root, wrapper, cgroup), cgroup.oom_kills()
    else:
        found = compare(build, root, wrapper)
    if not found:
        shutil.rmtree(root, ignore_errors=True)
        return Verdict("", set(), kills)
    command = " ".join(["jobserver", *build.wrapper_options, *build.command])
    more = f"; and {len(found) - 3} more" * (len(found) > 3)
    # Of a step that never ran, the output is missing too, but the fault is another's.
    ran = {f"{os.path.normpath(step)}.out" for step in (root / "wrapped/ran").read_text().split()}
    outputs = ran & {difference.split()[0] for difference in found}
    kinds = {build.kind_of[name] for name in outputs if name in build.kind_of} or {"other"}
    return Verdict(f"seed {seed} ({command}): {'; '.join(found[:3])}{more}", kinds, kills)


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--runs", type=int, default=20)
    add("--seed", type=int, default=1, help="of the first run")
    add("--parallel", type=int, default=1, metavar="N", help="seeds at once")
    add("--memory-faults", action="store_true", help="add a tight cgroup and refused allocations")
    add("--control", action="store_true", help="compare two builds without the wrapper")
    add("--jobserver", type=os.path.abspath, metavar="PATH", help="try another installation")
    add("--keep", type=Path, metavar="DIR", help="leave the failed builds in this new folder")
    options = parser.parse_args()
    if options.runs < 1 or options.parallel < 1:
        parser.error("--runs and --parallel must be at least 1")
    if options.keep and options.keep.exists():
        parser.error(f"--keep: {options.keep} exists already; name a new folder")
    return options


def main() -> int:
    options = _parse_options()
    failed = kernel_kills = 0
    by_kind: Counter[str] = Counter()
    if left_out := impossible_kinds():
        print(f"Left out, for want of the tool or of root: {', '.join(sorted(left_out))}")
    with tempfile.TemporaryDirectory() as temporary, ProcessPoolExecutor(options.parallel) as pool:
        scratch = (options.keep or Path(temporary)).resolve()
        build_toolchain(scratch / "bin")
        seeds = range(options.seed, options.seed + options.runs)
        for line, kinds, kills in pool.map(functools.partial(_try_seed, options, scratch), seeds):
            kernel_kills += kills
            by_kind.update(kinds)
            if line:
                failed += 1
                print(line, flush=True)
    kills_note = f", with {kernel_kills} kernel kills" * options.memory_faults
    print(f"{options.runs - failed} of {options.runs} builds gave the same result{kills_note}")
    if failed:
        print("By kind:", ", ".join(f"{kind} {count}" for kind, count in by_kind.most_common()))
        faults = " --memory-faults" * options.memory_faults
        print(f"To look at one: python -m tools.differential --runs 1{faults} --keep DIR --seed N")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
