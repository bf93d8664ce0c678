"""Seeded builds with random graphs, curves, wrong forecasts, failed allocations and neighbours.

    python -m tools.chaos --runs 200

Each runs under a real memory cgroup, and must end with the right outputs, no kernel kill and no
process left. A seed fixes the scenario; the timing is the machine's.
"""

import argparse
import contextlib
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from jobserver.costs.curve import Curve
from jobserver.costs.history import History
from jobserver.costs.records import Record, Variant
from tools.cgroups import MemoryCgroup
from tools.standin import build_toolchain

_TOOLS_MIB = 40  # for the wrapper, the build tool and the shells
_HANG_SECONDS = 90
_DRIVERS = ("g++", "g++ -pipe", "nvcc --threads 2")


class Scenario:
    def __init__(self, seed: int, root: Path, toolchain: Path) -> None:
        self._rng = rng = random.Random(seed)
        self._root, self._toolchain = root, toolchain
        self._mib = rng.randint(150, 400)
        self.limit_mib = self._mib + _TOOLS_MIB
        self._cpus = rng.randint(1, 8)
        self._tool = rng.choice(["ninja", "make"])
        self._scripts = {f"f{n}.cpp": self._script() for n in range(rng.randint(5, 14))}
        self._neighbour_at = rng.uniform(0.0, 1.0) if rng.random() < 0.5 else None
        self._write_tree()
        self._write_wrong_history()

    def _script(self) -> str:
        rng = self._rng
        peak = self._mib * rng.choice([0.05, 0.2, 0.45, 0.7])
        steps = [
            f"to {peak * rng.uniform(0.1, 1):.0f} {rng.uniform(0.15, 0.35):.2f}"
            for _ in range(rng.randint(1, 3))
        ]
        return " ".join([*steps, rng.choice([*[""] * 5, "starve-once"])])

    def _write_tree(self) -> None:
        rng, names = self._rng, list(self._scripts)
        ninja = "rule run\n  command = $line\n"
        make = f"all: {' '.join(f'{name}.o' for name in names)}\n"
        for index, name in enumerate(names):
            (self._root / name).write_text(self._scripts[name])
            needs = [earlier for earlier in names[:index] if rng.random() < 0.1]
            inputs = " ".join([name, *(f"{need}.o" for need in needs)])
            checks = "".join(f"cmp {need} {need}.o && " for need in needs)
            line = f"{checks}{self._toolchain}/{rng.choice(_DRIVERS)} -c {name} -o {name}.o"
            ninja += f"build {name}.o: run {inputs}\n  line = {line}\n"
            make += f"{name}.o: {inputs}\n\t@{line}\n"
        neighbour = self._mib * rng.uniform(0.2, 0.5)
        files = {"build.ninja": ninja, "Makefile": make, "setup.py": ""}
        files["neighbour"] = f"to {neighbour:.0f} 0.4 to {neighbour:.0f} {rng.uniform(0.1, 1):.2f}"
        for name, text in files.items():
            (self._root / name).write_text(text)

    def _write_wrong_history(self) -> None:
        rng = self._rng
        with contextlib.closing(History(str(self._root / "jobserver/history.sqlite"))) as history:
            for name in rng.sample(list(self._scripts), rng.randint(0, len(self._scripts))):
                peak = self._mib * 2**20 * rng.choice([0.01, 0.1, 0.5, 2])
                guess = Curve((0.0, rng.uniform(0.05, 2)), (0.0, peak))
                for tool in ("cc1plus", "cicc"):
                    history.add(Record(name, tool, Variant(), guess))

    def faults(self, cgroup: MemoryCgroup) -> list[str]:
        """Runs the build, and returns what went wrong."""
        root = self._root
        environment = os.environ | {"STANDIN_LOG": str(root / "standin.log")}
        environment |= {f"XDG_{kind}_HOME": str(root) for kind in ("CACHE", "STATE")}
        command = [
            sys.executable,
            "-m",
            "jobserver",
            "-v",
            f"--cpus={self._cpus}",
            *([self._tool, "-j2"] if self._tool == "make" else [self._tool]),
            "-j9",
        ]
        with (root / "output").open("w") as output:
            build = subprocess.Popen(
                command,
                cwd=root,
                env=environment,
                stdout=output,
                stderr=output,
                preexec_fn=cgroup.enter,
            )
        neighbour = self._disturb(build, cgroup)
        wrong = [name for name, script in self._scripts.items() if self._output(name) != script]
        checks = {
            f"the build ended with {build.poll()} (None is a hang)": build.poll() != 0,
            "the neighbour died": neighbour is not None and neighbour.wait() != 0,
            "the kernel killed a process": cgroup.oom_kills() > 0,
            f"wrong output for {', '.join(wrong)}": bool(wrong),
            "a process was left": not _empties(cgroup),
        }
        return [fault for fault, happened in checks.items() if happened]

    def _disturb(
        self, build: "subprocess.Popen[bytes]", cgroup: MemoryCgroup
    ) -> "subprocess.Popen[bytes] | None":
        began, neighbour = time.monotonic(), None
        while build.poll() is None and (now := time.monotonic() - began) < _HANG_SECONDS:
            if self._neighbour_at is not None and now > self._neighbour_at and not neighbour:
                command = [str(self._toolchain / "work"), "neighbour"]
                neighbour = subprocess.Popen(command, cwd=self._root, preexec_fn=cgroup.enter)
            time.sleep(0.02)
        return neighbour

    def _output(self, name: str) -> str | None:
        path = self._root / f"{name}.o"
        return path.read_text() if path.exists() else None


def _empties(cgroup: MemoryCgroup) -> bool:
    deadline = time.monotonic() + 2
    while cgroup.pids() and time.monotonic() < deadline:
        time.sleep(0.01)
    return not cgroup.pids()


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1, help="of the first run")
    options = parser.parse_args()
    failed = 0
    with tempfile.TemporaryDirectory(prefix="chaos-") as scratch:
        toolchain = build_toolchain(Path(scratch, "bin"))
        for seed in range(options.seed, options.seed + options.runs):
            root = Path(scratch, str(seed))
            root.mkdir()
            scenario = Scenario(seed, root, toolchain)
            with MemoryCgroup(scenario.limit_mib) as cgroup:
                faults = scenario.faults(cgroup)
            if faults:
                failed += 1
                print(
                    f"seed {seed}: {'; '.join(faults)}\n{(root / 'output').read_text()}", flush=True
                )
    print(f"{options.runs - failed} of {options.runs} runs passed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
