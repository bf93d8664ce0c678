"""The memory that is reserved at each future moment.

Time is cut into spans that get longer as they get further away, since a forecast's timing is less
sure there. A curve reserves the most that it holds in each span.
"""

import functools
from bisect import bisect_right
from collections.abc import Iterable
from itertools import pairwise, zip_longest

from jobserver.costs.curve import Curve
from jobserver.scheduler import tuning

_STARTS = [0.0]  # of the spans, in seconds. The last has no end.
while _STARTS[-1] < 3600:
    _STARTS.append(max(_STARTS[-1] + tuning.REACTION, _STARTS[-1] * tuning.SPAN_GROWTH))


@functools.lru_cache(maxsize=256)
def spans_of(curve: Curve, delay: float = 0.0) -> list[float]:
    """The bytes for each span until it ends. During `delay` it holds what it begins with."""
    points = [(time + delay, size) for time, size in zip(curve.times, curve.sizes, strict=True)]
    at_starts = [curve.sizes[0]] * bisect_right(_STARTS, delay)
    for (begin, low), (end, high) in pairwise(points):
        if starts := _STARTS[len(at_starts) : bisect_right(_STARTS, end)]:
            slope = (high - low) / (end - begin)
            at_starts += [low + slope * (start - begin) for start in starts]
    spans = [*map(max, at_starts, at_starts[1:]), at_starts[-1]]
    for time, size in points:
        span = bisect_right(_STARTS, time) - 1
        spans[span] = max(spans[span], size)
    return spans


class Timeline:
    """`held` is what the paused phases have. They keep it until they get a reservation."""

    def __init__(self, reservations: Iterable[list[float]], held: float = 0.0) -> None:
        self._bytes: list[float] = list(map(sum, zip_longest(*reservations, fillvalue=0.0)))
        self._held = held

    def __len__(self) -> int:
        return len(self._bytes)

    def __getitem__(self, span: int) -> float:
        return self._bytes[span] + self._held

    def reserve(self, spans: list[float], held: float) -> None:
        """For a phase that has `held` bytes now."""
        self._bytes = [old + new for old, new in zip_longest(self._bytes, spans, fillvalue=0.0)]
        self._held -= held

    def cancel(self, spans: list[float], held: float) -> None:
        self.reserve([-size for size in spans], -held)

    def fits(self, spans: list[float], held: float, budget: float) -> bool:
        most = budget - self._held + held
        pairs = zip_longest(self._bytes, spans, fillvalue=0.0)
        return not any(wanted > held and reserved + wanted > most for reserved, wanted in pairs)

    def earliest(self, curve: Curve, held: float, budget: float) -> list[float]:
        """Its spans after about the shortest delay at which it fits, or else after all others."""
        last = min(len(self._bytes), len(_STARTS) - 1)
        first = bisect_right(_STARTS, curve.seconds * tuning.FIRST_DELAY)
        tries = (spans_of(curve, delay) for delay in _STARTS[first : last : tuning.SPANS_PER_TRY])
        fitting = (spans for spans in tries if self.fits(spans, held, budget))
        return next(fitting, None) or spans_of(curve, _STARTS[last])
