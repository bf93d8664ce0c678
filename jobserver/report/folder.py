"""Fills the folder of `--report`, in a process of its own. The journal is on stdin."""

import contextlib
import gc
import os
import signal

from jobserver.errors import JobserverError
from jobserver.journal import COPY_NAME, REPORT_NAMES
from jobserver.journal.reader import Reader
from jobserver.journal.recording import Recording
from jobserver.messages import say
from jobserver.report.facts import Facts, facts_of
from jobserver.report.forms import FORMS, save
from jobserver.report.whatif import predict_usual

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main(arguments: list[str]) -> int:
    (folder,) = arguments
    gc.disable()
    # A runner that cancels a job sends several signals, and only the predictions can wait.
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        reader = Reader(0)
        recording = Recording(reader)
        with contextlib.suppress(OSError):  # the build may have cleaned it away
            os.makedirs(folder, exist_ok=True)
        if not os.path.exists(copy := os.path.join(folder, COPY_NAME)):
            save(copy, os.pread(0, reader.offset, 0))
        _write(folder, recording, facts_of(recording, []), list(REPORT_NAMES))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS)
        gc.enable()
        facts = facts_of(recording, predict_usual(recording))
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)
        _write(folder, recording, facts, [form for form in REPORT_NAMES if form != "trace"])
    except JobserverError as error:
        say(f"warning: {error}")
        return 1
    return 0


def _write(folder: str, recording: Recording, facts: Facts, forms: list[str]) -> None:
    for form in forms:
        save(os.path.join(folder, REPORT_NAMES[form]), FORMS[form](recording, facts).encode())
