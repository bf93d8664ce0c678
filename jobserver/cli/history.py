"""`jobserver history`."""

import argparse
import contextlib
import json
import os
import sqlite3
import sys

from jobserver.costs.exchange import export_lines, import_records, without_local_folders
from jobserver.costs.history import history_path
from jobserver.costs.keys import locate, projects_within
from jobserver.costs.records import Record, costliest_files
from jobserver.costs.store import Store
from jobserver.errors import JobserverError
from jobserver.messages import printable, say
from jobserver.toolchains.commands import is_probe
from jobserver.units import format_count, format_duration, format_size

_BUSY_TIMEOUT = 10.0
_JSON_FIELDS = (
    "source",
    "project",
    "peak_bytes",
    "seconds",
    "longest_seconds",
    "width",
    "finished",
)


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="jobserver history", description="What earlier compiles cost, the largest first."
    )
    parser.add_argument(
        "action", nargs="?", default="list", choices=["list", "export", "import", "clear"]
    )
    parser.add_argument(
        "file", nargs="?", help="to export to or import from (default: - for a pipe)"
    )
    parser.add_argument("--history", metavar="PATH", help="the history to use")
    scope = parser.add_mutually_exclusive_group()
    scope.add_argument(
        "--all", action="store_true", help="export every project, not just this folder's"
    )
    scope.add_argument(
        "--project",
        action="append",
        default=[],
        metavar="NAME",
        help="list or export only this project; may be repeated",
    )
    parser.add_argument("-n", "--limit", type=int, default=20, metavar="N", help="files to list")
    parser.add_argument("--json", action="store_true", help="list as JSON")
    options = parser.parse_intermixed_args(arguments)
    if options.file and options.action in ("list", "clear"):
        raise JobserverError(f"`history {options.action}` takes no file; name one with --history")
    if options.project and options.action in ("import", "clear"):
        raise JobserverError(f"`history {options.action}` is for all projects; drop --project")
    path = history_path(options.history)
    try:
        if options.action == "list":
            _list(path, options.project, min(max(options.limit, 0), 1 << 31), options.json)
        elif options.action == "export":
            records = _records_of(path, []) if options.all else _to_ship(path, options.project)
            _export(path, records, options.file or "-")
        elif options.action == "import":
            _import(path, options.file or "-")
        else:
            _clear(path)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise JobserverError(f"{error.filename or path}: {error.strerror}", 1) from None
    except sqlite3.Error as error:
        raise JobserverError(
            f"cannot use the history {path}: {error}. Move it away, or name one with --history.", 1
        ) from None
    return 0


def _opened(path: str, create: bool = False) -> contextlib.closing[Store]:
    place = path if create or os.path.exists(path) else ":memory:"
    return contextlib.closing(Store(place, create, _BUSY_TIMEOUT))


def _records_of(path: str, projects: list[str]) -> list[Record]:
    """Of those projects, or of all if there are none. The newest is first."""
    with _opened(path) as store:
        records = store.everything()
    names = {record.project for record in records}
    for name in projects:
        if name not in names:
            known = ", ".join(sorted(names - {""})) or "none"
            raise JobserverError(f"{path} has no project {name!r}. Its projects: {known}")
    return [record for record in records if not projects or record.project in projects]


def _to_ship(path: str, projects: list[str]) -> list[Record]:
    """What is fit to commit: the records of those projects, or else of the current folder's."""
    records = _records_of(path, projects)
    if not projects:
        here = locate(os.getcwd())[0]
        names = projects_within(here.root) if here.root else set()
        known = ", ".join(sorted({record.project for record in records} - {""})) or "none"
        if not (records := [record for record in records if record.project in names]):
            cause = f"{path} has no compile of {here.name}: build it under jobserver first"
            raise JobserverError(
                f"{cause if here.name else 'this folder is in no project: export from inside one'}"
                f", or give --project NAME or --all. The history's projects: {known}"
            )
    # Earlier releases recorded configure's probes.
    return without_local_folders([r for r in records if not is_probe(f"/{r.source}")])


def _list(path: str, projects: list[str], limit: int, as_json: bool) -> None:
    if projects:
        records = _records_of(path, projects)
    else:
        with _opened(path) as store:
            records = store.with_highest_peaks(limit)
    costs = costliest_files(records)[:limit]
    if as_json:
        rows = [{name: getattr(cost, name) for name in _JSON_FIELDS} for cost in costs]
        print(json.dumps(rows, indent=2))
    elif not costs:
        say(f"no compile is recorded in {path}")
    else:
        width = max(len("project"), *(len(cost.project) for cost in costs))
        print(f"{'peak':>10}  {'time':>8}  {'project':<{width}}  file")
        for cost in costs:
            mark = "" if cost.finished else ">"
            peak, time = mark + format_size(cost.peak_bytes), mark + format_duration(cost.seconds)
            print(
                printable(f"{peak:>10}  {time:>8}  {cost.project or '-':<{width}}  {cost.source}")
            )
        if not all(cost.finished for cost in costs):
            print("> marks a lower bound: the compile was cut short.")


def _export(path: str, records: list[Record], name: str) -> None:
    lines = export_lines(reversed(records))
    if name == "-":
        sys.stdout.writelines(lines)
        return
    if os.path.exists(name) and os.path.exists(path) and os.path.samefile(name, path):
        raise JobserverError(f"{name} is the history itself; export to another file")
    with open(name, "w", encoding="ascii") as file:
        file.writelines(lines)
    costs = costliest_files(records)
    projects = ", ".join(sorted({cost.project or "no project" for cost in costs})) or "no project"
    say(f"exported {format_count(len(costs), 'file')} of {projects} to {name}")
    if short := [cost.source for cost in costs if not cost.finished]:
        say(
            f"warning: only a lower bound is known for {format_count(len(short), 'file')}, such as "
            f"{short[0]}. Let the build finish, and export again."
        )


def _import(path: str, name: str) -> None:
    with contextlib.nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as file:
        records = import_records(file, "stdin" if name == "-" else name)
    with _opened(path, create=True) as store:
        store.write(records, {})
        store.prune()
    say(f"imported {len(records)} records into {path}")


def _clear(path: str) -> None:
    with _opened(path) as store:
        store.clear()
    say(f"cleared {path}")
