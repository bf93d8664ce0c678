"""Time `jobserver pools -o` and the wrapper's reordering on manifests of 50 MB."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from jobserver.ninja.request import ReorderRequest

RULES = """rule CXX_COMPILER
  command = /usr/bin/c++ $DEFINES $INCLUDES $FLAGS -MD -MT $out -MF $DEP_FILE -o $out -c $in
rule CUDA_COMPILER
  command = nvcc $DEFINES $INCLUDES $FLAGS -MD -MT $out -MF $DEP_FILE -x cu -c $in -o $out
rule LINKER
  command = /usr/bin/c++ $in -o $out
"""
# Bytes of flags on each edge, and what goes between two of them.
SHAPES = {
    "long commands": (6500, " "),
    "medium commands": (1500, " "),
    "medium commands, escaped and wrapped": (1500, "$ x $\n    "),
    "short commands": (200, " "),
}


def targets(flag_bytes: int, separator: str) -> Iterator[str]:
    """Libraries of a hundred files, one in ten of them CUDA, as CMake writes them."""
    flags = separator.join(
        f"-I/home/user/project/third_party/library{n:03}/include" for n in range(flag_bytes // 52)
    )
    for target in range(sys.maxsize):
        objects, text = [], f"build order{target}: phony || lib{target // 2}.dir\n"
        for number in range(100):
            rule, suffix = ("CXX", "cpp") if number % 10 else ("CUDA", "cu")
            source = f"src/part{target}/file{number}.{suffix}"
            objects.append(output := f"CMakeFiles/lib{target}.dir/{source}.o")
            text += (
                f"build {output}: {rule}_COMPILER /home/user/project/{source} || order{target}\n"
                f"  DEFINES = -Dlib{target}_EXPORTS\n  DEP_FILE = {output}.d\n  FLAGS = -O2\n"
                f"  INCLUDES = {flags}\n  OBJECT_DIR = CMakeFiles/lib{target}.dir\n\n"
            )
        base = f" | lib{target // 2}.so" if target else ""
        yield f"{text}build lib{target}.so: LINKER {' '.join(objects)}{base}\n"


def best_seconds(folder: str, runs: int, *arguments: str) -> float:
    times = []
    for _ in range(runs):
        started = time.monotonic()
        command = [sys.executable, "-m", *arguments]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        times.append(time.monotonic() - started)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=50)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--keep", metavar="FOLDER", help="write the manifests here")
    options = parser.parse_args()
    for name, shape in SHAPES.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder, edges = options.keep or scratch, 0
            path = Path(folder, name + ".ninja")
            with path.open("w") as file:
                file.write(RULES)
                for text in targets(*shape):
                    file.write(text)
                    edges += text.count("build ")
                    if file.tell() >= options.megabytes * 10**6:
                        break
            runs, out = options.runs, f"{scratch}/out"
            history, request = f"{scratch}/history.sqlite", Path(scratch, "request.json")
            request.write_text(json.dumps(ReorderRequest(path.name, out, history)))
            arguments = ["pools", path.name, "-o", out, "--history", history]
            pools = best_seconds(folder, runs, "jobserver", *arguments)
            reorder = best_seconds(folder, runs, "jobserver.ninja.reorder", str(request))
            print(f"{name}: {edges} edges, pools {pools:.2f} s, reorder {reorder:.2f} s")


if __name__ == "__main__":
    main()
