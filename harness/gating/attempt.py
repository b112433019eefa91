"""One go at a gate: runs what the journal lacks, and records each step as it ends."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from specparity.backends import UsageError
from specparity.gating.assessment import Scope, assess
from specparity.gating.cells import Cell
from specparity.gating.dispatch import Runner, dispatch
from specparity.gating.journal import Journal
from specparity.gating.records import Json, Record
from specparity.gating.steps import Done, Job
from specparity.reporting.documents import write_documents


class Attempt:
    def __init__(self, scope: Scope, out: Path) -> None:
        self.scope = scope
        self.journal = Journal(out)
        self.keys = [step.key for cell in scope.cells for step in cell.steps]
        #: Only those that this attempt has made or confirmed.
        self.records: dict[str, Record] = {}
        self._notes: list[str] = []

    def earlier(self, *, fresh: bool) -> dict[str, Record]:
        """Nothing is taken from a gate that ended, since not every change to an engine can be seen."""
        if fresh or not self.journal.unfinished:
            return {}
        records = (self.journal.read(key) for key in self.keys)
        return {record.key: record for record in records if record and record.is_final}

    def run(self, runner: Runner, *, fresh: bool) -> Iterator[tuple[Cell, Done | str]]:
        """A step is yielded once it is saved."""
        earlier = self.earlier(fresh=fresh)
        others = {step.key for cell in self.scope.gate.cells for step in cell.steps} - set(self.keys)
        self.journal.begin(forget=self.journal.recorded() - others - earlier.keys())
        # Should we be killed, the last gate's verdict must not be found here.
        self.save(self.document("The gate has not ended. If it is not running, run it again to resume."))
        builds = {key: record.build for key, record in earlier.items()}
        jobs = [
            Job(cell, {step.key: builds[step.key] for step in cell.steps if step.key in builds})
            for cell in self.scope.cells
        ]
        for cell, event in dispatch(jobs, runner):
            if isinstance(event, Done):
                key = event.step.key
                self.records[key] = (
                    self.journal.write(event.record, event.files) if event.record else earlier[key]
                )
                if event.record is None and not builds[key]:
                    self._notes.append(
                        f"Results of {cell.id} come from an earlier attempt. If the server has changed "
                        "since, which cannot be seen from here, give --fresh."
                    )
            yield cell, event

    def merge(self, folders: Sequence[Path]) -> None:
        """A step that several shards hold counts once, by its worst final record."""
        journals = [journal for folder in folders for journal in _journals_in(folder, self.journal)]
        chosen = {}
        for key in self.keys:
            if held := [(record, journal) for journal in journals if (record := journal.read(key))]:
                chosen[key] = max(held, key=lambda pair: _weight(pair[0]))
        foreign = {key for journal in journals for key in journal.recorded()} - set(self.keys)
        advice = "The gate file, its cases or specparity's release differ from the shards'."
        if not chosen and foreign:
            raise UsageError(f"No result in these folders belongs to this gate. {advice}")
        if foreign and len(chosen) < len(self.keys):
            self._notes.append(
                f"{len(foreign)} results do not belong to this gate, and were left out. {advice}"
            )
        with self.journal.writing():
            self.journal.begin(forget=set(self.keys) - chosen.keys())
            for key, (record, journal) in chosen.items():
                own = journal.out.resolve() == self.journal.out.resolve()
                self.records[key] = record if own else self.journal.write(record, journal.files(key))

    def document(self, *notes: str) -> Json:
        return assess(self.scope, self.records, self.journal.out, [*dict.fromkeys(self._notes), *notes])

    def save(self, document: Json) -> None:
        with self.journal.writing():
            write_documents(document, self.journal.out)
            if all(key in self.records and self.records[key].is_final for key in self.keys):
                self.journal.finish()


def _weight(record: Record) -> tuple[bool, int, int]:
    return record.is_final, len(record.findings), len(record.gaps)


def _journals_in(folder: Path, own: Journal) -> list[Journal]:
    """CI systems download each shard's folder into one."""
    if Journal(folder).folder.is_dir():
        return [Journal(folder)]
    found = [Journal(path.parent) for path in sorted(folder.expanduser().rglob("journal")) if path.is_dir()]
    # An earlier merge's copies would outlast the shards' newer results.
    if shards := [journal for journal in found if journal.out.resolve() != own.out.resolve()]:
        return shards
    raise UsageError(f"{folder} holds no journal. Give the --out folder of each shard, whole.")
