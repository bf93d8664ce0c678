"""The programs that the gate announces, known by name."""

import os
import re
from collections.abc import Collection, Iterable

from jobserver.errors import JobserverError
from jobserver.toolchains.caching import DRIVERS
from jobserver.toolchains.table import TOOLS, Tool

MAKES = ("make", "gmake", "remake")
BSD_MAKES = ("bmake", "pmake", "fmake")
NINJAS = ("ninja", "ninja-build")
# Programs whose children are the jobs of a build.
BUILD_TOOLS = (*MAKES, *BSD_MAKES, *NINJAS, "cargo", "ctest")
# These get the token pool's descriptors back, however many Python steps have closed them.
TOKEN_CLIENTS = (*MAKES, "cargo", "lto-wrapper", *(n for n, t in TOOLS.items() if t.takes_tokens))
# These wait for a compile that runs elsewhere.
LAUNCHERS = ("sccache", "distcc", "icecc")
BAZELS = ("bazel", "bazel-real")

_NAME = re.compile(r"[^/\s,=]{1,255}")
_VERSION = re.compile(r"-[0-9.]+$")
# As in aarch64-linux-gnu-ld. Any other prefix, as in deploy-ld, makes it another program.
_TARGET = re.compile(
    r"(?:x86_64\w*|i[3-6]86|aarch64\w*|arm(?:v\w+|eb|64)?|(?:riscv|powerpc|ppc|s390|mips|sparc)\w*"
    r"|loongarch64|avr|xtensa|msp430|m68k|wasm\d*)-"
)


class Programs:
    """The table's tools, and those that the user has named."""

    def __init__(self, named_by_user: Iterable[str] = (), with_drivers: bool = False) -> None:
        self._drivers = (*DRIVERS, "ccache") if with_drivers else ()
        self._users: dict[str, Tool] = {}
        for entry in named_by_user:
            name, _, treatment = entry.strip().partition("=")
            if not _NAME.fullmatch(name) or treatment not in ("", "pause", "restart"):
                raise JobserverError(
                    f"cannot use the program {entry!r}: give a file name without a folder, "
                    "as NAME, or as NAME=restart if it is safe to kill and run again"
                )
            row = TOOLS.get(name, Tool(name, any_input=True))
            self._users[name] = row._replace(restartable=treatment == "restart")

    def announced(self) -> list[str]:
        others = (*NINJAS, *BSD_MAKES, *BAZELS, "ctest", "distcc", "sccache", "nvcc", "python")
        return [*others, "bwrap", *TOOLS, *self._users, *self._drivers]

    def tool(self, exe: str, *other_names: str) -> Tool | None:
        """A user may name a script. The table's tools must be the executable itself."""
        if name := compiler_named(self._users, exe, *other_names):
            return self._users[name]
        return TOOLS.get(compiler_named(TOOLS, exe) or "")


def named(names: Collection[str], *paths: str) -> str | None:
    """Allows a version, as in make-4.4, but no prefix: cargo-make takes other arguments."""
    found = (_VERSION.sub("", os.path.basename(path)) for path in paths)
    return next((name for name in found if name in names), None)


def compiler_named(names: Collection[str], *paths: str) -> str | None:
    """As `named`, but a compiler may have a target too."""
    for name in map(os.path.basename, paths if names else ()):
        bare = _VERSION.sub("", name)
        candidates = [name, bare]
        if _TARGET.match(bare):
            parts = bare.split("-")
            candidates += ("-".join(parts[first:]) for first in range(1, len(parts)))
        if found := next((candidate for candidate in candidates if candidate in names), None):
            return found
    return None
