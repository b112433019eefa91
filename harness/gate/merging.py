"""Reads the journals of a gate's shards, and picks the record that counts for each step."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from specparity.backends import UsageError
from specparity.gate.assessment import Scope, assess
from specparity.gate.cells import Cell, GateStep
from specparity.gate.journal import Journal
from specparity.gate.paths import user_path
from specparity.gate.records import Record
from specparity.reporting.schema import FindingKey
from specparity.reporting.wording import counted, listed


class _Held(NamedTuple):
    record: Record
    journal: Journal


class Shards(NamedTuple):
    chosen: Sequence[_Held]
    #: All records of the gate's steps, chosen or not.
    held: Sequence[tuple[Cell, Record]]
    #: Whether the merge's own folder is among them.
    has_own: bool
    notes: Sequence[str]


def gather_shards(scope: Scope, folders: Sequence[Path], own: Journal, candidate: str | None) -> Shards:
    journals = [journal for folder in folders for journal in _journals_in(folder, own)]
    steps = {step.key: (cell, step) for cell in scope.cells for step in cell.steps}
    held: dict[str, list[_Held]] = {}
    foreign, others = 0, set()
    superseded = [journal for journal in journals if journal.is_superseded]
    for journal in (journal for journal in journals if journal not in superseded):
        for key, record in journal.records().items():
            name = record.origin and record.origin.candidate
            if key not in steps:
                foreign += 1
            elif name and candidate and name != candidate:
                others.add(name)
            else:
                _refuse_forgotten_baseline(scope, journal)
                held.setdefault(key, []).append(_Held(record, journal))
    notes = []
    if foreign and len(held) < len(steps):
        notes.append(
            f"Left out, as not of this gate: {counted(foreign, 'result')}. The gate file, its cases or "
            "specparity's release differ from the shards'."
        )
    if others:
        notes.append(
            f"Left out, as not of the candidate {candidate}: the results of {listed(sorted(others))}. "
            "--candidate names the one to judge."
        )
    if superseded:
        places = listed([str(journal.out) for journal in superseded])
        notes.append(
            f"Left out, as the last gate there ended before it ran anything: {places}. Run it again."
        )
    elif notes and not held:
        raise UsageError(f"No result in these folders belongs to this gate. {' '.join(notes)}")
    for key, pairs in held.items():
        _refuse_conflicts(*steps[key], pairs)
    return Shards(
        chosen=_worst(scope, held, own.out),
        held=[(steps[key][0], pair.record) for key, pairs in held.items() for pair in pairs],
        has_own=any(journal.out.resolve() == own.out.resolve() for journal in journals),
        notes=notes,
    )


def _worst(scope: Scope, held: Mapping[str, Sequence[_Held]], out: Path) -> list[_Held]:
    chosen = {key: _heaviest(pairs) for key, pairs in held.items()}

    def new_findings(pair: _Held) -> int:
        records = {key: record for key, (record, _) in chosen.items()} | {pair.record.key: pair.record}
        return sum(finding.status == "new" for finding in assess(scope, records, out).findings)

    # One new finding outweighs any number of known ones.
    for key, pairs in held.items():
        if rivals := [pair for pair in pairs if _failures(pair.record) - _failures(chosen[key].record)]:
            chosen[key] = max([chosen[key], *rivals], key=new_findings)
    return list(chosen.values())


def _heaviest(pairs: Sequence[_Held]) -> _Held:
    """A retry makes up for an error before it, but a pass not for an error after it."""
    ends = [record.origin.ended if record.origin else 0 for record, _ in pairs]
    standing = [p for p, end in zip(pairs, ends, strict=True) if p.record.is_final or 0 < end == max(ends)]
    return max(standing or pairs, key=lambda pair: (len(pair.record.findings), len(pair.record.gaps)))


def _failures(record: Record) -> set[tuple[FindingKey, str]]:
    return {(finding.key, case) for finding in record.findings for case in finding.cases or [""]}


def _refuse_forgotten_baseline(scope: Scope, journal: Journal) -> None:
    if journal.state.baseline and not (scope.baseline_name or scope.gate.baseline_engine):
        raise UsageError(
            f"{journal.out} was judged against {journal.state.baseline}. Give --baseline here too, or a drop "
            "in acceptance would pass unseen."
        )


def _refuse_conflicts(cell: Cell, step: GateStep, held: Sequence[_Held]) -> None:
    """A key holds no interpreter, whose path varies by machine, so another release's records fit it too."""
    for (one, here), (other, there) in combinations(held, 2):
        if one.engine_version and other.engine_version and one.engine_version != other.engine_version:
            conflict = f"from two releases, {one.engine_version} and {other.engine_version}"
        elif one.code and other.code and one.code != other.code:
            conflict = "from two builds of the engine"
        elif one.named_python != other.named_python and _answer(step, one) != _answer(step, other):
            # An engine that did not start has no version.
            pythons = " and ".join(record.named_python or "the default" for record in (one, other))
            conflict = f"that disagree, from two interpreters, {pythons}"
        else:
            continue
        raise UsageError(
            f"{here.out} and {there.out} hold results of {cell.id} with {step.name} {conflict}. "
            "Give only the candidate's folders."
        )


def _answer(step: GateStep, record: Record) -> object:
    """What a search finds differs from machine to machine."""
    if step.source == "fuzz":
        return record.is_final, record.report is None
    return {finding.key for finding in record.findings}, {gap.what for gap in record.gaps}


def _journals_in(folder: Path, own: Journal) -> list[Journal]:
    """CI systems download each shard's folder into one."""
    if (journal := Journal(folder)).folder.is_dir():
        return [journal]
    found = [Journal(path.parent) for path in sorted(user_path(folder).rglob("journal")) if path.is_dir()]
    # An earlier merge's copies would outlast the shards' newer results.
    if shards := [shard for shard in found if shard.out.resolve() != own.out.resolve()]:
        if journal.out.resolve() == own.out.resolve():
            raise UsageError(
                f"{folder} is also --out, so the next merge would read this one's results and not the "
                "shards'. Give another --out."
            )
        return shards
    raise UsageError(f"{folder} holds no journal. Give the --out folder of each shard, whole.")
