"""The packets between the gate and the wrapper. Each is a list of fields that end in a NUL.

From a process, on a new connection:
    job | client | program   JOB SPAWNER MAKEFLAGS READ_FD WRITE_FD CWD EXE EXECUTED ARGV...
    task                     JOB BYTES                     (the Python API)
From its stub, later:
    started                  REPEATABLE                    (sent by the child, to prove its pid)
    exited                   WAIT_STATUS MAX_RSS_KIB INTERRUPTED_BY STDERR_TAIL

To a process that waits:
    leave ORDER...           run, and hang up
    go ORDER...              run; the connection's end is the program's
    interrupt                end without running
To a stub:
    signal NUMBER | interrupt                              while its child runs
    end | exit WAIT_STATUS | again                         after a child that failed, or a ninja

An ORDER is `set NAME VALUE`, `argument INDEX WORD`, `join` (keep the pool's descriptors), `watch`
(fork, and leave a stub), `expendable` (to the OOM killer), `hold FD` (its output, until it ends),
`cd FOLDER`, or last `exec ARGV...`.
"""

import os
from typing import NamedTuple

MAX_PACKET = 192 * 1024  # PACKET_BYTES in gate.c


class ProtocolError(ValueError):
    pass


class Hello(NamedTuple):
    role: str
    job: str  # the id of the slot that the process runs in
    spawner: str
    makeflags: str
    pool: tuple[int, int]  # its own descriptors for the token pool, or -1
    cwd: str
    exe: str
    executed: str  # differs from `exe` for a script or a link
    argv: list[str]
    complete: bool  # argv fitted in the packet

    @property
    def spawner_id(self) -> str:
        return self.spawner.rpartition(" ")[2]


class Exit(NamedTuple):
    status: int  # as wait() gives it
    max_rss: int
    interrupted_by: int  # a signal that the stub itself received, or 0
    errors: str  # the end of what it wrote to a held stderr


def encode(*fields: str | int) -> bytes:
    return os.fsencode("".join(f"{field}\0" for field in fields))


def decode(packet: bytes) -> list[str]:
    return os.fsdecode(packet).removesuffix("\0").split("\0")


def parse_hello(fields: list[str], size: int) -> Hello:
    if len(fields) < 10:
        raise ProtocolError("too few fields")
    role, job, spawner, makeflags, read_fd, write_fd, cwd, exe, executed, *argv = fields
    pool = (parse_number(read_fd, least=-1), parse_number(write_fd, least=-1))
    return Hello(role, job, spawner, makeflags, pool, cwd, exe, executed, argv, size < MAX_PACKET)


def parse_exit(fields: list[str]) -> Exit:
    if len(fields) != 5:
        raise ProtocolError("wrong number of fields")
    status, kib, interrupted_by = map(parse_number, fields[1:4])
    if status > 0xFFFF:
        raise ProtocolError("not a wait status")
    return Exit(status, kib * 1024, interrupted_by, fields[4])


def parse_number(text: str, least: int = 0) -> int:
    digits = text.removeprefix("-")
    if not (digits.isascii() and digits.isdigit() and len(digits) < 19 and int(text) >= least):
        raise ProtocolError("not a number")
    return int(text)
