"""Runs jobs as tasks of a Ray cluster. Ray decides where and when."""

import logging
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from specparity.backends import UsageError
from specparity.backends.errors import summarise
from specparity.gate.cells import Cell
from specparity.gate.devices import gpus_of
from specparity.gate.steps import CellJob, StepEvent, WorkerLostError, run_steps

# Each task that is under way holds a thread here.
_MOST_TASKS = 256
_CANCEL_SECONDS = 30


def _task(job: CellJob) -> Iterator[StepEvent]:
    yield from run_steps(job, lambda _: None)


class RayRunner:
    def __init__(self, address: str, jobs: int | None, cells: Sequence[Cell]) -> None:
        try:
            import ray
        except ImportError:
            raise UsageError("--ray needs Ray. Install specparity with its `ray` extra.") from None
        if "://" in address or (address != "auto" and ":" not in address):
            raise UsageError(
                f"--ray {address}: give `auto` or the head's HOST:PORT, from a machine of the cluster. "
                "From outside it, use `ray job submit -- specparity gate ... --ray auto`."
            )
        try:
            ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, ValueError, RuntimeError) as error:
            raise UsageError(
                f"--ray {address}: {summarise(error)} Start a cluster with `ray start`."
            ) from error
        self.width = jobs or _MOST_TASKS
        self._ray = ray
        # A retry by Ray would repeat the steps that are already in the journal.
        self._remote = ray.remote(max_retries=0)(_task)
        self._has_gpus = bool(ray.cluster_resources().get("GPU"))
        self._running: list[Any] = []
        self._changed = threading.Condition()
        self._closed = False
        self._warn_of_misfits(cells)

    def run(self, job: CellJob) -> Iterator[StepEvent | str]:
        cell = job.cell
        task = self._remote.options(
            name=cell.id,
            num_cpus=cell.keys.cpus,
            num_gpus=gpus_of(cell, available=self._has_gpus),
            resources=dict(cell.keys.resources),
        )
        with self._changed:
            if self._closed:
                raise WorkerLostError("the gate has stopped.")
            self._running.append(references := task.remote(job))
        try:
            for reference in references:
                yield self._ray.get(reference)
        except self._ray.exceptions.RayError as error:
            raise WorkerLostError(summarise(getattr(error, "cause", None) or error)) from None
        finally:
            with self._changed:
                self._running.remove(references)
                self._changed.notify_all()

    def close(self) -> None:
        """No thread may still be waiting for a task when the connection goes."""
        with self._changed:
            self._closed = True
            for references in self._running:
                self._ray.cancel(references, force=True)
            self._changed.wait_for(lambda: not self._running, _CANCEL_SECONDS)
        self._ray.shutdown()

    def _warn_of_misfits(self, cells: Sequence[Cell]) -> None:
        """No error, since an autoscaler may bring such a node."""
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        for cell in cells:
            needs = {
                "CPU": cell.keys.cpus,
                "GPU": gpus_of(cell, available=self._has_gpus),
                **cell.keys.resources,
            }
            if not any(all(node.get(name, 0) >= needs[name] for name in needs) for node in nodes):
                asked = ", ".join(f"{amount:g} {name}" for name, amount in needs.items() if amount)
                warnings.warn(f"No node has {asked}, so {cell.id} waits until one joins.", stacklevel=1)
