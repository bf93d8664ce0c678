"""Says what a phase will hold and how long a job will take, from the best evidence so far.

In order: an earlier try in this build, the file's history, the closest file that has finished or
is further along in this build, and last the phase's own trend.
"""

import math

from jobserver.costs.curve import FOREVER, Curve
from jobserver.scheduler import tuning
from jobserver.scheduler.families import Example, Families, Family
from jobserver.scheduler.model import Job, Kind, Node, Phase
from jobserver.scheduler.projection import extrapolate, project

_UNKNOWN = 1e9  # seconds left of a job that nothing is known of, so that it goes first
_FAILED_LAST_TIME = 2 * _UNKNOWN  # if it fails again, the user should hear of it soon


class Forecaster:
    """Learns from the phases of this build, and answers for those that wait or run."""

    def __init__(self) -> None:
        self._families: Families[Phase] = Families()
        self.lightest_peak = math.inf  # of all that have finished, here or in the history
        self._examples = 0  # phases that have finished

    def meet(self, node: Node) -> None:
        node.families = self._families.of(node.source)
        if isinstance(node, Job):
            for family in node.families:
                family.queued += 1
        elif isinstance(node, Phase) and node.teaches:
            for family in node.families:
                family.asked[node.tool] = family.asked.get(node.tool, 0) + 1

    def start(self, node: Node) -> None:
        if isinstance(node, Job):
            self._leave_queue(node)
        elif isinstance(node, Phase) and node.teaches:
            for family in node.families:
                family.running.setdefault(node.tool, {})[node] = None

    def part(self, node: Node) -> None:
        """It has ended, or so has this try of it."""
        if isinstance(node, Job) and not node.has_begun:
            self._leave_queue(node)
        elif isinstance(node, Phase):
            for family in node.families:
                family.running.get(node.tool, {}).pop(node, None)
                if not family.running.get(node.tool, True):
                    del family.running[node.tool]

    @staticmethod
    def _leave_queue(job: Job) -> None:
        for family in job.families:
            family.queued -= 1
            family.tried = True

    def note_cut_short(self, phase: Phase, was_seen: bool) -> None:
        """One that died between two readings held more than we saw."""
        if phase.trace.peak >= phase.tries.reached:
            growth, phase.whole = 1.0 if was_seen else tuning.GROWTH_UNSEEN, None
            phase.tries.curve = self.whole(phase).scaled(growth)
            phase.tries.reached = phase.trace.peak * growth
        self.part(phase)

    def learn(self, phase: Phase, curve: Curve) -> None:
        self._examples += 1
        self._add_example(phase.families, phase.tool, Example(phase.serial, curve))
        if isinstance(job := phase.parent, Job) and job.source:
            self.assess(job)
            job.tools_done.add(phase.tool)

    def learn_from_history(self, source: str, tool: str, curve: Curve) -> None:
        self._add_example(self._families.of(source), tool, Example(0, curve))

    def _add_example(self, families: list[Family[Phase]], tool: str, example: Example) -> None:
        for family in families:
            # The last to arrive is kept. The last to end would more often be a heavy one.
            if family.finished.get(tool, example).serial <= example.serial:
                family.finished[tool] = example
        self.lightest_peak = min(self.lightest_peak, example.curve.peak or math.inf)

    def expect(self, phase: Phase) -> Curve | None:
        """The whole curve of a phase that has not started, if anything is known."""
        if phase.reserved:
            return Curve.flat(phase.reserved, FOREVER)
        return self._model(phase)[0]

    def future(self, phase: Phase) -> Curve:
        """The rest of a phase that has started."""
        if phase.future is None or phase.future_age != phase.age:
            phase.future_age = phase.age
            phase.future = self._project(phase)
        return phase.future

    def whole(self, phase: Phase) -> Curve:
        """What a phase that has started has done and will do."""
        if phase.whole is None or phase.age > phase.whole_age * tuning.FURTHER_ALONG:
            phase.whole_age = phase.age
            phase.whole = phase.trace.curve().then(self.future(phase)).simplified()
        return phase.whole

    def _project(self, phase: Phase) -> Curve:
        if phase.reserved:
            return Curve.flat(phase.reserved, FOREVER)
        model, phase.guessing = self._model(phase)
        if future := project(phase, model):
            return future
        phase.guessing = True
        return extrapolate(phase)

    def _model(self, phase: Phase) -> tuple[Curve | None, bool]:
        """The curve that the phase is likeliest to follow, and whether that is only a guess."""
        if phase.kind is Kind.LIGHT:
            return None, True
        model, guessing = phase.remembered, False
        if model is None:
            model, guessing = self._like(phase, phase.tool, phase.age)
        tries = phase.tries
        if tries.curve and (model is None or model.peak < tries.reached):
            if model and not guessing and model.peak > tries.reached * tuning.COMPARABLE:
                return model.scaled(tries.reached / model.peak), False
            return tries.curve, True
        return model, guessing

    def _like(self, node: Node, tool: str, age: float) -> tuple[Curve | None, bool]:
        for family in node.families:
            if finished := family.finished.get(tool):
                return finished.curve, False
            for eldest in family.running.get(tool, ()):
                # Only ever from one that is further along, so that no two copy each other.
                if eldest.age > age * tuning.FURTHER_ALONG and eldest.size:
                    return self.whole(eldest), eldest.guessing
                break
        return None, True

    def remaining_job_seconds(self, phase: Phase) -> float:
        """Seconds from the start of a waiting phase to the end of its job."""
        if isinstance(phase.parent, Job) and phase.parent.failed_last_time:
            return _FAILED_LAST_TIME  # or another job would take its slot
        own, job = self.expect(phase), phase.parent
        if own is None:
            return _UNKNOWN if _untried_phases(phase) > 1 else _guess_from_earlier_phases(job)
        if not (phase.remembered or phase.tries.count) and (untried := _untried_phases(phase)) > 1:
            return _as_sample(untried)
        if not isinstance(job, Job):
            return own.seconds
        if self._examples > job.examples_seen * tuning.FURTHER_ALONG:
            self.assess(job)
        remaining = own.seconds
        for tool, seconds in job.seconds.items():
            if tool != phase.tool and tool not in job.tools_done:
                remaining += seconds
        return remaining

    def assess(self, job: Job) -> None:
        """Set a waiting job's urgency and expected peak."""
        job.examples_seen = self._examples
        if not job.source:
            job.urgency = math.inf  # a generator or a sub-build, which may release more work
            return
        curves = job.remembered or self._like_curves(job)
        peak = max((curve.peak for curve in curves.values()), default=0.0)
        job.expected_peak = 0.0 if job.cached else peak
        job.seconds = {tool: curve.seconds for tool, curve in curves.items()}
        job.urgency = sum(job.seconds.values())
        if job.failed_last_time:
            job.urgency = _FAILED_LAST_TIME
        elif not job.remembered and (untried := _untried_jobs(job)) > 1:
            job.urgency = _as_sample(untried)

    def _like_curves(self, job: Job) -> dict[str, Curve]:
        same_suffix = job.families[-2]
        tools = {*same_suffix.finished, *same_suffix.running}
        return {tool: curve for tool in sorted(tools) if (curve := self._like(job, tool, 0.0)[0])}


def _as_sample(untried: int) -> float:
    """One early sample tells the cost of a whole family, while there is time to use it."""
    return _UNKNOWN * untried / (untried + 1)


def _guess_from_earlier_phases(job: Node | None) -> float:
    """For a tool that has never run: it passes phases like its job's own, but no far longer one."""
    if not (isinstance(job, Job) and job.tools_done):
        return _UNKNOWN
    shortest = min(job.seconds.get(tool, _UNKNOWN) for tool in job.tools_done)
    return shortest / tuning.COMPARABLE


def _untried_jobs(job: Job) -> int:
    """How many jobs wait in the job's widest family of which none has begun."""
    return next((family.queued for family in job.families[::-1] if not family.tried), 0)


def _untried_phases(phase: Phase) -> int:
    """How many phases wait in the phase's widest family in which its tool has never run."""
    untried = 0
    for family in phase.families:
        if phase.tool in family.finished or phase.tool in family.running:
            break
        untried = family.asked.get(phase.tool, 0)
    return untried
