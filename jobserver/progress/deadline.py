"""The warning of `--deadline`."""

from collections.abc import Callable

from jobserver.journal.recording import Recording
from jobserver.progress.forecast import Estimate, Forecast
from jobserver.units import format_duration

_ENOUGH_FOR_A_GUESS = 0.2  # of the jobs
_NARROW = 0.7  # of the CPUs: a build that used fewer is limited by its own order
_GUESS_ERROR = 4  # a guess of the time left may be nearly this many times too long


def deadline_warning(
    forecast: Forecast,
    now: float,
    load: Callable[[], Recording],
    ask: Callable[[Callable[[], str]], str] = lambda question: question(),
) -> str | None:
    """Its reason takes the whole journal, which `load` reads. `ask` may do that in a helper."""
    deadline = forecast.header.deadline
    if deadline is None:
        return None
    estimate, limit = forecast.estimate(), format_duration(deadline)
    left = seconds_to_rely_on(estimate, forecast.done)
    about = "at least" if estimate.is_guess or estimate.is_floor else "about"
    if now > deadline:
        problem = f"the build has passed its deadline of {limit}"
        problem += f", with {about} {format_duration(left)} left" if left else ""
    elif forecast.now + left > deadline:
        whole = format_duration(forecast.now + left)
        problem = f"the build will take {about} {whole}, past its deadline of {limit}"
    else:
        return None
    reason = ask(lambda: _reason(load(), forecast, 0.0 if estimate.is_guess else left))
    return f"warning: {problem}.{reason}"


def seconds_to_rely_on(estimate: Estimate, done: int) -> float:
    """The time left, or for a guess the least that it can be."""
    if not estimate.is_guess:
        return estimate.seconds_left or 0.0
    has_evidence = done >= _ENOUGH_FOR_A_GUESS * (estimate.total or 0)
    return (estimate.seconds_left or 0.0) / _GUESS_ERROR if has_evidence else 0.0


def _reason(recording: Recording, forecast: Forecast, left: float) -> str:
    """The report's own analysis: of the whole build if we know its rest, or of the part so far."""
    from jobserver.report.bottleneck import bottlenecks_of, notable
    from jobserver.report.whatif import WhatIf
    from jobserver.report.workload import Ahead

    ahead = None
    if left and (backlog := forecast.backlog):
        jobs = forecast.to_plan(backlog, backlog.remaining())
        width = backlog.overview.width
        most = max(1, round(width)) if width < _NARROW * forecast.cpus else 0
        ahead = Ahead(jobs, backlog.overview.serial_seconds, most)
    found = notable(bottlenecks_of(WhatIf(recording, ahead, left)))
    causes = "; and by ".join(cause.text for cause in found)
    return causes and f" {'It is' if left else 'So far it is'} held back by {causes}."
