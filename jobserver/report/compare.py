"""What changed between two runs: the totals, and the files whose time or peak grew most."""

import json
from collections.abc import Callable
from typing import Any

from jobserver.errors import JobserverError
from jobserver.journal import MOST_BYTES
from jobserver.journal.closing import at_least
from jobserver.journal.events import is_amount
from jobserver.messages import printable
from jobserver.report.facts import FORMAT, Facts
from jobserver.report.files import DONE, PROBES
from jobserver.report.outline import MOST_ROWS, Outline, Table, name_of, note_of_more, start_of
from jobserver.toolchains.commands import PREPROCESSOR
from jobserver.units import format_count, format_duration, format_size

# Less growth than this is noise, however large a share of a small file it is.
_NOISE = {"seconds": 1.0, "peak_bytes": 10 << 20}
_IDENTITY = ("command", "project", "started", "outcome")
_TOTALS: dict[str, tuple[str, Callable[[float], str]]] = {
    "seconds": ("Time", format_duration),
    "work_seconds": ("Work, summed over the files", format_duration),
    "peak_bytes": ("Peak memory", format_size),
    "jobs": ("Jobs", "{:,}".format),
    "restarts": ("Restarts", "{:,}".format),
    "pauses": ("Pauses", "{:,}".format),
    "cpus": ("CPUs", "{:,}".format),
    "memory_bytes": ("Memory", format_size),
}


def saved_facts(path: str) -> Facts | None:
    """The contents of a report.json, or None for a file that is not one."""
    try:
        with open(path, "rb") as file:
            facts = json.loads(file.read(MOST_BYTES))
    except (OSError, ValueError, RecursionError):
        return None
    if not (isinstance(facts, dict) and "files" in facts):
        return None
    if facts.get("format") != FORMAT or not _is_comparable(facts):
        raise JobserverError(
            f"{path} is not a report of format {FORMAT}. `jobserver report --json` prints one."
        )
    return facts


def _is_comparable(facts: Facts) -> bool:
    def has(row: Any, texts: tuple[str, ...], numbers: tuple[str, ...]) -> bool:
        return (
            isinstance(row, dict)
            and all(isinstance(row.get(field), str) for field in texts)
            and all(is_amount(row.get(field)) for field in numbers)
        )

    files = facts["files"]
    return (
        has(facts, _IDENTITY, tuple(_TOTALS.keys() - {"work_seconds"}))
        and isinstance(files, list)
        and all(has(file, ("name", "result", "peak_tool"), ("peak_bytes",)) for file in files)
        and all(has(file, (), ("compute_seconds", _time_field(facts))) for file in files)
    )


def compare(run: Facts, other: Facts, threshold: float | None) -> Facts:
    """`other` is the baseline. `threshold` is a share, as 0.3 for 30%."""
    time_field = _time_field(run, other)
    now, before = _costs(run, time_field), _costs(other, time_field)
    # A baseline that was cut short, or that a cache answered, says nothing about a file.
    shared = [name for name in now if name in before and before[name]["is_whole"]]
    shared = [name for name in shared if before[name]["compiled"] == now[name]["compiled"]]
    grown = [
        {"name": name, "measure": measure, **_change(before[name][measure], now[name][measure])}
        for name in shared
        for measure, noise in _NOISE.items()
        if before[name][measure] and now[name][measure] - before[name][measure] >= noise
    ]
    grown.sort(key=lambda change: change["before"] - change["after"])
    for change in grown:
        change["over_threshold"] = threshold is not None and change["growth"] >= threshold
        change["cut_short"] = not now[change["name"]]["is_whole"]
    # A file that was cut short this time counts only if it had already grown too much.
    failing = {c["name"] for c in grown if threshold is None or c["over_threshold"]}
    shared = [name for name in shared if now[name]["is_whole"] or name in failing]
    totals = [
        {**facts, "work_seconds": round(sum(file[time_field] for file in facts["files"]), 3)}
        for facts in (other, run)
    ]
    return {
        "format": FORMAT,
        "run": {field: run[field] for field in _IDENTITY},
        "other": {field: other[field] for field in _IDENTITY},
        "threshold": threshold,
        "over_threshold": any(change["over_threshold"] for change in grown),
        "totals": {field: _change(totals[0][field], totals[1][field]) for field in _TOTALS},
        "files_compared": len(shared),
        "grown": grown,
        "added": sorted(now.keys() - before.keys()),
        "removed": sorted(before.keys() - now.keys()),
    }


def _time_field(*reports: Facts) -> str:
    """The reports of release 0.1 have only the time of the phases."""
    is_new = all("work_seconds" in file for facts in reports for file in facts["files"])
    return "work_seconds" if is_new else "compute_seconds"


def _costs(facts: Facts, time_field: str) -> dict[str, Facts]:
    """By name. Of a file that was compiled twice, the larger figures count."""
    costs: dict[str, Facts] = {}
    for file in facts["files"]:
        if file["name"] != PROBES:
            blank = {"seconds": 0, "peak_bytes": 0, "is_whole": True, "compiled": False}
            cost = costs.setdefault(file["name"], blank)
            cost["seconds"] = max(cost["seconds"], file[time_field])
            cost["peak_bytes"] = max(cost["peak_bytes"], file["peak_bytes"])
            cost["is_whole"] &= file["result"] == DONE
            cost["compiled"] |= file["peak_tool"] not in ("", PREPROCESSOR)
    return costs


def _change(before: float, after: float) -> Facts:
    growth = round(after / before - 1, 4) if before else None
    return {"before": before, "after": after, "growth": growth}


def outline_of_comparison(comparison: Facts) -> Outline:
    figures = [
        (label, f"{start_of(run)}, {run['outcome']}")
        for label, run in (("Before", comparison["other"]), ("After", comparison["run"]))
    ]
    added, removed = len(comparison["added"]), len(comparison["removed"])
    files = f"{comparison['files_compared']:,} compared, {added:,} new, {removed:,} gone"
    totals = [
        [label, *_cells(comparison["totals"][field], show)]
        for field, (label, show) in _TOTALS.items()
    ]
    tables = [
        Table("Totals", ["", "Before", "After", "Change"], totals, users_columns=0),
        _growth_table(comparison, "Time grew most", "seconds"),
        _growth_table(comparison, "Peak grew most", "peak_bytes"),
    ]
    return Outline(
        name_of(comparison["run"]),
        verdict_of(comparison),
        [(label, printable(text)) for label, text in (*figures, ("Files", files))],
        [table for table in tables if table.rows],
    )


def verdict_of(comparison: Facts) -> str:
    if not comparison["files_compared"]:
        return "the two runs have no compiled file in common"
    threshold = comparison["threshold"]
    grown = {c["name"] for c in comparison["grown"] if threshold is None or c["over_threshold"]}
    files = format_count(len(grown), "file") if grown else "no file"
    return f"{files} grew" + ("" if threshold is None else f" by {threshold * 100:g}% or more")


def _growth_table(comparison: Facts, title: str, measure: str) -> Table:
    changes = [change for change in comparison["grown"] if change["measure"] == measure]
    changes.sort(key=lambda change: not change["over_threshold"])
    rows = [
        [printable(c["name"]), *_cells(c, _TOTALS[measure][1]), "over" * c["over_threshold"]]
        for c in changes[:MOST_ROWS]
    ]
    columns = ["File", "Before", "After", "Change", "Threshold"]
    if comparison["threshold"] is None:
        columns, rows = columns[:-1], [row[:-1] for row in rows]
    return Table(title, columns, rows, note=note_of_more(changes, MOST_ROWS))


def _cells(change: Facts, show: Callable[[float], str]) -> list[str]:
    growth = f"{change['growth']:+.0%}" if abs(change["growth"] or 0) >= 0.005 else ""
    after = at_least(show(change["after"]), change.get("cut_short", False))
    return [show(change["before"]), after, growth]
