"""The events of a journal. Each field's type carries the check that a reader makes of it.

A field with a default is optional: an earlier release did not write it, or not every event has it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

_LARGEST = 2.0**62
_LONGEST_RUN = 1e9  # seconds
_LATEST_DATE = 1e11  # seconds since 1970

Check = Callable[[Any], bool]


def _is_text(value: object) -> bool:
    return type(value) is str


def _is_flag(value: object) -> bool:
    return type(value) is bool


def _is_integer(value: object) -> bool:
    return type(value) is int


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


def _or_null(check: Check) -> Check:
    return lambda value: value is None or check(value)


Text = Annotated[str, _is_text]
Texts = Annotated[Sequence[str], lambda value: type(value) is list and all(map(_is_text, value))]
Flag = Annotated[bool, _is_flag]
MaybeFlag = Annotated[bool | None, _or_null(_is_flag)]
Integer = Annotated[int, _is_integer]
MaybeInteger = Annotated[int | None, _or_null(_is_integer)]
Cpus = Annotated[int, lambda value: type(value) is int and 1 <= value < 1 << 20]
Amount = Annotated[float, is_amount]
MaybeAmount = Annotated[float | None, _or_null(is_amount)]
Date = Annotated[float, _is_number_below(_LATEST_DATE)]
Sizes = Annotated[Mapping[str, float], lambda value: all(map(is_amount, value.values()))]
Points = Annotated[Sequence[Sequence[float]], _is_curve]  # [seconds, bytes] pairs


class RunBegan(NamedTuple):
    command: Text
    started: Date
    cpus: Cpus  # the cap
    memory_bytes: Amount
    deadline: MaybeAmount
    project: Text = ""
    available_cpus: MaybeAmount = None  # what the machine really gives, whatever the cap


class RunFinished(NamedTuple):
    status: Integer  # negative for a signal
    cpu_seconds: Amount
    oom_kills: MaybeInteger
    interrupted: Flag = False
    time_limit: Flag = False  # --time-limit stopped the build
    hint: Text = ""  # a line to print after a failure
    governed_cpu_seconds: MaybeAmount = None  # of the jobs and phases that passed the gate
    ungoverned_cpu_seconds: Amount = 0.0  # of compilers and heavy steps that did not
    ungoverned_peak_bytes: Amount = 0.0


class MemoryRead(NamedTuple):
    held: Amount  # the bytes that all phases use together
    budget: Amount
    limit: Amount
    source: Text  # of the limit
    cpus: Cpus
    short: Flag  # a CPU is idle for lack of memory
    phases: Sizes  # by id
    rest: MaybeAmount = None  # the bytes of the build's other processes, such as setup.py, and ours


class NinjaStarted(NamedTuple):
    id: Text
    folder: Text
    job: Text = ""  # the job that runs it, if it is a sub-build
    manifest: Text = "build.ninja"
    targets: Texts = ()
    derived: Flag = False  # it replaces the ninja in the same folder, with a reordered manifest


class ClientStarted(NamedTuple):
    """A make, a cargo or another user of the token pool."""

    id: Text
    job: Text = ""


class JobArrived(NamedTuple):
    id: Text
    ninja: Text
    source: Text
    program: Text
    position: Amount = 0  # in the manifest as written
    probe: MaybeFlag = None  # a configure test


class PhaseArrived(NamedTuple):
    id: Text
    job: Text  # the id of the job or phase above it, or a make's name for its job
    tool: Text
    source: Text
    architecture: Text
    restartable: Flag
    forecast_bytes: MaybeAmount
    forecast_seconds: MaybeAmount
    remembered: Flag = False  # the history knew it
    shipped: Flag = False  # and that from the project's own costs file
    gated: Flag = True  # otherwise a scan of the processes found it
    probe: MaybeFlag = None
    label: Text = ""  # to show instead of the source, such as a crate's name
    by_daemon: Flag = False  # sccache started it


class RemoteStarted(NamedTuple):
    """A compile on another machine. It holds no local CPU or memory."""

    id: Text
    job: Text
    source: Text


class Started(NamedTuple):
    """A job or a phase was let through the gate, or a paused phase was resumed."""

    id: Text


class Paused(NamedTuple):
    id: Text


class Requeued(NamedTuple):
    """A phase died for lack of memory, and waits to start again."""

    id: Text


class GivenUp(NamedTuple):
    """A phase died for lack of memory, and will not start again."""

    id: Text
    cause: Text
    bytes: Amount
    holder: Text = ""  # what else held the most memory
    holder_bytes: Amount = 0


class Ended(NamedTuple):
    id: Text
    status: MaybeInteger  # negative for a signal, None if we could not see it
    curve: Points = ()
    cpu_seconds: MaybeAmount = None
    starved_seconds: MaybeAmount = None  # ready to run, but waiting for a CPU
    interrupted: Flag = False


class QueueDismissed(NamedTuple):
    """After a failure, we ended the jobs of a ninja that had not begun."""


class Notice(NamedTuple):
    """A warning that the wrapper printed."""

    text: Text


Event = (
    RunBegan
    | RunFinished
    | MemoryRead
    | NinjaStarted
    | ClientStarted
    | JobArrived
    | PhaseArrived
    | RemoteStarted
    | Started
    | Paused
    | Requeued
    | GivenUp
    | Ended
    | QueueDismissed
    | Notice
)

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
    name: {field: hint.__metadata__[0] for field, hint in kind.__annotations__.items()}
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
