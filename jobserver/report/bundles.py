"""Joins a large build's short jobs, so that planning it takes no longer than a small one."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence

from jobserver.costs.curve import Curve
from jobserver.costs.records import Cost, area_under
from jobserver.report.work import Step, Work

_MOST_STEPS = 1500  # a smaller build is left as it is
_FEWEST_BUNDLES = 600
_BUNDLES_PER_CPU = 16


def bundles_for(cpus: int) -> int:
    return max(cpus * _BUNDLES_PER_CPU, _FEWEST_BUNDLES)


def bundled(works: Sequence[Work], count: int) -> list[Work]:
    """Neighbours are joined into about `count` jobs, keeping CPU time and byte-seconds."""
    steps = [work.steps() for work in works]
    if sum(map(len, steps)) <= _MOST_STEPS:
        return list(works)
    durations = [work.seconds() for work in works]
    grain, room = sum(durations) / count, 0.0
    starts: list[int] = []
    for index, seconds in enumerate(durations):
        if not starts or seconds > room or works[index].after != works[index - 1].after:
            starts.append(index)
            room = grain
        room -= seconds
    bundles = []
    for start, end in itertools.pairwise([*starts, len(works)]):
        first = works[start]
        stages = [[[_joined(steps[start:end])]]] if end - start > 1 else first.stages
        after = bisect.bisect_right(starts, first.after) - 1
        bundles.append(first._replace(stages=stages, after=after))
    return bundles


def bundled_costs(costs: Iterable[Cost], whole: float, cpus: int) -> Iterator[Cost]:
    """Joins the short ones among the jobs to come, which all take `whole` seconds together.

    Their plan must fit in little memory, so more CPUs make the bundles wider, not more numerous.
    """
    grain, lanes = whole / _FEWEST_BUNDLES, bundles_for(cpus) / _FEWEST_BUNDLES
    seconds = span = byte_seconds = peak = 0.0
    for cost in costs:
        if cost.seconds > grain:
            yield cost
            continue
        seconds, byte_seconds = seconds + cost.seconds, byte_seconds + cost.byte_seconds
        span, peak = max(span, cost.span, seconds / lanes), max(peak, cost.peak_bytes)
        if seconds > grain:
            yield Cost(seconds, span, byte_seconds, peak)
            seconds = span = byte_seconds = peak = 0.0
    if seconds:
        yield Cost(seconds, span, byte_seconds, peak)


def _joined(jobs: Sequence[Sequence[Step]]) -> Step:
    """One step that stands for all of these, with the shape of the longest."""
    curves = [step.curve for steps in jobs for step in steps]
    shape = max(curves, key=lambda curve: curve.seconds)
    stretch = sum(curve.seconds for curve in curves) / shape.seconds
    joined = Curve([time * stretch for time in shape.times], shape.sizes)
    if area := _area(joined):
        highest = max(curve.peak for curve in curves)
        joined = joined.scaled(min(sum(map(_area, curves)) / area, highest / joined.peak))
    return Step("", joined)


def _area(curve: Curve) -> float:
    return area_under(curve.times, curve.sizes)
