"""Which files are likely to cost alike, and the guess for a file that has never been measured."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from jobserver.costs.keys import project_of
from jobserver.costs.records import Cost

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_MOST_WORDS = 6
_MOST_FOLDERS = 6


def family_names(source: str) -> list[str]:
    """A name for each group of files that `source` belongs to, from the closest to the widest.

    The widest is all files with its suffix. Each folder of its path narrows that, and then each
    word of its name. All but the widest are within one project, if `source` is a `Key`.
    """
    folder, name = os.path.split(source)
    stem, family = os.path.splitext(name)
    steps = ["", *(f"/{part}" for part in folder.split("/")[-_MOST_FOLDERS:] if part), "/"]
    steps += [*(f" {word}" for word in _WORD.findall(stem)[:_MOST_WORDS]), f"={stem}"]
    if project := project_of(source):
        steps[1] = f":{project.name}{steps[1]}"
    return [family := family + step for step in steps][::-1]


def typical_cost(costs: Sequence[Cost]) -> Cost:
    """Mean times, so that their sum over a build is right, and a peak that few files exceed."""
    seconds, span, byte_seconds, _ = (
        sum(column) / len(costs) for column in zip(*costs, strict=True)
    )
    peak = sorted(cost.peak_bytes for cost in costs)[len(costs) * 9 // 10]
    return Cost(seconds, span, byte_seconds, peak)


def guesser(known: Mapping[str, Cost], fewest: int = 1) -> Callable[[str], Cost | None]:
    """Gives the typical cost in a file's closest family that has `fewest` of the `known` files.

    As in the scheduler, the last family to try is all files. Projects are not told apart,
    since a name from a journal has none.
    """
    members: dict[str, list[Cost]] = defaultdict(list)
    for source, cost in known.items():
        for family in (*family_names(str(source)), "*"):
            members[family].append(cost)
    typical = functools.cache(lambda family: typical_cost(members[family]))

    def guess(source: str) -> Cost | None:
        families = (*family_names(str(source)), "*") if members else ()
        return next((typical(f) for f in families if len(members.get(f, ())) >= fewest), None)

    return guess
