"""Executor workers that have one GPU each."""

import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from typing import Any

from jobserver.api.workers import Prepare, Workers, process_executor
from jobserver.gpu.locks import POLL_SECONDS, DeviceLocks, Lease
from jobserver.gpu.spawning import LeaseContext

# A new worker may take many seconds to import its libraries, so a short lull does not end one.
_IDLE_SECONDS = 1.0


class GpuWorkers(Workers):
    """Starts a worker when a task needs one and a device is free.

    A worker keeps its device between tasks, since what it allocated stays there. It ends once it
    is idle and another process waits for that device.
    """

    poll_seconds = POLL_SECONDS

    def __init__(self, prepare: Prepare) -> None:
        self._prepare = prepare
        self._locks = DeviceLocks()
        self._workers: list[_Worker] = []
        self._waiting = False

    def ready(self) -> bool:
        if any(not worker.task for worker in self._workers):
            return True
        ours = {worker.lease.device for worker in self._workers}
        lease = self._locks.try_lease(
            [device for device in self._locks.devices if device not in ours]
        )
        if lease:
            self._workers.append(_Worker(lease, self._prepare))
        self._waiting = lease is None
        return lease is not None

    def submit(self, call: Callable[[], Any]) -> Future[Any]:
        worker = next(worker for worker in self._workers if not worker.task)
        try:
            worker.task = worker.executor.submit(call)
        except Exception:
            self._retire(worker)
            raise
        return worker.task

    def finished(self, outcome: Future[Any]) -> None:
        worker = next(worker for worker in self._workers if worker.task is outcome)
        worker.task, worker.idle_since = None, time.monotonic()
        if isinstance(outcome.exception(), BrokenExecutor):
            self._retire(worker)

    def tidy(self) -> None:
        if not self._waiting:
            self._locks.stop_waiting()
        self._waiting = False
        for worker in [worker for worker in self._workers if not worker.task]:
            idle = time.monotonic() - worker.idle_since > _IDLE_SECONDS
            if worker.has_died() or (idle and worker.lease.is_wanted()):
                self._retire(worker)

    def close(self) -> None:
        self._locks.stop_waiting()
        for worker in list(self._workers):
            self._retire(worker)

    def _retire(self, worker: "_Worker") -> None:
        self._workers.remove(worker)
        worker.executor.shutdown()
        worker.lease.lock.close()


class _Worker:
    """One process, its GPU, and the task that it is running."""

    def __init__(self, lease: Lease, prepare: Prepare) -> None:
        self.lease = lease
        self._context = LeaseContext(lease)
        self.executor = process_executor(1, self._context, prepare)
        self.task: Future[Any] | None = None
        self.idle_since = time.monotonic()

    def has_died(self) -> bool:
        process = self._context.process
        return process is not None and not process.is_alive()
