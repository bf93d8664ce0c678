"""The process beside the wrapper that shows progress and watches the deadline.

It reads the journal as anyone could, so a stalled terminal or a slow forecast never holds up the
memory watcher. Its stdin is a pipe from the wrapper, which writes one byte to dismiss it. If the
pipe closes without that byte, the wrapper was killed.
"""

import functools
import os
import select
import signal

from jobserver.journal import LOG_SECONDS
from jobserver.journal.reader import Reader
from jobserver.journal.recording import Recording
from jobserver.messages import say
from jobserver.progress.deadline import deadline_warning
from jobserver.progress.follower import Follower
from jobserver.progress.status import status_parts
from jobserver.progress.terminal import StatusRow
from jobserver.system.processes import cpu_seconds_of, descendants, status_of
from jobserver.system.subprocesses import allow, ask_copy

_TICK_SECONDS = 0.5
_LOOKS_PER_TICK = 8


def main(arguments: list[str]) -> int:
    # A runner that cancels a job may signal every process, and we have yet to clean up.
    signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM, signal.SIGHUP))
    descriptor, display, history_path, report_folder, folder = arguments
    journal = int(descriptor)
    follower = Follower(Reader(journal), history_path, folder)
    row = StatusRow()
    try:
        _accompany(journal, follower, display, row, folder)
    finally:
        row.hide()
        follower.close()
    if report_folder and not os.read(0, 1):  # the wrapper was killed before it could write them
        allow(0)
        from jobserver.report.ending import main as write_reports

        os.dup2(journal, 0)
        return write_reports([report_folder])
    return 0


def _accompany(journal: int, follower: Follower, display: str, row: StatusRow, folder: str) -> None:
    wrapper = os.getppid()
    line_due = LOG_SECONDS
    warned = False
    so_far = functools.partial(_recording_so_far, journal, wrapper, os.getpid())
    ask = functools.partial(ask_copy, folder)
    while True:
        follower.update()
        forecast, now = follower.forecast, follower.now
        if not warned and (warning := deadline_warning(forecast, now, so_far, ask)):
            warned = True
            if display == "row":
                row.break_line()
            say(warning)
        if display == "row":
            if forecast.any_work and _is_in_foreground(wrapper):
                row.show(status_parts(forecast, now))
            else:
                row.hide()
        elif display == "log" and now >= line_due:
            line_due = (now // LOG_SECONDS + 1) * LOG_SECONDS
            say(", ".join(status_parts(forecast, now)))
        if _is_dismissed_within_a_tick(row):
            return


def _recording_so_far(journal: int, wrapper: int, companion: int) -> Recording:
    recording = Recording(Reader(journal))
    recording.measured_cpu_seconds = cpu_seconds_of(descendants(wrapper, except_below={companion}))
    return recording


def _is_dismissed_within_a_tick(row: StatusRow) -> bool:
    # SIGWINCH does not reach us, and until a resize is noticed the output can run into the row.
    looks = _LOOKS_PER_TICK if row.is_shown else 1
    for _ in range(looks):
        if select.select([0], [], [], _TICK_SECONDS / looks)[0]:
            return True
        if row.was_resized():
            break
    return False


def _is_in_foreground(pid: int) -> bool:
    if not (status := status_of(pid)):
        return False
    state, _, group, _, _, foreground = status[:6]
    return state != b"T" and group == foreground
