"""Measure what the wrapper itself costs, on tiny real C compiles and on a build with nothing to do.

python -m tools.overhead
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_FILES = 300
_WRAPPER = [sys.executable, "-m", "jobserver", "-q"]


def write_tree(root: Path) -> None:
    names = [f"f{number}" for number in range(_FILES)]
    for name in names:
        (root / f"{name}.c").write_text(f"int {name}(void) {{ return 1; }}\n")
    edges = "".join(f"build {name}.o: cc {name}.c\n" for name in names)
    (root / "build.ninja").write_text(f"rule cc\n  command = cc -c $in -o $out\n{edges}")
    (root / "Makefile").write_text(f"all: {' '.join(f'{name}.o' for name in names)}\n")


def cost(command: list[str], root: Path, clean: bool) -> tuple[float, float]:
    """Seconds of CPU for the whole tree, and seconds on the clock."""
    for path in root.glob("*.o") if clean else ():
        path.unlink()
    environment = os.environ | {f"XDG_{kind}_HOME": str(root) for kind in ("CACHE", "STATE")}
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    subprocess.run(command, cwd=root, env=environment, check=True, stdout=subprocess.DEVNULL)
    seconds, after = time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    return sum(after[:2]) - sum(before[:2]), seconds


def added(tool: str, root: Path, clean: bool, rounds: int) -> tuple[float, float]:
    plain = [tool, f"-j{len(os.sched_getaffinity(0))}"]
    pairs = [(cost(_WRAPPER + plain, root, clean), cost(plain, root, clean)) for _ in range(rounds)]
    cpu, clock = (statistics.median(ours[at] - bare[at] for ours, bare in pairs) for at in (0, 1))
    return cpu, clock


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        write_tree(root)
        for tool in ("ninja", "make"):
            each = added(tool, root, clean=True, rounds=5)[0] / _FILES
            idle = added(tool, root, clean=False, rounds=21)[1]
            print(f"{tool}: {each * 1000:.1f} ms of CPU a job, {idle * 1000:.0f} ms with no work")


if __name__ == "__main__":
    main()
