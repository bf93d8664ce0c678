"""A process executor whose tasks each hold a slot."""

import concurrent.futures
import contextlib
import functools
import os
import queue
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from multiprocessing.context import BaseContext
from typing import Any, NamedTuple, ParamSpec, TypeVar

from jobserver.api.slots import Request, Slot, SlotQueue, current_slot, slot_queue
from jobserver.api.tokens import reservation
from jobserver.api.workers import PlainWorkers, Workers

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class Executor(concurrent.futures.Executor):
    """Like ProcessPoolExecutor, but a task starts only once it has a slot, as `token()` takes.

    `max_workers` defaults to the number of slots. `memory` is reserved for each task.

    With `gpus=True` each worker has one GPU to itself, named in its environment from its start.
    Such workers are always spawned, never forked.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: BaseContext | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
        *,
        memory: int | str | None = None,
        gpus: bool = False,
    ) -> None:
        if max_workers is not None and max_workers < 1:
            raise ValueError("max_workers must be greater than 0")
        reserved, slots = reservation(memory), slot_queue()
        prepare = functools.partial(initializer, *initargs) if initializer else None
        max_workers = max_workers or slots.source.width()
        workers: Workers
        if gpus:
            from jobserver.api.gpu_workers import GpuWorkers

            if mp_context and mp_context.get_start_method() != "spawn":
                raise ValueError("workers with a GPU each are spawned; leave mp_context out")
            workers = GpuWorkers(prepare)
        else:
            workers = PlainWorkers(max_workers, mp_context, prepare)
        self._dispatcher = _Dispatcher(slots, workers, max_workers, reserved)
        weakref.finalize(self, self._dispatcher.close)

    def submit(
        self,
        fn: Callable[_Arguments, _Result],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> Future[_Result]:
        """Queue a call. Its future can be cancelled for as long as it waits for a slot."""
        future: Future[_Result] = Future()
        self._dispatcher.add(_Task(future, functools.partial(fn, *args, **kwargs)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._dispatcher.shutdown(wait=wait, cancel=cancel_futures)


class _Task(NamedTuple):
    """A submitted call, and the future that its submitter has."""

    future: Future[Any]
    call: Callable[[], Any]


class _Backlog:
    """The waiting tasks that were submitted inside one `token()` block, or outside any."""

    def __init__(self) -> None:
        self.tasks: deque[_Task] = deque()
        self.request: Request | None = None  # For the first task.


class _Dispatcher:
    """Pairs tasks with workers and slots. Other threads only post events to its thread.

    Slots are held here rather than in the workers, so a worker that is killed loses no token.
    """

    def __init__(self, slots: SlotQueue, workers: Workers, width: int, memory: int) -> None:
        self._slots, self._workers, self._width, self._memory = slots, workers, width, memory
        self._events: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._backlogs: dict[Slot | None, _Backlog] = {}
        self._running = 0
        self._draining = False
        self._submit_lock = threading.Lock()
        self._closed = False
        self._pid = os.getpid()
        self._thread: threading.Thread | None = None

    def add(self, task: _Task) -> None:
        with self._submit_lock:
            if self._closed:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if not self._thread:
                self._workers.start()
                self._thread = threading.Thread(
                    target=self._run, name="jobserver-tasks", daemon=True
                )
                self._thread.start()
                _started.add(self)
            task.future.add_done_callback(self._wake)
            self._events.put(functools.partial(self._enqueue, task, current_slot.get()))

    def close(self) -> None:
        """End after the tasks so far. The garbage collector calls this, so it takes no lock."""
        self._events.put(self._drain)

    def shutdown(self, *, wait: bool, cancel: bool) -> None:
        if self._pid != os.getpid():
            return
        with self._submit_lock:
            self._closed = True
        if not self._thread:
            self._workers.close()
            return
        if cancel:
            self._events.put(self._cancel_waiting)
        self.close()
        if wait:
            self._thread.join()

    def _wake(self, _: object) -> None:
        self._events.put(lambda: None)

    def _enqueue(self, task: _Task, outer: Slot | None) -> None:
        self._backlogs.setdefault(outer, _Backlog()).tasks.append(task)

    def _drain(self) -> None:
        self._draining = True

    def _cancel_waiting(self) -> None:
        for backlog in self._backlogs.values():
            for task in backlog.tasks:
                task.future.cancel()

    def _run(self) -> None:
        while not self._draining or self._backlogs or self._running:
            with contextlib.suppress(queue.Empty):
                self._events.get(timeout=self._workers.poll_seconds)()
                for _ in range(self._events.qsize()):
                    self._events.get()()
            self._workers.tidy()
            for outer, backlog in list(self._backlogs.items()):
                while backlog.tasks and self._advance(backlog, outer):
                    backlog.tasks.popleft()
                if not backlog.tasks:
                    del self._backlogs[outer]
        self._workers.close()

    def _advance(self, backlog: _Backlog, outer: Slot | None) -> bool:
        """Start, fail or drop the backlog's first task. False if it has to wait."""
        future, call = backlog.tasks[0]
        try:
            if future.cancelled():
                future.set_running_or_notify_cancel()
            elif self._running == self._width or not self._workers.ready():
                self._withdraw(backlog)
                return False
            else:
                if not backlog.request:
                    backlog.request = self._slots.request(self._memory, outer)
                    backlog.request.add_done_callback(self._wake)
                if not backlog.request.done():
                    return False
                backlog.request.result()
                if future.set_running_or_notify_cancel():
                    finish = functools.partial(self._finish, future, backlog.request)
                    self._workers.submit(call).add_done_callback(
                        lambda outcome: self._events.put(functools.partial(finish, outcome))
                    )
                    self._running += 1
                    backlog.request = None
        except Exception as error:
            if future.running() or future.set_running_or_notify_cancel():
                future.set_exception(error)
        self._withdraw(backlog)
        return True

    def _withdraw(self, backlog: _Backlog) -> None:
        if backlog.request:
            self._slots.finish(backlog.request)
            backlog.request = None

    def _finish(self, future: Future[Any], request: Request, outcome: Future[Any]) -> None:
        self._running -= 1
        self._workers.finished(outcome)
        self._slots.finish(request)
        if (error := outcome.exception()) is not None:
            future.set_exception(error)
        else:
            future.set_result(outcome.result())


_started: "weakref.WeakSet[_Dispatcher]" = weakref.WeakSet()


def _finish_before_exit() -> None:
    for dispatcher in list(_started):
        dispatcher.shutdown(wait=True, cancel=False)


# Waiting tasks must finish before ProcessPoolExecutor shuts down, which it does in a threading
# hook, earlier than atexit. Those hooks run last-registered first, so ours runs before its own.
threading._register_atexit(_finish_before_exit)  # type: ignore[attr-defined]
