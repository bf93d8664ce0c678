"""What the history keeps for each phase, and how that adds up to the cost of a file."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import add, mul, sub
from typing import Any, NamedTuple

from jobserver.costs.curve import Curve

STEP = "step"  # in place of a compiler's version, for a generator or another heavy program
# How many records one question reads of a file's folder, and of other files with its name.
MOST_NEIGHBOURS, MOST_NAMESAKES = 128, 64

# After cudafe++, nvcc always runs a tool that is not among these. The CMake module has the same.
_EARLY_TOOLS = {"preprocessor", "cudafe++", "cicc"}
_MOST_POINTS = 1024
_LARGEST_NUMBER = 2.0**60


class Variant(NamedTuple):
    """What tells apart two runs of one tool on one file."""

    architecture: str = ""
    optimisation: str = ""
    compiler: str = ""


class Record(NamedTuple):
    """One run of one tool on one file."""

    source: str  # a key from `History.key_of`
    tool: str
    variant: Variant
    curve: Curve
    finished: bool = True  # otherwise it was cut short, and the curve's end is a forecast
    width: int = 1  # phases of this file that were ready at once, as under `nvcc --threads`
    project: str = ""  # its name, if the file lies in one
    shipped: bool = False  # it is from the project's tree, not from the user's history


class Cost(NamedTuple):
    """What one job takes, whether measured or guessed."""

    seconds: float  # of one CPU
    span: float  # seconds from start to end, which is less if its phases run side by side
    byte_seconds: float  # the area under its memory curves
    peak_bytes: float  # of its largest phase

    def stretched(self, factor: float) -> "Cost":
        """The same job, taking `factor` times as long."""
        seconds, span, byte_seconds, peak = self
        return Cost(seconds * factor, span * factor, byte_seconds * factor, peak)


class FileCost(NamedTuple):
    """The sum of one file's records."""

    source: str
    peak_bytes: int  # of the largest phase
    seconds: float  # of all phases together
    longest_seconds: float  # of one phase
    width: int
    project: str
    byte_seconds: float
    shipped: bool
    finished: bool  # otherwise it was cut short, and its peak and times are lower bounds

    def size_to_plan(self, guess: int) -> int:
        """The memory to set aside where nothing guards it, given the guess for a new file."""
        return self.peak_bytes if self.finished else max(guess, 2 * self.peak_bytes)

    def as_job(self, width: int = 0) -> Cost:
        """Its cost with that many phases side by side, or else with as many as were recorded."""
        span = max(self.longest_seconds, self.seconds / (width or self.width))
        return Cost(self.seconds, span, self.byte_seconds, self.peak_bytes)


def total_cost(records: Sequence[Record]) -> FileCost:
    """From the records of one file, newest first.

    One compile runs each tool once for each architecture, so only the newest such record counts
    towards the time. The peak is the highest with any flags, since too low a one does harm.
    """
    newest = {(r.tool, r.variant.architecture): r for r in reversed(records)}.values()
    curves = [record.curve for record in newest]
    tools = {record.tool for record in newest}
    stopped_between_tools = "cudafe++" in tools and tools <= _EARLY_TOOLS
    return FileCost(
        records[0].source,
        peak_bytes=round(max(record.curve.peak for record in records)),
        seconds=sum(curve.seconds for curve in curves),
        longest_seconds=max(curve.seconds for curve in curves),
        width=max(1, *(record.width for record in records)),
        project=records[0].project,
        byte_seconds=sum(area_under(curve.times, curve.sizes) for curve in curves),
        shipped=records[0].shipped,
        finished=all(r.finished for r in newest) and not stopped_between_tools,
    )


def costliest_files(records: Iterable[Record]) -> list[FileCost]:
    """The cost of each file among these records, the highest peak first."""
    files = defaultdict(list)
    for record in records:
        files[record.project, record.source].append(record)
    return sorted(map(total_cost, files.values()), key=lambda c: (-c.peak_bytes, -c.seconds))


def area_under(times: Sequence[float], sizes: Sequence[float]) -> float:
    """The byte-seconds of a curve."""
    doubled: float = sum(map(mul, map(sub, times[1:], times), map(add, sizes[1:], sizes)))
    return doubled / 2


def curve_to_points(curve: Curve) -> list[tuple[float, int]]:
    return [
        (round(time, 4), round(size)) for time, size in zip(curve.times, curve.sizes, strict=True)
    ]


def curve_from_points(points: Any) -> Curve:
    """Raises ValueError or TypeError for anything but rising [seconds, bytes] pairs."""
    times = [float(time) for time, _ in points]
    sizes = [float(size) for _, size in points]
    in_range = all(0 <= n < _LARGEST_NUMBER for n in (*times, *sizes))  # false for NaN too
    if not (2 <= len(times) <= _MOST_POINTS and in_range and times == sorted(times) and times[-1]):
        raise ValueError("a curve is a list of [seconds, bytes] pairs in rising order of time")
    return Curve(times, sizes)
