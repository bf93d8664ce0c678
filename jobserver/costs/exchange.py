"""The history as JSON lines: a header, then one record a line."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import IO, Any

from jobserver.costs.curve import Curve
from jobserver.costs.records import Record, Variant, curve_from_points, curve_to_points
from jobserver.errors import JobserverError

EXPORT_VERSION = 1
MOST_LINE_BYTES = 1 << 17
MOST_LINES = 1_000_000
_HEADER = "jobserver_history"
_HEADER_BYTES = _HEADER.encode()
_FAULTS = (ValueError, TypeError, KeyError, OverflowError, RecursionError)
_MOST_POINTS = 16
_LONGEST_SECONDS = 1e6
_LARGEST_PEAK = 2.0**44


class _BadLine(ValueError):
    """Its text is for the user, which that of Python's own errors is not."""


def without_local_folders(records: list[Record]) -> list[Record]:
    """Cut each absolute path down to what tells it from the others in the same place."""
    places = defaultdict(set)  # by their first two folders, such as /home/me
    for folder in {os.path.dirname(r.source) for r in records if r.source.startswith("/")}:
        places[tuple(folder.split("/")[:3])].add(folder)
    cuts: dict[str, int] = {}
    for folders in places.values():
        cuts |= dict.fromkeys(folders, len(os.path.commonpath(folders).rstrip("/")))
    return [
        record._replace(source="..." + record.source[cuts[os.path.dirname(record.source)] :])
        if record.source.startswith("/")
        else record
        for record in records
    ]


def export_lines(records: Iterable[Record]) -> Iterator[str]:
    yield json.dumps({_HEADER: EXPORT_VERSION}) + "\n"
    for record in records:
        fields = {"source": record.source, "tool": record.tool, **record.variant._asdict()}
        state = {"finished": record.finished, "width": record.width, "project": record.project}
        yield json.dumps({**fields, **state, "curve": curve_to_points(record.curve)}) + "\n"


def import_records(file: IO[bytes], name: str) -> list[Record]:
    """All of the file or an error, so that a bad one changes nothing."""
    return [parse_line(line, name, number) for number, _, line in record_lines(file, name)]


def record_lines(file: IO[bytes], name: str) -> Iterator[tuple[int, int, bytes]]:
    """Checks the header, and gives each other line, after its number and its offset."""
    has_header, offset = False, 0
    lines = iter(lambda: file.readline(MOST_LINE_BYTES + 1), b"")
    for number, line in enumerate(lines, start=1):
        try:
            if len(line) > MOST_LINE_BYTES or number > MOST_LINES:
                raise _BadLine(f"the limit is {MOST_LINES} lines of {MOST_LINE_BYTES} bytes")
            if line.startswith(b"SQLite format"):
                raise _BadLine("this is a history's own file; export it with --history")
            if line.isspace():
                pass
            elif (not has_header or _HEADER_BYTES in line) and _is_header(json.loads(line)):
                has_header = True
            elif has_header:
                yield number, offset, line
            else:
                raise _BadLine("the header is missing")
        except _FAULTS as error:
            raise _refusal(error, name, number) from None
        offset += len(line)
    if not has_header:
        raise JobserverError(f"{name} is empty. Give a file from `jobserver history export`.")


def parse_line(line: bytes, name: str, number: int) -> Record:
    try:
        return _record(json.loads(line))
    except _FAULTS as error:
        raise _refusal(error, name, number) from None


def _is_header(entry: Any) -> bool:
    if not (isinstance(entry, dict) and _HEADER in entry):
        return False
    if (version := entry[_HEADER]) != EXPORT_VERSION:
        raise _BadLine(f"format {version} is from a newer release; upgrade jobserver")
    return True


def _refusal(error: Exception, name: str, number: int) -> JobserverError:
    causes = {
        _BadLine: str(error),
        KeyError: f"{error} is missing",
        json.JSONDecodeError: "this line is not JSON",
        UnicodeDecodeError: "this line is not UTF-8 text",
    }
    cause = causes.get(type(error), "this line is no record of a compile")
    return JobserverError(f"{name}:{number}: {cause}. Give a file from `jobserver history export`.")


def _record(entry: Any) -> Record:
    texts = [entry[name] for name in ("source", "tool", *Variant._fields)]
    texts.append(entry.get("project", ""))
    if not all(isinstance(text, str) for text in texts):
        raise _BadLine("names must be text")
    "".join(texts).encode()  # refuses a lone surrogate, which SQLite cannot store
    width = entry["width"]
    if not isinstance(width, int) or not 0 <= width < 1 << 20:
        raise _BadLine("width must be a small whole number")
    if entry["finished"] not in (True, False):
        raise _BadLine("finished must be true or false")
    try:
        curve = _plausible(curve_from_points(entry["curve"]))
    except (ValueError, TypeError, OverflowError):
        raise _BadLine("curve must list [seconds, bytes] pairs in rising order of time") from None
    source, tool, *variant, project = texts
    return Record(source, tool, Variant(*variant), curve, bool(entry["finished"]), width, project)


def _plausible(curve: Curve) -> Curve:
    """Bring a curve within the bounds of a recorded one, on which the scheduler's sums rely."""
    points: dict[float, float] = {}
    for time, size in zip(curve.times, curve.sizes, strict=True):
        time = round(min(time, _LONGEST_SECONDS), 4) if points else 0.0
        points[time] = max(points.get(time, 1.0), min(size, _LARGEST_PEAK))
    if len(points) == 1:
        points[0.0001] = points[0.0]
    bounded = Curve(list(points), list(points.values()))
    if len(points) > _MOST_POINTS:
        return bounded.simplified()
    # A recorded curve starts from zero bytes, and must come back unchanged.
    was_in_bounds = bounded.times == curve.times and bounded.sizes == [s or 1 for s in curve.sizes]
    return curve if was_in_bounds and curve.peak else bounded
