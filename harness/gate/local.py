"""Runs jobs on this machine, in processes that cannot outlive the gate."""

import os
import pickle
import sys
import threading
from collections.abc import Iterator

from specparity.backends.process import ProcessGroup
from specparity.gate.devices import Devices
from specparity.gate.steps import CellJob, StepEvent, WorkerLostError

_WORKER = (sys.executable, "-m", "specparity.gate.local_worker")
_LOG_LINES = 5


class LocalRunner:
    def __init__(self, jobs: int, devices: Devices) -> None:
        self.width = jobs
        self._devices = devices
        self._env = dict(os.environ)
        if jobs > 1:
            # Engines that each take every core run slower together than in turn.
            self._env.setdefault("OMP_NUM_THREADS", str(max(1, _cores() // jobs)))
        self._lock = threading.Lock()
        self._workers: list[ProcessGroup] = []
        self._idle: list[ProcessGroup] = []
        self._closed = False

    def run(self, job: CellJob) -> Iterator[StepEvent | str]:
        with self._devices.lend(job.cell) as variables:
            worker = self._take()
            try:
                worker.process.stdin.write(pickle.dumps((job, variables)))
                worker.process.stdin.flush()
                while (message := pickle.load(worker.process.stdout)) is not None:
                    yield message
            except (EOFError, OSError, pickle.UnpicklingError):
                worker.end(grace=1)
                said = worker.log_tail(_LOG_LINES)
                raise WorkerLostError(f"its process {worker.describe_exit()}. {said}".strip()) from None
            with self._lock:
                self._idle.append(worker)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for worker in self._workers:
            worker.end()

    def _take(self) -> ProcessGroup:
        with self._lock:
            if self._closed:
                raise WorkerLostError("the gate has stopped.")
            if self._idle:
                return self._idle.pop()
            self._workers.append(ProcessGroup(_WORKER, self._env, piped=True))
            return self._workers[-1]


def _cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
