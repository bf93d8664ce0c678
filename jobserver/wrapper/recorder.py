"""Collects a run's events. It shares the watcher's thread, so nothing here may take long."""

import contextlib
import json
import os

from jobserver.journal import FORMAT, REPORT_NAMES, closing, events
from jobserver.journal.files import Files
from jobserver.journal.label import label_of
from jobserver.journal.tally import Tally
from jobserver.messages import say
from jobserver.system.limits.cpu import cpu_limit
from jobserver.system.subprocesses import CLOSING_BYTES, module_command
from jobserver.wrapper.companion import Companion
from jobserver.wrapper.settings import Settings

_MOST_MEMORY_ERRORS = 20  # under -k
_BURST_SECONDS = 0.003  # events this close together are saved together
_ANALYSIS_SECONDS = 10.0  # the closing lines do without a bottleneck that takes longer to find
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Journal:
    """Writes the journal, starts the process that shows progress, and prints the closing lines."""

    def __init__(self, settings: Settings, files: Files, started: float, folder: str) -> None:
        self._settings = settings
        self._started = started
        self._tally = Tally()
        self._unsaved: list[str] = []
        self._burst_began = 0.0  # when the newest burst of events began
        self._before_burst = 0  # how many of the unsaved came before it
        self._memory_errors: dict[str, str] = {}  # a line for each file
        self._queue_dismissed = False
        self._files = files
        self._companion = Companion(settings, files.report_folder, folder)

    def open(self, **limits: object) -> None:
        """The command has started."""
        header = {"format": FORMAT, "command": label_of(self._settings.command), **limits}
        header |= {"started": self._started, "deadline": self._settings.deadline}
        header["available_cpus"] = cpu_limit().count
        with contextlib.suppress(OSError):
            header["project"] = os.path.basename(os.getcwd())
        self.write(0.0, "run", header)
        self._files.begin(self._started, self._take_unsaved())

    def write(self, now: float, event: str, fields: dict[str, object]) -> None:
        if (typed := events.event_of(event, fields, trusted=True)) is not None:
            self._tally.add(now, typed)
        if isinstance(typed, events.GivenUp) and len(self._memory_errors) < _MOST_MEMORY_ERRORS:
            source = phase.source if (phase := self._tally.phases.get(typed.id)) else ""
            self._memory_errors.setdefault(source, closing.too_large_line(self._tally, typed))
        self._queue_dismissed |= isinstance(typed, events.QueueDismissed)
        if now > self._burst_began + _BURST_SECONDS:
            self._burst_began, self._before_burst = now, len(self._unsaved)
        self._unsaved.append(_encode({"t": round(now, 4), "event": event, **fields}) + "\n")

    def is_new_peak(self, used: float) -> bool:
        """Whether a reading is worth recording ahead of its turn."""
        return used > self._tally.peak * 1.02

    def flush(self, now: float) -> None:
        """Called at least twice a second while the command runs."""
        # Keep back a burst that may still be going on. If a job's end were saved without the next
        # job's start, readers would see an idle CPU.
        count = self._before_burst if now < self._burst_began + _BURST_SECONDS else None
        self._files.write(self._take_unsaved(count))
        if self._files.main is not None and self._files.is_whole:
            self._companion.start_if_due(now, self._files.main)
        else:
            self._companion.dismiss()

    def close(self) -> None:
        """The "finish" event has been written."""
        self._companion.dismiss()
        self._files.write(self._take_unsaved())
        self._companion.wait()
        tally, verbosity = self._tally, self._settings.verbosity
        has_news = bool(self._memory_errors) or closing.has_news(tally)
        prints_summary = verbosity > 0 or (verbosity == 0 and has_news)
        bottlenecks = self._analyse(prints_summary and tally.any_work and self._files.is_whole)
        if prints_summary:
            for line in closing.closing_lines(tally, bottlenecks):
                say(line)
            page = os.path.join(self._settings.report or "", REPORT_NAMES["html"])
            if self._settings.report and os.path.exists(page):
                say(f"report: {page}")
        self._explain_failure(error_is_hidden=prints_summary)
        self._files.close(idle=not tally.any_work)

    def _explain_failure(self, error_is_hidden: bool) -> None:
        """These lines come last, where the user looks first."""
        finish = self._tally.finish
        lines = list(self._memory_errors.values())
        if finish and finish.status and not (finish.interrupted or finish.time_limit):
            if not lines and (error_is_hidden or finish.hint or self._queue_dismissed):
                lines = [closing.failure_line(self._tally, self._queue_dismissed)]
            if not self._memory_errors:
                lines.insert(0, finish.hint)
        for line in filter(None, lines):
            say(line)

    def _take_unsaved(self, count: int | None = None) -> bytes:
        lines = self._unsaved[:count]
        del self._unsaved[:count]
        self._before_burst = 0
        return "".join(lines).encode()

    def _analyse(self, wants_bottlenecks: bool) -> list[str]:
        """Has the reports written, and returns the lines that name the bottlenecks."""
        folder, journal = self._files.report_folder, self._files.main
        if journal is None or not (folder or wants_bottlenecks):
            return []
        import subprocess

        allowance = 0 if folder else CLOSING_BYTES  # a report may take what the build had
        try:
            answer = subprocess.run(
                module_command("jobserver.report.ending", folder, allowance=allowance),
                stdin=journal,
                stdout=subprocess.PIPE,
                timeout=None if folder else _ANALYSIS_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            if folder:
                say(f"warning: cannot write the reports: {error}")
            return []
        return answer.stdout.decode().splitlines() if wants_bottlenecks else []
