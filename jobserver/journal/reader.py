"""Reads a journal, whole or as it grows, and refuses what no wrapper could have written."""

import json
import os
import stat
from collections.abc import Callable, Iterator
from typing import Any

from jobserver.errors import JobserverError
from jobserver.journal import FORMAT, MOST_BYTES

Event = tuple[float, str, dict[str, Any]]

_CHUNK = 1 << 18
_LONGEST_LINE = 4 << 20
_LARGEST = 2.0**62
_LATEST = 1e9  # seconds into a run


def _is_text(value: object) -> bool:
    return type(value) is str


def _is_flag(value: object) -> bool:
    return type(value) is bool


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and bool(0 <= value < _LARGEST)


def _is_time(value: Any) -> bool:
    return _is_amount(value) and bool(value < _LATEST)


def _is_count(value: Any) -> bool:
    return type(value) is int and 1 <= value < 1 << 20


def _is_status(value: object) -> bool:
    return type(value) is int


def _is_curve(value: Any) -> bool:
    before = 0.0
    for time, size in value:
        if not (before <= time < _LATEST and 0 <= size < _LARGEST):
            return False
        before = time
    return type(value) is list


def _or_null(check: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: value is None or check(value)


_Checks = dict[str, Callable[[Any], bool]]
_ID: _Checks = {"id": _is_text}
_FAULT: _Checks = {**_ID, "cause": _is_text, "bytes": _is_amount}
_REQUIRED: dict[str, _Checks] = {
    "run": {
        "command": _is_text,
        "started": lambda value: _is_amount(value) and value < 1e11,
        "cpus": _is_count,
        "memory_bytes": _is_amount,
        "deadline": _or_null(_is_amount),
    },
    "memory": {
        **dict.fromkeys(("held", "budget", "limit"), _is_amount),
        "source": _is_text,
        "cpus": _is_count,
        "short": _is_flag,
        "phases": lambda value: all(map(_is_amount, value.values())),
    },
    "ninja": {**_ID, "folder": _is_text},
    "client": _ID,
    "job": dict.fromkeys(("id", "ninja", "source", "program"), _is_text),
    "phase": {
        **dict.fromkeys(("id", "job", "tool", "source", "architecture"), _is_text),
        "restartable": _is_flag,
        "forecast_bytes": _or_null(_is_amount),
        "forecast_seconds": _or_null(_is_amount),
    },
    **dict.fromkeys(("start", "pause", "resume", "restart"), _ID),
    "retry": _FAULT,
    "too_large": _FAULT,
    "end": {**_ID, "status": _or_null(_is_status)},
    "finish": {"status": _is_status, "cpu_seconds": _is_amount, "oom_kills": _or_null(_is_status)},
}
_OPTIONAL: _Checks = {
    **dict.fromkeys(("job", "manifest", "project"), _is_text),
    "curve": _is_curve,
    "position": _is_amount,
    "targets": lambda value: type(value) is list and all(map(_is_text, value)),
}


def open_journal(path: str) -> "Reader":
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise JobserverError(f"cannot read the journal {path}: {error.strerror}") from None
    found = os.fstat(fd)
    if not stat.S_ISREG(found.st_mode) or found.st_size > MOST_BYTES:
        os.close(fd)
        raise JobserverError(f"{path} is not a journal, which is a file of at most 256 MiB")
    return Reader(fd, path)


class Reader:
    def __init__(self, fd: int, name: str = "the journal") -> None:
        self.fd = fd
        self.offset = 0  # of the first line that has not been handed out
        self._name = name
        self._lines = 0

    def close(self) -> None:
        os.close(self.fd)

    def events(self, until: float = MOST_BYTES) -> Iterator[Event]:
        """Those not yet seen. A line without its newline is still being written, or was cut."""
        size = _CHUNK
        while self.offset < until:
            data = os.pread(self.fd, size, self.offset)
            *lines, _ = data.split(b"\n")
            if not lines:
                if len(data) < size:
                    return
                if size >= _LONGEST_LINE:
                    raise self._damage()
                size *= 4
            for line in lines:
                if self.offset >= until:
                    return
                event = self._parse(line)
                self.offset += len(line) + 1
                self._lines += 1
                if event:
                    yield event

    def _parse(self, line: bytes) -> Event | None:
        try:
            fields = json.loads(line.decode())
            now, event = fields.pop("t"), fields.pop("event")
            if (event == "run") != (self._lines == 0):
                raise ValueError
            if event == "run" and fields["format"] != FORMAT:
                raise JobserverError(
                    f"{self._name} has the format {fields['format']!s:.20}, and this release reads "
                    f"{FORMAT}. Use the release of jobserver that wrote it."
                )
            required = _REQUIRED.get(event)
            if required is None:
                return None
            for name, check in required.items():
                if not check(fields[name]):
                    raise ValueError
            for name in _OPTIONAL.keys() & fields.keys():
                if not _OPTIONAL[name](fields[name]):
                    raise ValueError
            if not _is_time(now):
                raise ValueError
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            raise self._damage() from None
        return now, event, fields

    def _damage(self) -> JobserverError:
        if not self._lines:
            return JobserverError(
                f"{self._name} is not a journal. `jobserver report --list` shows the runs."
            )
        return JobserverError(
            f"{self._name} is damaged at line {self._lines + 1}. "
            f"`head -n {self._lines}` of it is a journal of the run until then."
        )
