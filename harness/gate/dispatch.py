"""Hands jobs to a runner side by side, and hands a job out again when its worker is lost."""

import queue
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Protocol

from specparity.backends.redaction import Redactor
from specparity.gate.cells import Cell
from specparity.gate.records import Record
from specparity.gate.steps import CellJob, StepEvent, WorkerLostError
from specparity.reporting.gate_schema import Gap
from specparity.reporting.schema import recast

# Two lost machines in a row are bad luck. With a third, the step itself is the likely cause.
_ATTEMPTS = 3


class CellRunner(Protocol):
    #: How many jobs it takes at once.
    width: int

    def run(self, job: CellJob) -> Iterator[StepEvent | str]:
        """The steps in order, and between them what it is doing. Raises WorkerLostError."""

    def close(self) -> None: ...


def dispatch(jobs: Sequence[CellJob], runner: CellRunner) -> Iterator[tuple[Cell, StepEvent | str]]:
    """Each step ends exactly once, and comes in the caller's thread."""
    waiting: queue.SimpleQueue[CellJob | None] = queue.SimpleQueue()
    events: queue.SimpleQueue[tuple[Cell, StepEvent | str] | Exception | None] = queue.SimpleQueue()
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


def _persist(job: CellJob, runner: CellRunner, stopped: threading.Event) -> Iterator[StepEvent | str]:
    steps, losses = list(job.cell.steps), 0
    so_far: dict[str, Record] = {}
    while steps and not stopped.is_set():
        try:
            for event in runner.run(job._replace(cell=replace(job.cell, steps=tuple(steps)))):
                if isinstance(event, StepEvent) and event.has_ended:
                    steps.remove(event.step)
                    losses = 0
                elif isinstance(event, StepEvent) and event.record:
                    so_far[event.step.key] = event.record
                yield event
        except WorkerLostError as error:
            losses += 1
            said = Redactor(job.cell.config.setup if job.cell.config else None).prose(str(error))
            yield f"The worker was lost: {said}"
            if losses == _ATTEMPTS:
                step, losses = steps.pop(0), 0
                message = f"Its worker was lost {_ATTEMPTS} times: {said} Run the gate again to retry it."
                record = so_far.get(step.key) or Record(key=step.key)
                yield StepEvent(step, recast(Record, record, gaps=[Gap("unfinished", message)]))
