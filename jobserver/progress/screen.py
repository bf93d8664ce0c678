"""Draws `jobserver top`."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator

from jobserver.journal.activities import PAUSED, WAITING
from jobserver.progress.board import COLUMNS, Row
from jobserver.report.text import aligned, shortened

_RED, _PLAIN = "\x1b[31m", "\x1b[m"
_STYLES = {PAUSED: "\x1b[33m", WAITING: "\x1b[2m"}  # yellow and dim
_NARROWEST_NAME, _OTHER_COLUMNS = 16, 72  # characters


def plain_lines(heading: list[str], rows: list[Row], width: int = 200) -> list[str]:
    room = max(_NARROWEST_NAME, width - _OTHER_COLUMNS)
    cells = [(shortened(row.cells[0], room), *row.cells[1:]) for row in rows]
    return [*heading, "", *aligned([COLUMNS, *cells])]


@contextlib.contextmanager
def full_screen() -> Iterator[Callable[[list[str], list[Row]], None]]:
    print("\x1b[?1049h", end="")
    try:
        yield _draw
    finally:
        print("\x1b[?1049l", end="", flush=True)


def _draw(heading: list[str], rows: list[Row]) -> None:
    width, height = shutil.get_terminal_size()
    shown = rows[: max(0, height - len(heading) - 3)]
    lines = [line[: width - 1] for line in plain_lines(heading, shown, width)]
    if not os.environ.get("NO_COLOR"):
        for at, row in enumerate(shown, start=len(lines) - len(shown)):
            lines[at] = (_RED if row.outgrown else _STYLES.get(row.state, "")) + lines[at] + _PLAIN
    if len(shown) < len(rows):
        lines.append(f"and {len(rows) - len(shown):,} more")
    print("\x1b[H", "\x1b[K\n".join(lines), "\x1b[J", sep="", end="", flush=True)
