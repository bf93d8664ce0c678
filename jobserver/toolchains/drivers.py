"""Tells a command that runs a compiler from a generator that only has a like command line."""

import re

from jobserver.toolchains.commands import describe_command

_DRIVER = re.compile(
    r"(?:^|[ /-])(?:g?cc|[cg]\+\+|(?:amd)?clang(?:\+\+)?|nvcc|hipcc|gfortran|icp?x|mpic(?:c|xx))"
    r"(?:-[0-9.]+)?[\"']? "
)


def runs_driver(command: str) -> bool:
    return bool(_DRIVER.search(command))


def is_compile(command: str) -> bool:
    """`gzip -c a.c` is none, and nor is a command that compiles, links and runs a program."""
    return runs_driver(command) and describe_command(command, "/") is not None
