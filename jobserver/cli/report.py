"""`jobserver report`: describe a recorded build, or predict it on another machine."""

import argparse
import contextlib
import os
import re
import sys
from collections.abc import Callable
from typing import TypeVar

from jobserver.cli import no_garbage_collection
from jobserver.errors import JobserverError
from jobserver.journal import runs
from jobserver.journal.closing import outcome
from jobserver.journal.recording import Recording
from jobserver.journal.summary import find_run, summary_of
from jobserver.messages import printable, say
from jobserver.report.compare import compare, outline_of_comparison, saved_facts, verdict_of
from jobserver.report.facts import Facts, facts_of
from jobserver.report.forms import FORMS, as_json, save
from jobserver.report.runners import Runners
from jobserver.report.text import as_markdown, as_text
from jobserver.report.whatif import Machine, WhatIf
from jobserver.system.limits.chosen import Given
from jobserver.units import MAX_COUNT, parse_count, parse_duration, parse_size

_Value = TypeVar("_Value")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="jobserver report",
        description="Describe a recorded build, compare two, or predict one on another machine.",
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
    add("--runners", metavar="N", help="predict the build split over this many such machines")
    add("--deadline", metavar="TIME", help="find the fewest runners that finish in this time")
    add("--compare", metavar="OTHER", help="show what changed since that run, or its report.json")
    add("--threshold", metavar="N%", help="with --compare: exit 1 if a file grew by this much")
    return parser


@no_garbage_collection()
def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    if options.list:
        print("\n".join(_listing()))
    elif options.compare is not None:
        return _compare(options)
    elif options.threshold is not None:
        raise JobserverError("--threshold needs --compare OTHER, the run to compare with")
    else:
        _describe(options)
    return 0


def _describe(options: argparse.Namespace) -> None:
    cpus = _parsed("--cpus", options.cpus, parse_count)
    memory = _parsed("--memory", options.memory, parse_size)
    runners = _parsed("--runners", options.runners, _parse_runners)
    deadline = _parsed("--deadline", options.deadline, parse_duration)
    path = find_run(options.run)
    recording = Recording.load(path)
    files = {form: to for form in ("html", "trace") if (to := getattr(options, form)) is not None}
    for destination in files.values():
        if os.path.realpath(destination) == os.path.realpath(path):
            raise JobserverError(f"{destination} is the journal itself; name another file")
    predicts = cpus or memory or runners or deadline
    printed = options.form or (None if files and not predicts else "text")
    what_if = WhatIf(recording)
    chosen = Machine(cpus or what_if.recorded.cpus, memory or what_if.recorded.memory_bytes)
    facts = facts_of(what_if, [chosen] if predicts else None, runs.is_live(path))
    if runners or deadline:
        facts |= Runners(what_if, chosen).facts(runners, deadline)
    for form, destination in files.items():
        save(destination, FORMS[form](recording, facts).encode())
    if printed:
        print(FORMS[printed](recording, facts), end="")


def _compare(options: argparse.Namespace) -> int:
    for option in ("html", "trace", "cpus", "memory", "runners", "deadline"):
        if getattr(options, option) is not None:
            raise JobserverError(f"--{option} describes one run; leave it or --compare out")
    threshold = _parsed("--threshold", options.threshold, _parse_share)
    comparison = compare(_facts_of_run(options.run), _facts_of_run(options.compare), threshold)
    if options.form == "json":
        print(as_json(comparison), end="")
    else:
        lay_out = as_markdown if options.form == "markdown" else as_text
        print(lay_out(outline_of_comparison(comparison)), end="")
    sys.stdout.flush()
    if threshold is not None and not comparison["files_compared"]:
        raise JobserverError(
            "--threshold could compare nothing: no file was compiled to its end, under the same "
            "name, in both runs. Compare two builds from scratch, in the same project and folders."
        )
    if comparison["over_threshold"]:
        say(verdict_of(comparison))  # the comparison itself may have gone to a file
    return int(comparison["over_threshold"])


def _facts_of_run(chosen: str) -> Facts:
    path = find_run(chosen)
    if os.path.isfile(path) and (saved := saved_facts(path)):
        return saved
    return facts_of(WhatIf(Recording.load(path)), [], runs.is_live(path))


def _parse_share(text: str) -> float:
    match = re.fullmatch(r"\+?(\d{1,6}(?:\.\d{1,6})?) *%|([1-9]\d{1,5})", text.strip(), re.ASCII)
    if not match:  # 0.3 and 2 could be shares, factors or percentages
        raise JobserverError(f"{text[:20]!r} is not a percentage; write one like 30%")
    return round(float(match[1] or match[2]) / 100, 8)


def _parse_runners(text: str) -> int:
    with contextlib.suppress(JobserverError):
        return parse_count(text)
    raise JobserverError(f"{text[:20]!r} is not a whole number from 1 to {MAX_COUNT}")


def _parsed(option: str, text: str | None, parse: Callable[[str], _Value]) -> _Value | None:
    return None if text is None else Given(option, text).parse(parse)


def _listing() -> list[str]:
    lines = []
    for number, path in enumerate(runs.recorded(), start=1):
        about = "unreadable"
        with contextlib.suppress(JobserverError):
            run = summary_of(path)
            ended = outcome(run.finish, run.seconds, runs.is_live(path))
            about = f"{run.header.command} in {run.header.project}: {ended}"
        lines.append(printable(f"{number:>2}  {runs.name_of(path)}  {about}"))
    return lines or [f"No run is recorded in {printable(runs.runs_folder())}."]
