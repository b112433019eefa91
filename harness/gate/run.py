"""One run of a gate: runs what the journal lacks, and records each step as it ends."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from specparity.gate.assessment import Scope, assess, reference_cells
from specparity.gate.baseline import PastCell, counterparts
from specparity.gate.candidates import doubt_about_candidate
from specparity.gate.cells import Cell
from specparity.gate.dispatch import CellRunner, dispatch
from specparity.gate.journal import Journal, read_bundles
from specparity.gate.matrix import digest
from specparity.gate.merging import gather_shards
from specparity.gate.records import Origin, Record
from specparity.gate.spread import Watched, watched_in
from specparity.gate.steps import CellJob, StepEvent
from specparity.reporting.gate_schema import GateReport


class GateRun:
    def __init__(self, scope: Scope, out: Path, candidate: str | None = None) -> None:
        self.scope = scope
        self.journal = Journal(out)
        self.keys = [step.key for cell in scope.cells for step in cell.steps]
        #: Only those that this run has made or confirmed.
        self.records: dict[str, Record] = {}
        self._candidate = candidate
        self._gate = digest(Path(scope.gate.top.file).resolve())
        self._began = time.time()
        self._notes: list[str] = []
        self._doubts: list[str] = []
        self._is_whole_on_disk = True

    def resumable(self, stored: Mapping[str, Record]) -> dict[str, Record]:
        """Nothing is taken from a gate that ended, since not every change to an engine can be seen."""
        records = (stored[key] for key in self.keys if key in stored and key in self.journal.state.unfinished)
        return {
            record.key: record
            for record in records
            if record.is_final and record.build and self.journal.has_bundles(record)
        }

    def run(self, runner: CellRunner, *, fresh: bool) -> Iterator[tuple[Cell, StepEvent | str]]:
        """A step is yielded once it is saved."""
        stored = self.journal.records()
        earlier = {} if fresh else self.resumable(stored)
        self._begin(stored, keep=earlier)
        references = [cell for cell in self.scope.cells if self.scope.gate.is_reference(cell)]
        # A baseline engine goes first, since its results say which failures to send again.
        for cells in (references, [cell for cell in self.scope.cells if cell not in references]):
            baseline = self.scope.baseline or reference_cells(self.scope, self.records, self.journal.out)
            jobs = [_job(cell, earlier, baseline) for cell in cells]
            for cell, event in dispatch(jobs, runner):
                if isinstance(event, StepEvent):
                    record = event.record or earlier[event.step.key]
                    python = cell.config.setup.python if cell.config else None
                    origin = self._origin(record, earlier.get(record.key))
                    self._keep(replace(record, named_python=python, origin=origin), event.files)
                yield cell, event

    def merge(self, folders: Sequence[Path]) -> None:
        shards = gather_shards(self.scope, folders, self.journal, self._candidate)
        self._notes += shards.notes
        self._doubts += filter(None, [doubt_about_candidate(shards.held)])
        if not shards.has_own:
            self._begin(self.journal.records(), keep={})
        for record, journal in shards.chosen:
            if journal.out.resolve() == self.journal.out.resolve():
                self.records[record.key] = record
            else:
                self._keep(record, read_bundles(journal.out, record))

    def document(self, *notes: str) -> GateReport:
        remarks = [*dict.fromkeys(self._notes), *notes]
        return assess(self.scope, self.records, self.journal.out, remarks, self._doubts)

    def end(self) -> None:
        """Once the report is saved. A gate that lacks a step stays open, to be resumed."""
        if self._is_whole_on_disk and all(k in self.records and self.records[k].is_final for k in self.keys):
            self.journal.state.unfinished.difference_update(self.keys)
        self.journal.state.baseline = self.scope.baseline_name
        with self._writing():
            self.journal.save_state()

    def _begin(self, stored: Mapping[str, Record], keep: Mapping[str, Record]) -> None:
        """Drops the records of this run's steps, and of steps that this gate file no longer has."""
        steps = {step.key for cell in self.scope.gate.cells for step in cell.steps}
        gone = {key for key, r in stored.items() if r.origin and r.origin.gate == self._gate} - steps
        forgotten = (gone | stored.keys() & self.keys) - keep.keys()
        self.journal.state.baseline = self.scope.baseline_name
        with self._writing():
            self.journal.begin(self.keys, [stored[key] for key in forgotten])

    def _origin(self, record: Record, earlier: Record | None) -> Origin:
        build, generation = self.journal.state.builds.get(record.key, ("", 0))
        if earlier and earlier.origin:
            build, generation = earlier.build, earlier.origin.generation
        return Origin(
            gate=self._gate,
            candidate=self._candidate,
            began=self._began,
            ended=time.time(),
            generation=generation if build and build == record.build else generation + 1,
        )

    def _keep(self, record: Record, files: Mapping[str, bytes]) -> None:
        self.records[record.key] = record
        with self._writing():
            self.journal.write(record, files)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """The gate goes on in memory, so that a full disk costs no finding and no verdict."""
        try:
            yield
        except OSError as error:
            self._is_whole_on_disk = False
            self._notes.append(
                f"The journal or a bundle could not be written to {self.journal.out}: "
                f"{error.strerror or error}. Put that right and run the gate again to have them."
            )


def _job(cell: Cell, earlier: Mapping[str, Record], baseline: Sequence[PastCell]) -> CellJob:
    builds = {step.key: earlier[step.key].build for step in cell.steps if step.key in earlier}
    # Its dtype is not known yet, so each run that may turn out to be its baseline counts.
    alike = counterparts(cell, None, baseline)
    watched: dict[str, Watched] = {
        step.key: watched_in([spec for past in alike if (spec := past.spec_for(step))]) for step in cell.steps
    }
    return CellJob(cell, builds, watched)
