"""What the wrapper asks of reorder.py, which it must not import: that would slow its start."""

from collections.abc import Sequence
from typing import NamedTuple


class ReorderRequest(NamedTuple):
    """A ninja with more jobs at the gate than can start."""

    manifest: str
    derived: str  # where to write a better one; empty if ninja cannot be started again
    history: str
    exe: str = ""
    targets: Sequence[str] = ()
    steps_run: Sequence[str] = ()  # their commands
    loaded_at: float = float("inf")  # time.time() just before it first read the manifest
    most_heavy: int = 0  # how many heavy jobs it may start at once; 0 is any number


SHARD_TARGET = "jobserver.shard"


class ShardRequest(NamedTuple):
    """What the wrapper asks of shard.py."""

    manifest: str
    targets: Sequence[str]
    derived: str  # where to write the shard's own
    history: str
    shard: int  # from 0
    loads: list[float]  # each shard's seconds so far, from earlier ninjas
