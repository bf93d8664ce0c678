"""Find and open the token pool of a make or cargo that we run under.

The wrapper and the Python API both join through here, so that they pick the same pool.
"""

import contextlib
import os
import re
import stat
import sys
from collections.abc import Mapping
from typing import NamedTuple

from jobserver.errors import JobserverError
from jobserver.make.makeflags import parse_makeflags, unescape
from jobserver.messages import printable

_POOL_OWNERS = ("make", "gmake", "cargo")
_MARK_RECIPE = "start the make recipe with '+', and have each step between keep its descriptors"


class Address(NamedTuple):
    """Where the environment says that a token pool is. It may be gone or out of reach."""

    variable: str
    auth: str  # "fifo:PATH", or "R,W" for two inherited descriptors
    jobs: int | None  # The owner's -j, if it is known.


class OpenPool(NamedTuple):
    """An open token pool."""

    address: Address
    # Our own descriptors, to take tokens without blocking and to give them back. None if this
    # system can only read the pool in a way that blocks.
    descriptors: tuple[int, int] | None


def find_addresses(environment: Mapping[str, str]) -> list[Address]:
    """Best first: cargo's variable before make's, as Rust tools do, and the last value first."""
    addresses = []
    for variable in ("CARGO_MAKEFLAGS", "MAKEFLAGS"):
        flags = parse_makeflags(environment.get(variable, ""))
        for auth in reversed(flags.auths):
            addresses.append(Address(variable, unescape(auth), flags.jobs or None))
    # A cargo that joined a make's pool passes it on without the count.
    counts = {address.auth: address.jobs for address in addresses if address.jobs}
    return [address._replace(jobs=counts.get(address.auth)) for address in addresses]


def connect(environment: Mapping[str, str], *, ask_owner: bool = False) -> OpenPool | None:
    """Open the first pool that works. None if none is named; JobserverError if none works.

    make closes the pool's descriptors for a recipe without "+", and so does any Python step.
    With `ask_owner`, we then open the ones that the make or cargo above us still has.
    """
    errors = []
    for address in find_addresses(environment):
        try:
            return OpenPool(address, _open(address, ask_owner))
        except JobserverError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return None


def _open(address: Address, ask_owner: bool) -> tuple[int, int] | None:
    if sys.platform == "win32":
        return None
    if address.auth.startswith("fifo:"):
        return _open_fifo(address)
    if not (match := re.fullmatch(r"(-?[0-9]{1,9}),(-?[0-9]{1,9})", address.auth)):
        fix = f"correct {address.variable}"
        raise _broken(address, "is neither fifo:PATH nor two descriptors", fix)
    reader, writer = int(match[1]), int(match[2])
    try:
        return _open_inherited(address, reader, writer)
    except JobserverError:
        if ask_owner and (descriptors := _open_owners(reader, writer)):
            return descriptors
        raise


def _open_fifo(address: Address) -> tuple[int, int]:
    path = address.auth.removeprefix("fifo:")
    try:
        if not stat.S_ISFIFO(os.stat(path).st_mode):
            raise _broken(address, "is not a fifo", f"correct {address.variable}")
        return _open_both_ways(path)
    except OSError as error:
        fix = "run while that make does, and as its user"
        raise _broken(address, f"cannot be opened ({error.strerror})", fix) from None


def _open_inherited(address: Address, reader: int, writer: int) -> tuple[int, int] | None:
    try:
        ends = os.fstat(reader), os.fstat(writer)
    except OSError:
        raise _broken(address, "was not passed to this process", _MARK_RECIPE) from None
    # A closed descriptor's number is soon reused, even by another pipe, and we must not write
    # tokens there. What Python opened itself is not inheritable.
    if not (_is_one_pipe(*ends) and os.get_inheritable(reader) and os.get_inheritable(writer)):
        raise _broken(address, "now names other files", _MARK_RECIPE)
    try:
        # Open the pipe anew: setting O_NONBLOCK on the inherited end would kill a make 4.2.
        return _open_both_ways(f"/proc/self/fd/{reader}")
    except OSError:
        return None if os.get_blocking(reader) else (os.dup(reader), os.dup(writer))


def _open_owners(reader: int, writer: int) -> tuple[int, int] | None:
    import psutil

    with contextlib.suppress(psutil.Error, OSError):
        for ancestor in psutil.Process().parents():
            if ancestor.name() in _POOL_OWNERS:
                ends = [f"/proc/{ancestor.pid}/fd/{number}" for number in (reader, writer)]
                return _open_both_ways(ends[0]) if _is_one_pipe(*map(os.stat, ends)) else None
    return None


def _is_one_pipe(read_end: os.stat_result, write_end: os.stat_result) -> bool:
    both_pipes = stat.S_ISFIFO(read_end.st_mode) and stat.S_ISFIFO(write_end.st_mode)
    # Only Linux gives both ends of a pipe the same inode.
    return both_pipes and (sys.platform != "linux" or os.path.samestat(read_end, write_end))


def _open_both_ways(path: str) -> tuple[int, int]:
    descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    return descriptor, os.dup(descriptor)


def _broken(address: Address, fault: str, fix: str) -> JobserverError:
    return JobserverError(
        f"broken jobserver: '{printable(address.auth[:200])}' in {address.variable} {fault}; "
        f"{fix}, or unset {address.variable} to use a local cap"
    )
