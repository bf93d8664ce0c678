"""What the jobs to come will cost: their own history, or else that of files like them."""

import contextlib
import os
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from jobserver.history import History
from jobserver.journal.tally import area_under
from jobserver.progress.backlog import Cost

_COPY_TRIES = 5


@contextlib.contextmanager
def history_copy(path: str) -> Iterator[History]:
    """A reader of the file itself would hold a lock that the wrapper has to wait for."""
    with tempfile.TemporaryDirectory(prefix="jobserver-") as folder:
        copy = os.path.join(folder, "history")
        for _ in range(_COPY_TRIES):
            try:
                before = os.stat(path).st_mtime_ns
                shutil.copyfile(path, copy)
                if not os.path.exists(f"{path}-journal") and os.stat(path).st_mtime_ns == before:
                    break
            except OSError:
                break
            time.sleep(0.03)
        with contextlib.closing(History(copy, read_only=True)) as history:
            yield history


def remembered_cost(history: History, source: str) -> Cost | None:
    # One compile runs each tool once for each architecture, whatever else was recorded.
    records = {(r.tool, r.variant.architecture): r for r in history.recall(source)}.values()
    if not records:
        return None
    curves = [record.curve for record in records]
    seconds = sum(curve.seconds for curve in curves)
    area = sum(area_under(list(zip(c.times, c.sizes, strict=True))) for c in curves)
    width = max(1, *(record.width for record in records))
    return Cost(seconds, area, max(seconds / width, *(curve.seconds for curve in curves)))


def filled_in(sources: Sequence[str], known: Mapping[str, Cost]) -> list[Cost]:
    """A cost for each source: its own, or the mean of its closest kin."""
    kin: dict[tuple[str, ...], list[Cost]] = defaultdict(list)
    for source, cost in known.items():
        for family in _families(source):
            kin[family].append(cost)
    means = {family: mean_cost(costs) for family, costs in kin.items()}
    nothing = Cost(0.0, 0.0, 0.0)
    return [
        known.get(source) or next((means[f] for f in _families(source) if f in means), nothing)
        for source in sources
    ]


def mean_cost(costs: Sequence[Cost]) -> Cost:
    return Cost(*(sum(column) / len(costs) for column in zip(*costs, strict=True)))


def _families(source: str) -> list[tuple[str, ...]]:
    if not source:
        return []
    suffix = os.path.splitext(source)[1]
    return [(suffix, os.path.dirname(source)), (suffix,), ()]
