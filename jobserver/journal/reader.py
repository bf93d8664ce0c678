"""Reads a journal, whole or as it grows, and refuses what no wrapper could have written."""

import codecs
import contextlib
import json
import os
import stat
from collections.abc import Iterator

from jobserver.errors import JobserverError
from jobserver.journal import FORMAT, MOST_BYTES
from jobserver.journal.events import Event, event_of, is_seconds

Entry = tuple[float, Event]  # with its time, in seconds into the run

_CHUNK = 1 << 18
_LONGEST_LINE = 4 << 20
_decode = json.JSONDecoder().raw_decode  # faster than json.loads, which matters on a million lines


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
    """Keeps its own place in the file, so several readers can share one descriptor."""

    def __init__(self, fd: int, name: str = "the journal", trusted: bool = False) -> None:
        """The fields of a `trusted` journal, which this release has just written, go unchecked."""
        self.fd = fd
        self._trusted = trusted
        self.offset = 0  # of the first line that has not been handed out
        self._name = name
        self._lines = 0

    def close(self) -> None:
        os.close(self.fd)

    def events(self, until: float = MOST_BYTES) -> Iterator[Entry]:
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
                entry = self._parse(line)
                self.offset += len(line) + 1
                self._lines += 1
                if entry:
                    yield entry

    def last_event(self) -> Entry | None:
        """Skips to the end of the file. The first event must have been read."""
        tail = os.pread(self.fd, _CHUNK, max(self.offset, os.fstat(self.fd).st_size - _CHUNK))
        with contextlib.suppress(JobserverError, IndexError):
            return self._parse(tail.split(b"\n")[-2])
        return None

    def _parse(self, line: bytes) -> Entry | None:
        try:
            text = line.removeprefix(codecs.BOM_UTF8).decode().strip()
            fields, length = _decode(text)
            now, name = fields["t"], fields["event"]
            if (name == "run") != (self._lines == 0) or not is_seconds(now) or length < len(text):
                raise ValueError
            if name == "run" and fields["format"] != FORMAT:
                raise JobserverError(
                    f"{self._name} has the format {fields['format']!s:.20}, and this release reads "
                    f"{FORMAT}. Use the release of jobserver that wrote it."
                )
            event = event_of(name, fields, self._trusted)
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            raise self._damage() from None
        return None if event is None else (now, event)

    def _damage(self) -> JobserverError:
        if not self._lines:
            return JobserverError(
                f"{self._name} is not a journal. `jobserver report --list` shows the runs."
            )
        return JobserverError(
            f"{self._name} is damaged at line {self._lines + 1}. "
            f"`head -n {self._lines}` of it is a journal of the run until then."
        )
