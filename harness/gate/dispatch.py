"""Hands jobs to a runner side by side, and hands a job out again when its worker is lost."""

import queue
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Protocol

from specparity.gate.cells import Cell
from specparity.gate.records import gap_record
from specparity.gate.steps import Done, Job, WorkerLostError

# Two lost machines in a row are bad luck. With a third, the step itself is the likely cause.
_ATTEMPTS = 3


class Runner(Protocol):
    #: How many jobs it takes at once.
    width: int

    def run(self, job: Job) -> Iterator[Done | str]:
        """The steps in order, and between them what it is doing. Raises WorkerLostError."""

    def close(self) -> None: ...


def dispatch(jobs: Sequence[Job], runner: Runner) -> Iterator[tuple[Cell, Done | str]]:
    """Each step comes exactly once, and in the caller's thread."""
    waiting: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
    events: queue.SimpleQueue[tuple[Cell, Done | str] | Exception | None] = queue.SimpleQueue()
    width, stopped = min(runner.width, len(jobs)), threading.Event()

    def serve() -> None:
        try:
            while (job := waiting.get()) is not None and not stopped.is_set():
                for event in _persist(job, runner, stopped):
                    events.put((job.cell, event))
            events.put(None)
        except Exception as error:
            events.put(error)

    for job in [*jobs, *[None] * width]:
        waiting.put(job)
    for _ in range(width):
        threading.Thread(target=serve, daemon=True).start()
    try:
        for _ in range(width):
            while (event := events.get()) is not None:
                if isinstance(event, Exception):
                    raise event
                yield event
    finally:
        stopped.set()


def _persist(job: Job, runner: Runner, stopped: threading.Event) -> Iterator[Done | str]:
    steps, losses = list(job.cell.steps), 0
    while steps and not stopped.is_set():
        try:
            for event in runner.run(job._replace(cell=replace(job.cell, steps=tuple(steps)))):
                if isinstance(event, Done):
                    steps.remove(event.step)
                    losses = 0
                yield event
        except WorkerLostError as error:
            losses += 1
            yield f"The worker was lost: {error}"
            if losses == _ATTEMPTS:
                step, losses = steps.pop(0), 0
                message = f"Its worker was lost {_ATTEMPTS} times: {error} Run the gate again to retry it."
                yield Done(step, gap_record(step, "unfinished", message))
