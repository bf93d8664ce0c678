"""Projects the rest of a running phase from its trace and from the curve of a like one."""

from jobserver.costs.curve import RELEASED, Curve
from jobserver.scheduler import tuning
from jobserver.scheduler.model import Phase


def project(phase: Phase, model: Curve | None) -> Curve | None:
    """The curve from now on, or None if `model` does not explain what the phase has done."""
    if model is None or phase.trace.peak > model.peak * tuning.SIZE_RANGE:
        return None
    release = model.release_time
    if _has_released(phase) and phase.trace.peak > model.peak * tuning.COMPARABLE:
        return None if release is None else _after_release(phase, model, release)
    return _before_release(phase, model, release)


def extrapolate(phase: Phase) -> Curve:
    """With no model: it goes on as it has lately, for as long again."""
    span = max(phase.age, tuning.REACTION / 2)  # a new phase is not forecast to end at once
    if _has_released(phase):
        return Curve.flat(phase.total, span)
    climb = span * tuning.TREND_AHEAD
    grown = phase.total + phase.trace.growth(span / 3) * climb
    return Curve((0.0, climb, span), (phase.total, grown, grown))


def _has_released(phase: Phase) -> bool:
    return phase.total < phase.trace.peak * RELEASED


def _before_release(phase: Phase, model: Curve, release: float | None) -> Curve | None:
    last = model.seconds if release is None else model.peak_time or release
    if phase.age > last * tuning.PACE_RANGE**2:
        return None
    # Memory places a phase on a ramp better than time does, and on a plateau not at all.
    position = model.time_to_reach(phase.total)
    position = min(max(position, phase.age / tuning.PACE_RANGE), phase.age * tuning.PACE_RANGE)
    if release is None and phase.total > model.peak * tuning.PLATEAU:
        position = phase.age
    position = min(position, last * tuning.NEARLY_THERE)
    trust = min(1.0, 2 * position / last)  # its own pace and size are noisy at first
    stretch = (
        1 + trust * (_within(phase.age / position, tuning.PACE_RANGE) - 1) if position else 1.0
    )
    expected = model.at(position)
    size = max(1.0, 1 + trust * (phase.total / expected - 1)) if expected else 1.0
    return model.rest(position, phase.total, stretch, min(size, tuning.SIZE_RANGE))


def _after_release(phase: Phase, model: Curve, release: float) -> Curve | None:
    stretch = _within(phase.trace.peak_time / (model.peak_time or release), tuning.PACE_RANGE)
    position = max(release, phase.age / stretch)
    if position > model.seconds * tuning.SIZE_RANGE:
        return None
    position = min(position, max(release, model.seconds * tuning.NEARLY_THERE))
    if position >= model.seconds:
        return None
    return model.rest(position, phase.total, stretch, phase.trace.peak / model.peak)


def _within(ratio: float, bound: float) -> float:
    return min(max(ratio, 1 / bound), bound)
