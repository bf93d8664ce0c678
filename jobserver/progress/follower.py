"""Keeps a forecast up to date with a growing journal, and has the build surveyed when need be."""

import contextlib
import os
import subprocess
import tempfile
import time
from typing import IO

from jobserver.journal.reader import Reader
from jobserver.progress.backlog import Backlog
from jobserver.progress.forecast import Forecast
from jobserver.system.subprocesses import start_helper

_SETTLE_SECONDS = 1.0  # a ninja that ends sooner, such as CMake's trials, is not worth a survey
# The pause after a survey, in multiples of its CPU time: short if the next would find new jobs,
# and long if it would only refine their costs.
_PAUSE_FOR_NEWS, _PAUSE_FOR_DETAIL = 20, 200
_MANY_UNLISTED = 8  # finished jobs that the last survey did not list
_MORE_DONE = 1.05  # times the jobs that were done at the last survey
_LONGEST_SILENCE = 6.0  # seconds; a live wrapper records a reading at least every five


class Follower:
    """Reads new events into `forecast`.

    A survey (survey.py) lists the jobs to come. It costs CPU time, so one is started only when it
    would tell us more.
    """

    def __init__(self, reader: Reader, history_path: str, folder: str = "") -> None:
        """With the private `folder` of the build, its surveys are among that build's helpers."""
        self._folder = folder
        self.forecast = Forecast()
        self._reader = reader
        self._history_path = history_path
        self._ninjas: dict[str, float] = {}  # when we first saw a job of each that is live
        self._surveyed: set[str] = set()
        self._everything = False  # whether surveys take every ninja edge to be out of date
        self._done_at_survey = 0
        self._survey: tuple[subprocess.Popen[bytes], IO[bytes]] | None = None  # with its output
        self._survey_ended = self._survey_cost = 0.0
        self._heard_at = time.monotonic()

    @property
    def now(self) -> float:
        """The build's time, which goes on between its events."""
        silence = 0.0 if self.forecast.finish else time.monotonic() - self._heard_at
        return self.forecast.now + min(silence, _LONGEST_SILENCE)

    @property
    def is_surveying(self) -> bool:
        return self._survey is not None

    def update(self) -> None:
        for event in self._reader.events():
            self.forecast.add(*event)
            self._heard_at = time.monotonic()
        if self._survey:
            self._collect(*self._survey)
        elif self.forecast.jobs and not self.forecast.finish and self._wants_survey():
            self._start_survey()

    def close(self) -> None:
        if self._survey:
            process, output = self._survey
            process.kill()
            output.close()

    def _wants_survey(self) -> bool:
        forecast = self.forecast
        live: dict[str, float] = {}
        for job in forecast.jobs.values():
            live[job.ninja] = min(
                job.since, live.get(job.ninja) or self._ninjas.get(job.ninja, 1e9)
            )
        self._ninjas = live
        rested = (time.monotonic() - self._survey_ended) / max(self._survey_cost, 1e-3)
        settled = {name for name, since in live.items() if self.now - since > _SETTLE_SECONDS}
        if settled - self._surveyed:
            return rested > _PAUSE_FOR_NEWS
        backlog = forecast.backlog
        if backlog is None:
            return False
        if backlog.overview.complete and forecast.unlisted >= max(
            _MANY_UNLISTED, forecast.taken / 2
        ):
            # Most likely a flag has changed, which file times do not show.
            news, self._everything = not self._everything, True
            return rested > (_PAUSE_FOR_NEWS if news else _PAUSE_FOR_DETAIL)
        vague = not backlog.overview.complete or backlog.overview.known_share < 1
        # The jobs done since the last survey say more about those to come.
        pause = (
            _PAUSE_FOR_DETAIL if backlog.overview.complete and backlog.seconds else _PAUSE_FOR_NEWS
        )
        return vague and forecast.done > _MORE_DONE * self._done_at_survey and rested > pause

    def _start_survey(self) -> None:
        arguments = str(self._reader.offset), self._history_path, "all" * self._everything
        with contextlib.suppress(OSError), contextlib.ExitStack() as unless_started:
            output = unless_started.enter_context(tempfile.TemporaryFile())
            streams = {"stdin": self._reader.fd, "stdout": output, "stderr": subprocess.DEVNULL}
            process = start_helper(self._folder, "jobserver.progress.survey", *arguments, **streams)
            unless_started.pop_all()
            self._survey = process, output
            self._surveyed, self._done_at_survey = set(self._ninjas), self.forecast.done
            self.forecast.begin_survey()

    def _collect(self, process: subprocess.Popen[bytes], output: IO[bytes]) -> None:
        ended, status, usage = os.wait4(process.pid, os.WNOHANG)  # unlike poll, it gives CPU time
        if not ended:
            return
        process.returncode = os.waitstatus_to_exitcode(status)
        self._survey, self._survey_ended = None, time.monotonic()
        self._survey_cost = usage.ru_utime + usage.ru_stime
        with output:
            output.seek(0)
            self.forecast.end_survey(None if status else Backlog(output.read()))
