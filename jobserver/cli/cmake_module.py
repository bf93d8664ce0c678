"""`jobserver cmake-module`: the path of the CMake module."""

import argparse
import os
import sys
from pathlib import Path

from jobserver.errors import JobserverError


def main(arguments: list[str]) -> int:
    argparse.ArgumentParser(
        prog="jobserver cmake-module",
        description="Print the path of the CMake module, as in: "
        'cmake -DCMAKE_PROJECT_TOP_LEVEL_INCLUDES="$(jobserver cmake-module)" ...',
    ).parse_args(arguments)
    sys.stdout.buffer.write(os.fsencode(module_path()) + b"\n")
    return 0


def module_path() -> Path:
    package = Path(__file__).resolve().parents[1]
    # In a wheel the folder is inside the package; in a checkout, beside it.
    for folder in (package, package.parent):
        if (path := folder / "cmake/Jobserver.cmake").is_file():
            return path
    raise JobserverError(f"{package} has no cmake/Jobserver.cmake; install jobserver again")
