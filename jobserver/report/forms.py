"""The forms that a report takes, and how one is saved."""

import contextlib
import json
import os
from collections.abc import Callable

from jobserver.errors import JobserverError
from jobserver.journal.recording import Recording
from jobserver.report.facts import Facts
from jobserver.report.page import as_page
from jobserver.report.text import as_markdown, as_text
from jobserver.report.trace import as_trace

FORMS: dict[str, Callable[[Recording, Facts], str]] = {
    "text": lambda _recording, facts: as_text(facts),
    "markdown": lambda _recording, facts: as_markdown(facts),
    "json": lambda _recording, facts: json.dumps(facts, indent=1) + "\n",
    "html": as_page,
    "trace": lambda recording, _facts: as_trace(recording),
}


def save(path: str, content: bytes) -> None:
    """Whole or not at all, except to what cannot be replaced, such as /dev/stdout."""
    in_place = os.path.islink(path) or (os.path.exists(path) and not os.path.isfile(path))
    draft = path if in_place else f"{path}.{os.getpid()}.part"
    try:
        with open(draft, "wb") as file:
            file.write(content)
        if not in_place:
            os.replace(draft, path)
    except OSError as error:
        if not in_place:
            with contextlib.suppress(OSError):
                os.unlink(draft)
        raise JobserverError(f"cannot write {path}: {error.strerror}") from None
