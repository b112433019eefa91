"""Makes a gate's report from its records. It runs nothing, so shards and reruns get the same answer."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from specparity.gate.baseline import PastCell, counterparts, past_spec, read_cells
from specparity.gate.cells import Cell, Step
from specparity.gate.gate_file import Gate
from specparity.gate.records import Json, Record
from specparity.gate.spec_ruling import Context, SpecRuling
from specparity.judging.outcomes import combine
from specparity.judging.verdicts import Outcome
from specparity.reporting.report import Report

_PARTS = ("results", "findings", "fixed", "unchecked")


@dataclass(frozen=True, kw_only=True)
class Scope:
    """What is asked: the whole gate or a part of it, against a baseline."""

    gate: Gate
    cells: Sequence[Cell]
    part: str | None = None
    baseline: Sequence[PastCell] = ()
    baseline_name: str | None = None


class _CellRuling:
    def __init__(self, context: Context, cell: Cell, baseline: Sequence[PastCell]) -> None:
        records = [context.records[step.key] for step in cell.steps if step.key in context.records]
        setups = [record.report["setup"] for record in records if record.report and record.report["setup"]]
        # A step whose engine never started does not know the dtype.
        setup = next((setup for setup in setups if setup.get("dtype")), setups[0] if setups else None)
        self.past = counterparts(cell, setup, baseline)
        by_spec: dict[str, list[Step]] = defaultdict(list)
        for step in cell.steps:
            by_spec[step.name].append(step)
        self.versions = {setup["engine_version"] for setup in setups if setup.get("engine_version")}
        self.specs = [
            SpecRuling(context, cell, steps, past_spec(steps[0], self.past)) for steps in by_spec.values()
        ]
        lacking = [spec.entry["name"] for spec in self.specs if not spec.entry["baseline"]]
        what = f"such spec for this cell: {'; '.join(lacking)}" if self.past else "such cell"
        self.entry: Json = {
            "id": cell.id,
            "coordinates": cell.coordinates._asdict(),
            "outcome": combine([Outcome(spec.entry["outcome"]) for spec in self.specs]).value,
            "setup": setup,
            "baseline_cell": self.past[-1].id if self.past else None,
            "notes": [f"The baseline has no {what}."] if baseline and lacking else [],
            "specs": [spec.entry for spec in self.specs],
        }


def assess(scope: Scope, records: Mapping[str, Record], out: Path, notes: Sequence[str] = ()) -> Json:
    gate = scope.gate
    comparisons = sum(step.source == "cases" for cell in gate.cells for step in cell.steps)
    context = Context(
        gate=gate, records=records, out=out, today=date.today(), comparisons=max(1, comparisons)
    )
    references = {
        cell.id: _CellRuling(context, cell, ())
        for cell in scope.cells
        if gate.baseline_engine and cell.coordinates.engine == gate.baseline_engine
    }
    baseline = scope.baseline or list(read_cells({"specs": [], **_gathered(list(references.values()))}))
    cells = [references.get(cell.id) or _CellRuling(context, cell, baseline) for cell in scope.cells]
    outcome = combine(
        [Outcome(cell.entry["outcome"]) for cell in cells if cell.entry["id"] not in references]
    )
    doubts = [*_mixed_versions(cells), *(() if scope.part else _idle_engines(cells))]
    if outcome is Outcome.SKIPPED:
        doubts.append("Nothing was tested." if cells else f"The {scope.part} has no cell. Use fewer shards.")
    outcome = combine(
        [outcome, *(Outcome(cell.entry["outcome"]) for cell in references.values())]
        + [Outcome.INCONCLUSIVE] * len(doubts)
    )
    remarks = (*notes, *doubts, *_coverage(scope, cells))
    document = Report(outcome=outcome, results=(), findings=(), notes=remarks).to_dict() | _gathered(cells)
    document["stale_waivers"] = [] if scope.part else list(_stale_waivers(context, cells))
    name = scope.baseline_name or (gate.baseline_engine and f"the engine {gate.baseline_engine}")
    about = {"file": gate.top.file, "baseline": name, "part": scope.part, "summary": _summary(document)}
    return document | {"gate": about}


def _gathered(cells: Sequence[_CellRuling]) -> Json:
    specs = [spec for cell in cells for spec in cell.specs]
    parts = {part: [item for spec in specs for item in getattr(spec, part)] for part in _PARTS}
    return {"cells": [cell.entry for cell in cells], **parts}


def _mixed_versions(cells: Sequence[_CellRuling]) -> Iterator[str]:
    """Machines that have different releases test no single candidate."""
    versions: dict[str, set[str]] = defaultdict(set)
    for cell in cells:
        versions[cell.entry["coordinates"]["engine"]] |= cell.versions
    for engine, seen in versions.items():
        if len(seen) > 1:
            yield f"The engine {engine} ran as {' and '.join(sorted(seen))}. Install one release everywhere."


def _idle_engines(cells: Sequence[_CellRuling]) -> Iterator[str]:
    """An engine that is broken skips every toy, and allowing some to be skipped must not hide that."""
    ran: dict[str | None, bool] = defaultdict(bool)
    for cell in cells:
        # A bundle brings its own model.
        for spec in () if cell.entry["coordinates"]["bundle"] else cell.specs:
            skipped = any(gap["what"] == "skipped" for gap in spec.entry["gaps"])
            ran[cell.entry["coordinates"]["engine"]] |= not skipped
    yield from (f"The engine {name} skipped every model." for name in ran if name and not ran[name])


def _coverage(scope: Scope, cells: Sequence[_CellRuling]) -> Iterator[str]:
    used = {past.id for cell in cells for past in cell.past}
    left = [past.id for past in scope.baseline if past.id not in used]
    if left and scope.part is None:
        yield f"The baseline has cells that no cell was compared with: {'; '.join(left)}."


def _stale_waivers(context: Context, cells: Sequence[_CellRuling]) -> Iterator[Json]:
    specs = [spec for cell in cells for spec in cell.specs]
    matched = [waiver for spec in specs for waiver in spec.waivers]
    for waiver in context.gate.waivers:
        unmatched = waiver not in matched and not any(spec.may_need(waiver) for spec in specs)
        if unmatched or not waiver.holds(context.today):
            table = waiver.selector.table
            match = {key: table.values[key] for key in waiver.selector.patterns}
            why = "unmatched" if unmatched else "expired"
            yield {"key": table.path, "match": match, **waiver.to_dict(), "why": why}


def _summary(document: Json) -> str:
    outcomes = Counter(cell["outcome"] for cell in document["cells"])
    counts = Counter(finding["status"] for finding in document["findings"])
    counts.update({part: len(document[part]) for part in ("fixed", "unchecked")})
    cells = ", ".join(f"{outcomes[word]} {word}" for word in map(str, Outcome) if outcomes[word])
    words = ("known", "waived", "fixed", "unchecked")
    findings = ", ".join(
        [f"{counts['new']} new", *(f"{counts[word]} {word}" for word in words if counts[word])]
    )
    return f"Cells: {cells or 'none'}. Findings: {findings}."
