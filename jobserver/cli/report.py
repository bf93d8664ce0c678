"""`jobserver report`: describe a recorded build, or predict it on another machine."""

import argparse
import contextlib
import io
import os
import sys
from collections.abc import Callable

from jobserver.errors import JobserverError
from jobserver.journal import runs
from jobserver.journal.closing import ending
from jobserver.journal.recording import Recording
from jobserver.journal.summary import find_run, summary_of
from jobserver.messages import printable
from jobserver.report.facts import facts_of
from jobserver.report.forms import FORMS, save
from jobserver.report.whatif import WhatIf, predict_usual
from jobserver.units import parse_count, parse_size


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="jobserver report",
        description="Describe a recorded build, or predict it on another machine.",
    )
    add = parser.add_argument
    add(
        "run",
        nargs="?",
        default="1",
        help="a number or name from --list, a journal, or a --report folder (default: the last)",
    )
    add("--list", action="store_true", help="list the recorded runs")
    add("--html", metavar="FILE", help="write a page that needs no network")
    add("--trace", metavar="FILE", help="write a trace for ui.perfetto.dev")
    form = parser.add_mutually_exclusive_group().add_argument
    form("--json", dest="form", action="store_const", const="json", help="print JSON")
    form("--markdown", dest="form", action="store_const", const="markdown", help="print Markdown")
    add("-j", "--cpus", metavar="N", help="predict the build with this many CPUs")
    add("--memory", metavar="SIZE", help="predict the build with this much memory, such as 64G")
    return parser


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if options.list:
        print("\n".join(_listing()))
        return 0
    cpus = _parsed("--cpus", options.cpus, parse_count)
    memory = _parsed("--memory", options.memory, parse_size)
    path = find_run(options.run)
    recording = Recording.load(path)
    files = {form: to for form in ("html", "trace") if (to := getattr(options, form)) is not None}
    for destination in files.values():
        if os.path.realpath(destination) == os.path.realpath(path):
            raise JobserverError(f"{destination} is the journal itself; name another file")
    printed = options.form or (None if files and not (cpus or memory) else "text")
    predictions = []
    if cpus or memory:
        machine = cpus or recording.tally.cpus, memory or max(1, round(recording.tally.limit))
        predictions = [WhatIf(recording).predict(*machine)]
    elif printed or "html" in files:
        predictions = predict_usual(recording)
    facts = facts_of(recording, predictions, runs.is_live(path))
    for form, destination in files.items():
        save(destination, FORMS[form](recording, facts).encode())
    if printed:
        print(FORMS[printed](recording, facts), end="")
    return 0


def _parsed(option: str, text: str | None, parse: Callable[[str], int]) -> int | None:
    try:
        return None if text is None else parse(text)
    except JobserverError as error:
        raise JobserverError(f"{option}: {error}") from None


def _listing() -> list[str]:
    lines = []
    for number, path in enumerate(runs.recorded(), start=1):
        about = "unreadable"
        with contextlib.suppress(JobserverError):
            run = summary_of(path)
            outcome = ending(run.status, run.seconds, runs.is_live(path))
            about = f"{run.command} in {run.project}: {outcome}"
        lines.append(printable(f"{number:>2}  {runs.name_of(path)}  {about}"))
    return lines or [f"No run is recorded in {printable(runs.runs_folder())}."]
