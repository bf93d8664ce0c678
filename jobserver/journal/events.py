"""The events of a journal. A reader checks each field against its type.

A field with a default is optional: an earlier release did not write it, or not every event has it.
"""

from collections.abc import Callable, Mapping, Sequence
from types import UnionType
from typing import Annotated, Any, NamedTuple, cast

_LARGEST = 2.0**62
_LONGEST_RUN = 1e9  # seconds
_LATEST_DATE = 1e11  # seconds since 1970

Check = Callable[[Any], bool]


def _is_number_below(bound: float) -> Check:
    return lambda value: type(value) in (int, float) and 0 <= value < bound


is_amount = _is_number_below(_LARGEST)
is_seconds = _is_number_below(_LONGEST_RUN)


def _is_curve(value: Any) -> bool:
    before = 0.0
    for time, size in value:
        if not (before <= time < _LONGEST_RUN and 0 <= size < _LARGEST):
            return False
        before = time
    return type(value) is list


def _check_of(hint: Any) -> Check:
    if isinstance(hint, UnionType):  # with None
        check = _check_of(hint.__args__[0])
        return lambda value: value is None or check(value)
    if own := getattr(hint, "__metadata__", None):
        return cast(Check, own[0])
    return is_amount if hint is float else lambda value: type(value) is hint


Texts = Annotated[Sequence[str], lambda value: type(value) is list and {*map(type, value)} <= {str}]
Cpus = Annotated[int, lambda value: type(value) is int and 1 <= value < 1 << 20]
Date = Annotated[float, _is_number_below(_LATEST_DATE)]
Sizes = Annotated[Mapping[str, float], lambda value: all(map(is_amount, value.values()))]
Points = Annotated[Sequence[Sequence[float]], _is_curve]  # [seconds, bytes] pairs


class RunBegan(NamedTuple):
    command: str
    started: Date
    cpus: Cpus  # the cap
    memory_bytes: float
    deadline: float | None
    project: str = ""
    available_cpus: float | None = None  # what the machine really gives, whatever the cap


class RunFinished(NamedTuple):
    status: int  # negative for a signal
    cpu_seconds: float
    oom_kills: int | None
    interrupted: bool = False
    time_limit: bool = False  # --time-limit stopped the build
    hint: str = ""  # a line to print after a failure
    governed_cpu_seconds: float | None = None  # of the jobs and phases that passed the gate
    ungoverned_cpu_seconds: float = 0.0  # of compilers and heavy steps that did not
    ungoverned_peak_bytes: float = 0.0


class MemoryRead(NamedTuple):
    held: float  # the bytes that all phases use together
    budget: float
    limit: float
    source: str  # of the limit
    cpus: Cpus
    short: bool  # a CPU is idle for lack of memory
    phases: Sizes  # by id
    rest: float | None = (
        None  # the bytes of the build's other processes, such as setup.py, and ours
    )


class NinjaStarted(NamedTuple):
    id: str
    folder: str
    job: str = ""  # the job that runs it, if it is a sub-build
    manifest: str = "build.ninja"
    targets: Texts = ()
    derived: bool = False  # it replaces the ninja in the same folder, with a reordered manifest


class ClientStarted(NamedTuple):
    """A make, a cargo or another user of the token pool."""

    id: str
    job: str = ""


class JobArrived(NamedTuple):
    id: str
    ninja: str
    source: str
    program: str
    position: float = 0  # in the manifest as written
    probe: bool | None = None  # a configure test


class PhaseArrived(NamedTuple):
    id: str
    job: str  # the id of the job or phase above it, or a make's name for its job
    tool: str
    source: str
    architecture: str
    restartable: bool
    forecast_bytes: float | None
    forecast_seconds: float | None
    remembered: bool = False  # the history knew it
    shipped: bool = False  # what it knew came from the project's costs file
    gated: bool = True  # otherwise a scan of the processes found it
    probe: bool | None = None
    label: str = ""  # to show instead of the source, such as a crate's name
    by_daemon: bool = False  # sccache started it


class RemoteStarted(NamedTuple):
    """A compile on another machine. It holds no local CPU or memory."""

    id: str
    job: str
    source: str


class Started(NamedTuple):
    """A job or a phase was let through the gate, or a paused phase was resumed."""

    id: str


class Paused(NamedTuple):
    id: str


class Requeued(NamedTuple):
    """A phase died for lack of memory, and waits to start again."""

    id: str


class GivenUp(NamedTuple):
    """A phase died for lack of memory, and will not start again."""

    id: str
    cause: str
    bytes: float
    holder: str = ""  # what else held the most memory
    holder_bytes: float = 0


class Ended(NamedTuple):
    id: str
    status: int | None  # negative for a signal, None if we could not see it
    curve: Points = ()
    cpu_seconds: float | None = None
    starved_seconds: float | None = None  # ready to run, but waiting for a CPU
    interrupted: bool = False


class QueueDismissed(NamedTuple):
    """After a failure, we ended the jobs of a ninja that had not begun."""


class Notice(NamedTuple):
    """A warning that the wrapper printed."""

    text: str


Event = tuple[Any, ...]  # one of the types below

_TYPES: dict[str, Callable[..., Event]] = {
    "run": RunBegan,
    "finish": RunFinished,
    "memory": MemoryRead,
    "ninja": NinjaStarted,
    "client": ClientStarted,
    "job": JobArrived,
    "phase": PhaseArrived,
    "remote": RemoteStarted,
    "start": Started,
    "resume": Started,
    "pause": Paused,
    "retry": Requeued,
    "too_large": GivenUp,
    "end": Ended,
    "stopped": QueueDismissed,
    "notice": Notice,
}
_CHECKS: dict[str, dict[str, Check]] = {
    name: {field: _check_of(hint) for field, hint in kind.__annotations__.items()}
    for name, kind in _TYPES.items()
}


def event_of(name: str, fields: Mapping[str, object], trusted: bool = False) -> Event | None:
    """None for an event that we do not know. Fields that we do not know are passed over.

    A missing or impossible value raises ValueError, TypeError or AttributeError.
    """
    checks = _CHECKS.get(name)
    if checks is None:
        return None
    known = {field: fields[field] for field in checks if field in fields}
    if not trusted:
        for field, value in known.items():
            if not checks[field](value):
                raise ValueError(field)
    return _TYPES[name](**known)
