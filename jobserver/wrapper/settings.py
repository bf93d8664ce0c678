"""What the user asked of one run."""

from typing import NamedTuple

from jobserver.system.limits.chosen import ChosenCpus, ChosenMemory
from jobserver.toolchains.programs import Programs


class Settings(NamedTuple):
    """The options of `jobserver COMMAND` and their variables, merged and checked."""

    command: list[str]
    cpus: ChosenCpus
    memory: ChosenMemory
    programs: Programs
    keep_j: bool
    use_gate: bool
    verbosity: int  # -1 with -q, 1 with -v
    history: str | None
    pool: str | None
    deadline: float | None  # Seconds. Warn if the build will take longer.
    report: str | None
    time_limit: float | None = None  # Seconds. Stop the build when they have passed.
    cache: str | None = None  # An absolute path.
    shard: tuple[int, int] | None = None  # Its number from 1, and how many there are.
