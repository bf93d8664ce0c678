"""Checks the rule that a build which passes one job at a time under a limit passes under us.

    python -m tools.fits --runs 200
    python -m tools.fits --seed 17 --runs 1

Each seed is a build of real compiles and links, under make or ninja. We find the least limit at
which each of its jobs passes unwrapped, add the allowance to the largest, and run the build wrapped
at a wide cap. It must pass with the same outputs, and with no kernel kill. It needs root.
"""

import argparse
import filecmp
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tools.cgroups import MemoryCgroup

ALLOWANCE_MIB = 60
_PRECISION_MIB = 4
_SECONDS = 600
_SIZES = (1, 2, 3)


def _templates(depth: int) -> str:
    return (
        "template<int D, long P> struct N { enum { v = N<D-1, P*2>::v | N<D-1, P*2+1>::v }; };\n"
        "template<long P> struct N<0, P> { enum { v = 1 }; };\n"
        f"int f() {{ return N<{depth}, 1>::v; }}\n"
    )


def _strings(count: int) -> str:
    return "".join(f'const char *entry_of_a_table_{n} = "text {n}";\n' for n in range(count))


class Kind(NamedTuple):
    """`prepare` makes NAME.in from NAME.SUFFIX beforehand, for a link."""

    needs: str
    suffix: str
    source: Callable[[int], str]  # of a size
    command: str
    prepare: str = ""


KINDS = {
    "gcc": Kind("g++", "cpp", lambda size: _templates(10 + size), "g++ -c {0}.cpp"),
    "clang": Kind("clang++", "cpp", lambda size: _templates(10 + size), "clang++ -c {0}.cpp"),
    "nvcc": Kind("nvcc", "cu", lambda size: _templates(9 + size), "nvcc -cubin {0}.cu"),
    "gcc-lto": Kind(
        *("gcc", "c", lambda size: _strings(3000 * size)),
        *("gcc -flto=auto -shared {0}.in", "gcc -flto -fPIC -c {0}.c"),
    ),
    "thinlto": Kind(
        *("ld.lld", "c", lambda size: _strings(6000 * size)),
        *("clang -flto=thin -fuse-ld=lld -shared {0}.in", "clang -flto=thin -fPIC -c {0}.c"),
    ),
    "mold": Kind(
        *("mold", "c", lambda size: _strings(30000 * size)),
        *("gcc -fuse-ld=mold -shared {0}.in", "gcc -fPIC -c {0}.c"),
    ),
}


class Jobs:
    """Makes each kind and size of job once, and knows its least limit and its output."""

    def __init__(self, folder: Path, cgroup: type[MemoryCgroup] = MemoryCgroup) -> None:
        self.folder, self.cgroup = folder, cgroup
        self._least: dict[str, int] = {}

    def command(self, kind: str, size: int) -> str:
        return KINDS[kind].command.format(self.folder / f"{kind}{size}")

    def least_mib(self, kind: str, size: int) -> int:
        if (name := f"{kind}{size}") not in self._least:
            row = KINDS[kind]
            (self.folder / f"{name}.{row.suffix}").write_text(row.source(size))
            lines = [f"{row.prepare.format(name)} -o {name}.in"] * bool(row.prepare)
            # Outside any limit, so that the tools' own files are cached at another's expense.
            for line in (*lines, f"{self.command(kind, size)} -o {name}.expected"):
                subprocess.run(line, shell=True, cwd=self.folder, check=True)
            self._least[name] = self._search(f"{self.command(kind, size)} -o {name}.tried")
        return self._least[name]

    def _search(self, line: str) -> int:
        failing, passing = 0, 64
        while not self._passes(line, passing):
            failing, passing = passing, passing * 2
        while passing - failing > _PRECISION_MIB:
            middle = (failing + passing) // 2
            if self._passes(line, middle):
                passing = middle
            else:
                failing = middle
        return passing

    def _passes(self, line: str, mib: int) -> bool:
        with self.cgroup(mib) as cgroup:
            return not _run(["sh", "-c", line], self.folder, cgroup).returncode


def _run(command: list[str], root: Path, cgroup: MemoryCgroup) -> subprocess.CompletedProcess[str]:
    (root / "tmp").mkdir(exist_ok=True)
    private = dict.fromkeys(("XDG_CACHE_HOME", "XDG_STATE_HOME"), str(root))
    return subprocess.run(
        command,
        cwd=root,
        env=os.environ | private | {"TMPDIR": str(root / "tmp")},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=_SECONDS,
        preexec_fn=cgroup.enter,
    )


def faults_of(seed: int, jobs: Jobs) -> list[str]:
    """Empty if the rule holds for this seed. Each kind is the main one of every sixth seed."""
    rng = random.Random(seed)
    main = list(KINDS)[seed % len(KINDS)]
    kinds = [main] * rng.randint(3, 4) + rng.sample(list(KINDS), rng.randint(0, 2))
    chosen = [(kind, rng.choice(_SIZES)) for kind in rng.sample(kinds, len(kinds))]
    limit = max(jobs.least_mib(*job) for job in chosen) + ALLOWANCE_MIB
    lines = {f"out{n}": f"{jobs.command(*job)} -o out{n}" for n, job in enumerate(chosen)}

    root = jobs.folder / str(seed)
    root.mkdir()
    rules = "".join(f"{name}:; {line}\n" for name, line in lines.items())
    (root / "Makefile").write_text(f"all: {' '.join(lines)}\n{rules}")
    edges = "".join(f"build {name}: run\n  line = {line}\n" for name, line in lines.items())
    (root / "build.ninja").write_text(f"rule run\n  command = $line\n{edges}")
    command = ["--cpus", str(rng.choice([4, 8, 16, 64])), *rng.choice([["make", "-j"], ["ninja"]])]

    limit_time = ["--time-limit", f"{_SECONDS // 2}s"]  # so that a hang is a fault like any other
    with jobs.cgroup(limit) as cgroup:
        build = _run([sys.executable, "-m", "jobserver", "-v", *limit_time, *command], root, cgroup)
        faults = [f"{kills} kernel kills"] if (kills := cgroup.oom_kills()) else []
    if build.returncode or "internal error" in build.stdout:
        faults.append(f"status {build.returncode}: {build.stdout[-1500:]}")
    for name, (kind, size) in zip(lines, chosen, strict=True):
        expected = jobs.folder / f"{kind}{size}.expected"
        if not (build.returncode or filecmp.cmp(root / name, expected, shallow=False)):
            faults.append(f"{name} differs")
    faults += (f"{path.name} is left in TMPDIR" for path in (root / "tmp").iterdir())
    shutil.rmtree(root)
    return [f"seed {seed}, {' '.join(command)}, {limit} MiB, {chosen}: {each}" for each in faults]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--runs", type=int, default=len(KINDS))
    parser.add_argument("--seed", type=int, default=0, help="the first")
    options = parser.parse_args()
    if missing := [kind.needs for kind in KINDS.values() if not shutil.which(kind.needs)]:
        parser.error(f"{', '.join(missing)} must be on PATH")
    failed = 0
    with tempfile.TemporaryDirectory() as folder:
        jobs = Jobs(Path(folder))
        for seed in range(options.seed, options.seed + options.runs):
            if faults := faults_of(seed, jobs):
                failed += 1
                print(*faults, sep="\n", flush=True)
    print(f"{options.runs - failed} of {options.runs} builds passed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
