"""The packets between the gate and the wrapper. Each is a list of fields that end in a NUL.

A packet to the wrapper may begin with its sender's pid, for a kernel that does not tell us.

From a process, on a new connection:
    job | client | program   JOB SPAWNER MAKEFLAGS GNUMAKEFLAGS READ_FD WRITE_FD CWD EXE EXECUTED
                             ARGV...
    task                     JOB BYTES                     (the Python API)
    extension                failed | last                 (setuptools, in a shard)
From its stub, later:
    started                  HOLDS_STDOUT                  (sent by the child, which gives its pid)
    unrepeatable                                           (it has consumed input, or shown output)
    exited                   WAIT_STATUS MAX_RSS_KIB CPU_MS INTERRUPTED_BY STDERR_TAIL

To a process that waits:
    leave ORDER...           run, and hang up
    go ORDER...              run; the connection's end is the program's
    interrupt                end without running
    park                     go on waiting, in less memory: see park.c
To a stub:
    signal NUMBER | interrupt                              while its child runs
    restart                                                kill it, or stop it if it is unrepeatable
    end | exit WAIT_STATUS | again                         after a child that failed, or a ninja

An ORDER is one of:
    set NAME VALUE | prepend NAME VALUE SEPARATOR | argument INDEX WORD | cd FOLDER
    reveal                   put the gate's variables where a daemon's client will pass them on
    join                     keep the pool's descriptors
    watch                    fork, and leave a stub
    phase                    signals go to its whole subtree, and the OOM killer picks it first
    isolate                  it starts a sandbox: give it none of our descriptors and variables
    restartable FOLDER       watch its inputs; FOLDER is its source's
    hold FD                  keep that output back until it ends, or is too long
    relay                    but pass stderr on as it comes
    exec ARGV...             last of all. With no stub, ARGV's first word is the program to run
"""

import os
from typing import NamedTuple

MAX_PACKET = 192 * 1024  # PACKET_BYTES in gate.h
# The bit of each in JOBSERVER_ADDED: see environment.h.
ADDED_BITS = {"LD_PRELOAD": 1 << 12, "LD_AUDIT": 1 << 13, "ASAN_OPTIONS": 1 << 14}

Reply = list[str | int]  # some ORDERs, field by field


class ProtocolError(ValueError):
    pass


class Hello(NamedTuple):
    """How a process describes itself at the gate."""

    role: str
    job: str  # the id of the slot that the process runs in
    spawner: str  # "PID KIND ID" of the nearest build tool
    makeflags: str
    gnumakeflags: str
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
    cpu_seconds: float
    interrupted_by: int  # a signal that the stub itself received, or 0
    errors: str  # the end of what it wrote to a held stderr


def encode(*fields: str | int) -> bytes:
    return os.fsencode("".join(f"{field}\0" for field in fields))


def decode(packet: bytes) -> list[str]:
    return os.fsdecode(packet).removesuffix("\0").split("\0")


def parse_hello(fields: list[str], size: int) -> Hello:
    if len(fields) < 11:
        raise ProtocolError("too few fields")
    role, job, spawner, makeflags, gnu, read_fd, write_fd, cwd, exe, executed, *argv = fields
    pool = (parse_number(read_fd, least=-1), parse_number(write_fd, least=-1))
    complete = size < MAX_PACKET
    return Hello(role, job, spawner, makeflags, gnu, pool, cwd, exe, executed, argv, complete)


def parse_exit(fields: list[str]) -> Exit:
    if len(fields) != 6:
        raise ProtocolError("wrong number of fields")
    status, kib, milliseconds, interrupted_by = map(parse_number, fields[1:5])
    if status > 0xFFFF:
        raise ProtocolError("not a wait status")
    return Exit(status, kib * 1024, milliseconds / 1000, interrupted_by, fields[5])


def parse_number(text: str, least: int = 0) -> int:
    digits = text.removeprefix("-")
    if not (digits.isascii() and digits.isdigit() and len(digits) < 19 and int(text) >= least):
        raise ProtocolError("not a number")
    return int(text)
