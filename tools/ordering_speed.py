"""Time the wrapper on a replayed graph of PyTorch's size, with and without its derived manifest.

The graph is three libraries, each linked against the one before. The attention kernels come last
in the last one, so they are far beyond ninja's look-ahead and have the shortest chains too.
"""

import argparse
import os
import random
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from jobserver.scheduler.pacing import look_ahead
from tools.replay import workloads

LIGHT_FILES = {"base": 900, "cpu": 4500, "cuda": 1560}
BOARD_BYTES = 8 * (5 + 4096)  # `struct board` in fakecc.c


def build_toolchain(root: Path) -> None:
    source = Path(workloads.__file__).with_name("fakecc.c")
    binary = root / "fakecc"
    subprocess.run(["cc", "-O2", f'-DREPLAY_ROOT="{root}"', "-o", binary, source], check=True)
    for path in ("bin/nvcc", "bin/g++", "libexec/cc1plus", "libexec/cudafe++", "libexec/cicc"):
        (root / path).parent.mkdir(exist_ok=True)
        os.link(binary, root / path)
    os.link(binary, root / "libexec/ptxas")


def write_tree(tree: workloads.Tree, kernels: int, light_seconds: float) -> None:
    objects: dict[str, list[str]] = {}
    for library, count in LIGHT_FILES.items():
        objects[library] = [f"{library}/file{number}.cpp.o" for number in range(count)]
        for name in objects[library]:
            seconds = light_seconds * tree.rng.uniform(0.5, 1.5)
            tree.write(name.removesuffix(".o"), f"cc1plus once {round(seconds * 1e6)} 2048 4096\n")
            tree.cpu_seconds += seconds
    objects["cuda"] += tree.add_family("cuda/flash_attn/{}.cu", "attention", kernels)
    links, base = "rule link\n  command = touch $out\n", ""
    for library, names in objects.items():
        links += f"build {library}.so: link {' '.join(names)} {base}\n"
        base = f"| {library}.so"
    tree.write_ninja(tree.nvcc(), [name for names in objects.values() for name in names], links)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", choices=["original", "derived"])
    parser.add_argument("--history", required=True, help="a new file makes the first run cold")
    parser.add_argument("--ninja", default="ninja")
    parser.add_argument("--cpus", type=int, default=32)
    parser.add_argument("--gib", type=float, default=32, help="memory at real scale")
    parser.add_argument("--kernels", type=int, default=36)
    parser.add_argument("--light-seconds", type=float, default=0.12)
    options = parser.parse_args()
    machine = workloads.Machine(options.cpus, options.gib)
    wrapper = [sys.executable, "-m", "jobserver", "-q", f"--cpus={machine.cpus}"]
    wrapper += [f"--memory={machine.gib / workloads.MEMORY_SCALE}G", f"--history={options.history}"]
    for run in options.runs:
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch)
            build_toolchain(root)
            (root / "board").write_bytes(struct.pack("q", machine.cpus).ljust(BOARD_BYTES, b"\0"))
            tree = workloads.Tree(root / "tree", root, machine, random.Random(1))
            write_tree(tree, options.kernels, options.light_seconds)
            # Under --keep-j the wrapper leaves the manifest alone; the look-ahead stays the same.
            command = ["--keep-j", options.ninja, f"-j{look_ahead(machine.cpus)}"]
            command = command if run == "original" else [options.ninja]
            started = time.monotonic()
            subprocess.run(wrapper + command, cwd=tree.root, check=True, stdout=subprocess.DEVNULL)
            seconds, floor = time.monotonic() - started, tree.floor_seconds()
            print(f"{run}: {seconds:.1f} s, {seconds / floor:.2f} floors of {floor:.1f} s")


if __name__ == "__main__":
    main()
