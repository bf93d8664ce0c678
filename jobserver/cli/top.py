"""`jobserver top`: watch a running build from another terminal."""

import argparse
import contextlib
import os
import sys
import time

from jobserver.costs.history import history_path
from jobserver.errors import JobserverError
from jobserver.journal import closing, runs
from jobserver.journal.reader import open_journal
from jobserver.journal.recording import Recording
from jobserver.journal.summary import find_run
from jobserver.messages import printable
from jobserver.progress.board import rows_of
from jobserver.progress.follower import Follower
from jobserver.progress.screen import full_screen, plain_lines
from jobserver.progress.status import status_parts
from jobserver.report.bottleneck import bottleneck_lines
from jobserver.report.whatif import WhatIf
from jobserver.units import format_count

_TICK_SECONDS = 0.5
_SURVEY_PATIENCE = 3.0  # seconds that --once waits to learn the total
_BAR_WIDTH = 30


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="jobserver top", description="Watch a running build.")
    add = parser.add_argument
    add("run", nargs="?", help="as for `jobserver report` (default: the newest that is running)")
    add("--once", action="store_true", help="print one view and end, as when output is piped")
    add("--history", metavar="PATH", help="the build's history, if it was given one")
    options = parser.parse_args(arguments)
    path = _newest_live() if options.run is None else find_run(options.run)
    with contextlib.closing(open_journal(path)) as reader:
        follower = Follower(reader, history_path(options.history))
        with contextlib.closing(follower):
            if options.once or not sys.stdout.isatty() or os.environ.get("TERM") == "dumb":
                _show_once(follower, path)
            else:
                _watch(follower, path)
    return 0


def _newest_live() -> str:
    for path in runs.recorded():
        if runs.is_live(path):
            return path
    raise JobserverError(
        "no build is running under jobserver. `jobserver report` describes the last one.", 1
    )


def _show_once(follower: Follower, path: str) -> None:
    patience = time.monotonic() + _SURVEY_PATIENCE
    follower.update()
    while follower.is_surveying and time.monotonic() < patience:
        time.sleep(0.05)
        follower.update()
    if runs.is_live(path):
        print("\n".join(plain_lines(_heading(follower), rows_of(follower.forecast, follower.now))))
    else:
        _print_ending(path)


def _watch(follower: Follower, path: str) -> None:
    with contextlib.suppress(KeyboardInterrupt):
        with full_screen() as draw:
            while runs.is_live(path):
                follower.update()
                draw(_heading(follower), rows_of(follower.forecast, follower.now))
                time.sleep(_TICK_SECONDS)
        _print_ending(path)


def _print_ending(path: str) -> None:
    recording = Recording.load(path)
    bottlenecks = bottleneck_lines(WhatIf(recording))
    print("\n".join(map(printable, closing.closing_lines(recording, bottlenecks))))


def _heading(follower: Follower) -> list[str]:
    tally = follower.forecast
    filled = round(_BAR_WIDTH * min(1.0, tally.used / (tally.budget or 1)))
    bar = ("#" * filled).ljust(_BAR_WIDTH)
    return [
        printable(f"{tally.header.command} in {tally.header.project}"),
        ", ".join(status_parts(tally, follower.now)),
        f"memory [{bar}]  {tally.busy} of {format_count(tally.cpus, 'CPU')}, "
        f"{format_count(tally.restarts, 'restart')}, {format_count(tally.pauses, 'pause')}",
    ]
