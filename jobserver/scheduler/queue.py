"""The jobs and phases at the gate, and the order in which they are offered a slot."""

import heapq
import itertools
from collections.abc import Callable, Iterator

from jobserver.scheduler import tuning
from jobserver.scheduler.forecast import Forecaster
from jobserver.scheduler.model import Job, Kind, Node, Phase


class Queue:
    def __init__(self, forecaster: Forecaster) -> None:
        # Dictionaries as ordered sets, so that decisions can be repeated.
        self.phases: dict[Phase, None] = {}
        self.jobs: dict[Job, None] = {}
        self._forecaster = forecaster

    def add(self, node: Node) -> None:
        if isinstance(node, Phase):
            self.phases[node] = None
        elif isinstance(node, Job):
            self.jobs[node] = None
            self._forecaster.assess(node)

    def discard(self, node: Node) -> None:
        if isinstance(node, Phase):
            self.phases.pop(node, None)
        elif isinstance(node, Job):
            self.jobs.pop(node, None)

    def reassess_some(self) -> None:
        """After news of like files. A few at a time, so that a decision's cost is bounded."""
        for job in list(itertools.islice(self.jobs, tuning.ASSESSED_AT_ONCE)):
            if not job.remembered:
                self._forecaster.assess(job)
            self.jobs[job] = self.jobs.pop(job)

    def in_order(self, may_start: Callable[[Job], bool]) -> Iterator[Node]:
        """Whatever others wait for, and then whatever has the most seconds left in its job."""
        heap: list[tuple[bool, float, int, Node]] = [self._entry(job) for job in self.jobs]
        for phase in self.phases:
            is_first = phase.kind is Kind.LIGHT or phase.holds_up_jobs or _serves_a_script(phase)
            urgency = self._forecaster.remaining_job_seconds(phase)
            heap.append((not is_first, -urgency, phase.serial, phase))
        heapq.heapify(heap)
        passed_over = []
        while heap:
            entry = heapq.heappop(heap)
            if isinstance(node := entry[-1], Job):
                if not may_start(node):
                    passed_over.append(entry)
                    continue
                # Starting one job changes the urgency of its siblings and of like files.
                self._forecaster.assess(node)
                if self._entry(node) > entry:
                    heapq.heappush(heap, self._entry(node))
                    continue
            yield node
            if passed_over and node.has_begun and isinstance(node, Job):  # it may be their turn now
                heap += passed_over
                passed_over.clear()
                heapq.heapify(heap)

    @staticmethod
    def _entry(job: Job) -> tuple[bool, float, int, Node]:
        return not job.reuses_parent_slot, -job.urgency, job.serial, job


def _serves_a_script(phase: Phase) -> bool:
    """A task or a script does work of its own as well, so it lends its slot only for memory."""
    return isinstance(phase.parent, Job) and not phase.parent.source and phase.reuses_parent_slot
