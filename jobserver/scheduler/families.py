"""What has run in each family: a group of files that are likely to cost alike."""

from collections import OrderedDict
from typing import Generic, NamedTuple, TypeVar

from jobserver.costs.alike import family_names
from jobserver.costs.curve import Curve
from jobserver.scheduler import tuning

Member = TypeVar("Member")


class Example(NamedTuple):
    """A phase that has finished."""

    serial: int  # 0 for one from the history
    curve: Curve


class Family(Generic[Member]):
    """What this build has seen of one group of like files."""

    __slots__ = ("asked", "finished", "queued", "running", "tried")

    def __init__(self) -> None:
        self.finished: dict[str, Example] = {}  # by tool
        self.running: dict[str, dict[Member, None]] = {}  # by tool, in order of start
        self.asked: dict[str, int] = {}  # by tool: how many phases have come to the gate
        self.queued = 0  # jobs that have not begun
        self.tried = False  # one of its jobs has begun


class Families(Generic[Member]):
    """Keeps the families used most recently, so that its size does not grow with the build."""

    def __init__(self) -> None:
        self._everything: Family[Member] = Family()
        self._by_name: OrderedDict[str, Family[Member]] = OrderedDict()

    def of(self, source: str) -> list[Family[Member]]:
        """The families of a file, from the closest to the widest."""
        return [*map(self._named, family_names(source) if source else ()), self._everything]

    def _named(self, name: str) -> Family[Member]:
        family = self._by_name.pop(name, None) or Family()
        self._by_name[name] = family
        if len(self._by_name) > tuning.MOST_FAMILIES:
            self._by_name.popitem(last=False)
        return family
