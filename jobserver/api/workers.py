"""The processes that run an Executor's tasks."""

import multiprocessing
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from multiprocessing.context import BaseContext
from typing import Any

from jobserver.api.slots import run_on_parents_slot

Prepare = Callable[[], object] | None


class Workers:
    """The worker processes as an Executor sees them. It never has more tasks out than workers."""

    poll_seconds: float | None = None  # How often `tidy` and `ready` are due when nothing happens.

    def start(self) -> None:
        """Called in the user's thread, before the first task."""

    def ready(self) -> bool:
        """Whether `submit` would start a task at once."""
        return True

    def submit(self, call: Callable[[], Any]) -> Future[Any]:
        raise NotImplementedError

    def finished(self, outcome: Future[Any]) -> None:
        """The task that `submit` returned this future for has ended."""

    def tidy(self) -> None:
        """Let go of workers that have died, or whose GPU another process wants."""

    def close(self) -> None:
        """Waits for the workers to end."""


class PlainWorkers(Workers):
    def __init__(self, count: int, context: BaseContext | None, prepare: Prepare) -> None:
        self._context = context or multiprocessing.get_context()
        self._processes = process_executor(count, self._context, prepare)

    def start(self) -> None:
        # The first task forks every worker, and it is safest to fork before our thread exists.
        if self._context.get_start_method() == "fork":
            self._processes.submit(int)

    def submit(self, call: Callable[[], Any]) -> Future[Any]:
        return self._processes.submit(call)

    def close(self) -> None:
        self._processes.shutdown()


def process_executor(count: int, context: BaseContext, prepare: Prepare) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, context, _start_worker, (prepare,))


def _start_worker(prepare: Prepare) -> None:
    run_on_parents_slot()
    threading.Thread(target=_end_with_parent, name="jobserver-parent", daemon=True).start()
    if prepare:
        prepare()


def _end_with_parent() -> None:
    # Otherwise an orphaned worker would keep its GPU for ever, or go on working without a slot.
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
