"""Which waiting phases and jobs to start, given CPUs to fill."""

import heapq
from collections.abc import Callable, Collection, Iterator

from jobserver.costs.curve import FOREVER, Curve
from jobserver.scheduler import tuning
from jobserver.scheduler.budget import Room
from jobserver.scheduler.forecast import Forecaster
from jobserver.scheduler.nodes import Job, Kind, Node, Phase
from jobserver.scheduler.outlook import Outlook


class Admission:
    """Lasts for one decision, and remembers what it has admitted and refused so far."""

    def __init__(
        self,
        forecaster: Forecaster,
        started: Collection[Phase],
        room: Room,
        reserve: float,
        cpus: int,
    ) -> None:
        self._forecaster = forecaster
        self._started = started
        self._budget = room.budget - reserve
        # Temporaries on tmpfs go only when their job ends, so those jobs must end first.
        self._too_many_temporaries = room.temporaries > room.budget * tuning.TEMPORARIES_SHARE
        self._cpus = cpus
        self._outlook: Outlook | None = None
        self._keeps_room = False  # for a phase that was refused
        self._refused: set[Curve] = set()  # like files share a curve, which is tried only once
        self._is_closed = False  # nothing more is admitted
        self.backlog: list[float] = []  # the peaks of the phases that were refused

    def outlook(self) -> Outlook:
        """The forecasts of the started phases. They are added up only once in a decision."""
        self._outlook = self._outlook or Outlook(map(self._claim, self._started))
        return self._outlook

    def in_turn(
        self,
        phases: Collection[Phase],
        jobs: Collection[Job],
        may_start: Callable[[Job], bool],
        now: float,
    ) -> Iterator[Node]:
        """The most urgent first: whatever has the most seconds left until its job ends."""
        queue: list[tuple[bool, float, int, Node]] = []
        for phase in phases:
            frees_temporaries = self._too_many_temporaries and phase.has_temporaries
            blocks_others = phase.holds_up_jobs or _serves_a_script(phase)
            is_first = phase.kind is Kind.LIGHT or frees_temporaries or blocks_others
            urgency = self._forecaster.remaining_job_seconds(phase)
            urgency += tuning.AGING * (now - phase.waiting_since)
            queue.append((not is_first, -urgency, phase.serial, phase))
        queue += [(not reuses_parent_slot(job), -job.urgency, job.serial, job) for job in jobs]
        heapq.heapify(queue)
        out_of_turn = []
        while queue:
            needs_own_slot, claimed, serial, node = entry = heapq.heappop(queue)
            if isinstance(node, Job):
                if not may_start(node):
                    out_of_turn.append(entry)
                    continue
                if not self.admits_job(node):
                    continue  # short of memory, most are refused, and assessing them is the cost
                # Starting one job changes the urgency of its siblings and of like files.
                self._forecaster.assess(node)
                entry = (not reuses_parent_slot(node), -node.urgency, serial, node)
                if entry[:2] > (needs_own_slot, claimed):
                    heapq.heappush(queue, entry)
                    continue
            yield node
            if out_of_turn and node.has_begun:
                queue += out_of_turn
                out_of_turn.clear()
                heapq.heapify(queue)

    def admits_job(self, job: Job) -> bool:
        """Not if it would only join the phases that already wait for memory."""
        if len(self.backlog) <= self._cpus * tuning.BACKLOG_PER_CPU:
            return True
        ahead = sum(peak * tuning.AS_HEAVY < job.expected_peak for peak in self.backlog)
        return ahead <= self._cpus * tuning.BACKLOG_PER_CPU

    def admits_phase(self, phase: Phase) -> bool:
        """If so, it counts as started for the rest of this decision."""
        if self._too_many_temporaries and self._started and not phase.has_temporaries:
            return False
        if phase.kind is Kind.LIGHT:
            return True
        curve = self._forecaster.expect(phase) or self._blind_guess()
        if self._fits(phase, curve):
            if self._outlook:
                self._outlook.add(curve)
            return True
        self.backlog.append(curve.peak)
        self._refused.add(curve)
        self._is_closed |= phase.tries.alone or len(self._refused) > tuning.MOST_REFUSALS
        if self._outlook and not self._keeps_room:
            # The first that is refused keeps its room, or lighter phases would take it all.
            self._keeps_room = True
            delay = self._outlook.earliest_fit(curve, self._budget * _planned_share(phase))
            self._outlook.add(curve, delay)
        return False

    def _fits(self, phase: Phase, curve: Curve) -> bool:
        # One phase can always run. A step may never end, so what we could restart does not wait.
        passes_steps = phase.restartable and not phase.tries.count
        head = phase.head
        if all(
            (p.children and (p.head is head or head is not phase or p.kind is not Kind.COMPILE))
            or (passes_steps and p.kind is Kind.STEP)
            for p in self._started
        ):
            return True
        if head is not phase and not phase.tries.count and _only_waits(head):
            return True  # the link's own curve has made room for it
        if phase.tries.alone or self._is_closed or curve in self._refused:
            return False
        if self._outlook is None and self._is_roomy(curve):
            return True
        may_be_early = len(self._started) == 1 and phase.restartable and not self.backlog
        share = tuning.PLANNED_IN_A_PAIR if may_be_early else _planned_share(phase)
        return self.outlook().fits(curve, self._budget * share)

    def _is_roomy(self, curve: Curve) -> bool:
        """Twice the room for every peak, as last forecast: then fresh forecasts only cost time."""
        peaks = curve.peak
        for phase in self._started:
            last = phase.future or self._forecaster.future(phase)
            if phase.tries.alone or not (last.peak or phase.kind is Kind.LIGHT):
                return False
            peaks += max(last.peak, phase.size * tuning.ROOMY)
        return peaks * tuning.ROOMY < self._budget

    def _claim(self, phase: Phase) -> Curve:
        """The memory to set aside for a phase that has started."""
        if phase.is_ending or (phase.children and phase.kind is not Kind.COMPILE):
            return Curve.flat(phase.size, tuning.BLIND_SECONDS)
        if phase.tries.alone:
            return Curve.flat(self._budget, FOREVER)
        future = self._forecaster.future(phase)
        if phase.children:  # they claim what they hold now themselves
            seconds = max(future.seconds, tuning.BLIND_SECONDS)
            return Curve.flat(phase.size + max(0.0, future.peak - phase.total), seconds)
        return future if future.peak or phase.kind is Kind.LIGHT else self._blind_guess()

    def _blind_guess(self) -> Curve:
        """With nothing to go on every CPU may start one, and the watcher takes it from there."""
        return Curve.flat(self._budget * tuning.BLIND_SHARE / self._cpus, tuning.BLIND_SECONDS)


def _only_waits(link: Phase) -> bool:
    return all(phase.children or not phase.has_begun for phase in link.phases_below())


def _planned_share(phase: Phase) -> float:
    return tuning.PLANNED if phase.remembered else tuning.PLANNED_WITHOUT_HISTORY


def reuses_parent_slot(node: Node) -> bool:
    """Whether it would run in its parent's slot, which nothing else is using."""
    return node.parent is not None and not node.parent.begun_children


def _serves_a_script(phase: Phase) -> bool:
    """A task or a script does work of its own as well, so it lends its slot only for memory."""
    return isinstance(phase.parent, Job) and not phase.parent.source and reuses_parent_slot(phase)
