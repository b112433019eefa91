"""One go at a gate: runs what the journal lacks, and records each step as it ends."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from specparity.backends import UsageError
from specparity.gate.assessment import Scope, assess
from specparity.gate.cells import Cell, Step
from specparity.gate.dispatch import Runner, dispatch
from specparity.gate.journal import Journal
from specparity.gate.paths import user_path
from specparity.gate.records import UNSEEN, Json, Record
from specparity.gate.steps import Done, Job
from specparity.reporting.documents import write_documents

_Held = tuple[Record, Journal]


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
        unfinished = set() if fresh else self.journal.unfinished()
        records = (self.journal.read(key) for key in self.keys if key in unfinished)
        return {record.key: record for record in records if record and record.is_final}

    def run(self, runner: Runner, *, fresh: bool) -> Iterator[tuple[Cell, Done | str]]:
        """A step is yielded once it is saved."""
        earlier = self.earlier(fresh=fresh)
        others = {step.key for cell in self.scope.gate.cells for step in cell.steps} - set(self.keys)
        self.journal.begin(self.keys, forget=self.journal.recorded() - others - earlier.keys())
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
                python = cell.config.setup.python if cell.config else None
                record = event.record and replace(event.record, named_python=python)
                self.records[key] = self.journal.write(record, event.files) if record else earlier[key]
                if event.record is None and builds[key].startswith(UNSEEN):
                    self._notes.append(
                        f"Results of {cell.id} come from an earlier attempt. If the server has changed "
                        "since, which cannot be seen from here, give --fresh."
                    )
            yield cell, event

    def merge(self, folders: Sequence[Path]) -> None:
        """A step that several shards hold counts once, by its worst final record."""
        journals = [journal for folder in folders for journal in _journals_in(folder, self.journal)]
        _refuse_forgotten_baseline(self.scope, journals)
        held = {key: [(r, journal) for journal in journals if (r := journal.read(key))] for key in self.keys}
        for cell in self.scope.cells:
            for step in cell.steps:
                _refuse_conflicts(cell, step, held[step.key])
        chosen = self._worst({key: pairs for key, pairs in held.items() if pairs})
        foreign = {key for journal in journals for key in journal.recorded()} - set(self.keys)
        advice = "The gate file, its cases or specparity's release differ from the shards'."
        if not chosen and foreign:
            raise UsageError(f"No result in these folders belongs to this gate. {advice}")
        if foreign and len(chosen) < len(self.keys):
            self._notes.append(
                f"{len(foreign)} results do not belong to this gate, and were left out. {advice}"
            )
        with self.journal.writing():
            self.journal.begin(self.keys, forget=set(self.keys) - chosen.keys())
            for key, (record, journal) in chosen.items():
                own = journal.out.resolve() == self.journal.out.resolve()
                self.records[key] = record if own else self.journal.write(record, journal.files(key))

    def _worst(self, held: Mapping[str, Sequence[_Held]]) -> dict[str, _Held]:
        chosen = {key: max(pairs, key=lambda pair: _weight(pair[0])) for key, pairs in held.items()}

        def new_findings(pair: _Held) -> int:
            records = {key: record for key, (record, _) in chosen.items()} | {pair[0].key: pair[0]}
            findings = assess(self.scope, records, self.journal.out)["findings"]
            return sum(finding["status"] == "new" for finding in findings)

        # One new finding outweighs any number of known ones.
        for key, pairs in held.items():
            causes = _causes(chosen[key][0])
            if rivals := [pair for pair in pairs if pair[0].is_final and _causes(pair[0]) - causes]:
                chosen[key] = max([chosen[key], *rivals], key=new_findings)
        return chosen

    def document(self, *notes: str) -> Json:
        return assess(self.scope, self.records, self.journal.out, [*dict.fromkeys(self._notes), *notes])

    def save(self, document: Json) -> None:
        with self.journal.writing():
            self.journal.name_baseline(self.scope.baseline_name)
            write_documents(document, self.journal.out)
            if all(key in self.records and self.records[key].is_final for key in self.keys):
                self.journal.finish(self.keys)


def _refuse_forgotten_baseline(scope: Scope, journals: Sequence[Journal]) -> None:
    if scope.baseline_name or scope.gate.baseline_engine:
        return
    for journal in journals:
        if name := journal.baseline_name():
            raise UsageError(
                f"{journal.out} was judged against {name}. Give --baseline here too, or a drop in "
                "acceptance would pass unseen."
            )


def _refuse_conflicts(cell: Cell, step: Step, held: Sequence[_Held]) -> None:
    """A key holds no interpreter, whose path varies by machine, so another release's records fit it too."""
    for (one, here), (other, there) in combinations(held, 2):
        if one.engine_version and other.engine_version and one.engine_version != other.engine_version:
            conflict = f"from two releases, {one.engine_version} and {other.engine_version}"
        elif one.named_python != other.named_python and _answer(step, one) != _answer(step, other):
            # Two builds can have one version, and an engine that did not start has none.
            pythons = " and ".join(record.named_python or "the default" for record in (one, other))
            conflict = f"that disagree, from two interpreters, {pythons}"
        else:
            continue
        raise UsageError(
            f"{here.out} and {there.out} hold results of {cell.id} with {step.name} {conflict}. "
            "Give only the candidate's folders."
        )


def _answer(step: Step, record: Record) -> object:
    """What a search finds differs from machine to machine."""
    if step.source == "fuzz":
        return record.is_final, record.report is None
    return _causes(record), {gap["what"] for gap in record.gaps}


def _weight(record: Record) -> tuple[bool, int, int]:
    return record.is_final, len(record.findings), len(record.gaps)


def _causes(record: Record) -> set[tuple[str, str]]:
    return {(finding["kind"], finding["cause"]) for finding in record.findings}


def _journals_in(folder: Path, own: Journal) -> list[Journal]:
    """CI systems download each shard's folder into one."""
    if Journal(folder).folder.is_dir():
        return [Journal(folder)]
    found = [Journal(path.parent) for path in sorted(user_path(folder).rglob("journal")) if path.is_dir()]
    # An earlier merge's copies would outlast the shards' newer results.
    if shards := [journal for journal in found if journal.out.resolve() != own.out.resolve()]:
        if Journal(folder).out.resolve() == own.out.resolve():
            raise UsageError(
                f"{folder} is also --out, so the next merge would read this one's results and not the "
                "shards'. Give another --out."
            )
        return shards
    raise UsageError(f"{folder} holds no journal. Give the --out folder of each shard, whole.")
