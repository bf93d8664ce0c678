"""Runs as a build ends, in a process of its own. The journal is on stdin.

It fills the folder of `--report`, if there is one, and prints the bottlenecks for the wrapper.
"""

import contextlib
import gc
import os
import signal

from jobserver.errors import JobserverError
from jobserver.journal import COPY_NAME, REPORT_NAMES
from jobserver.journal.reader import Reader
from jobserver.journal.recording import Recording
from jobserver.messages import printable, say
from jobserver.report.bottleneck import bottleneck_lines
from jobserver.report.whatif import WhatIf


def main(arguments: list[str]) -> int:
    (folder,) = arguments
    gc.disable()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if folder:  # a runner that cancels a job keeps signalling, and the reports must be finished
        signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM, signal.SIGHUP))
    try:
        reader = Reader(0, trusted=True)
        what_if = WhatIf(Recording(reader))
        if folder:
            _fill(folder, reader, what_if)
    except JobserverError as error:
        say(f"warning: {error}")
        return 1
    os.write(1, "\n".join(map(printable, bottleneck_lines(what_if))).encode())
    os._exit(0)  # the build waits for us, and freeing a large recording takes a while


def _fill(folder: str, reader: Reader, what_if: WhatIf) -> None:
    from jobserver.report.facts import facts_of
    from jobserver.report.forms import FORMS, save

    with contextlib.suppress(OSError):  # the build may have cleaned it away
        os.makedirs(folder, exist_ok=True)
    if not os.path.exists(copy := os.path.join(folder, COPY_NAME)):
        save(copy, os.pread(reader.fd, reader.offset, 0))
    facts = facts_of(what_if)
    for form, name in REPORT_NAMES.items():
        save(os.path.join(folder, name), FORMS[form](what_if.recording, facts).encode())
