"""Makes a gate's report from its records. It runs nothing, so shards and reruns get the same answer."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import NamedTuple

from specparity.gate.baseline import PastCell, counterparts, past_spec, read_cells
from specparity.gate.cells import Cell, GateStep
from specparity.gate.gate_file import Gate
from specparity.gate.records import Record
from specparity.gate.status import GatedSpec, SpecStatus, gate_status
from specparity.judging.outcomes import combine
from specparity.judging.verdicts import Outcome
from specparity.reporting.decision import decide
from specparity.reporting.gate_schema import CellDoc, GateDoc, GateReport, StaleWaiver
from specparity.reporting.schema import DecisionDoc, SetupDoc, recast

_Records = Mapping[str, Record]


@dataclass(frozen=True, kw_only=True)
class Scope:
    """What is asked: the whole gate or a part of it, against a baseline."""

    gate: Gate
    cells: Sequence[Cell]
    part: str | None = None
    baseline: Sequence[PastCell] = ()
    baseline_name: str | None = None


class _CellStatus(NamedTuple):
    cell: CellDoc
    specs: Sequence[SpecStatus]


def assess(
    scope: Scope, records: _Records, out: Path, notes: Sequence[str] = (), doubts: Sequence[str] = ()
) -> GateReport:
    """`doubts` keep the gate from passing."""
    gate, baseline = scope.gate, scope.baseline or reference_cells(scope, records, out)
    pasts = {
        cell.id: counterparts(cell, _setup(cell, records), baseline)
        for cell in gate.cells
        if not gate.is_reference(cell)
    }
    why_absent = _why_absent(gate, baseline, pasts)
    cells = [
        _cell_status(gate, cell, records, out, pasts.get(cell.id) if baseline else None, why_absent)
        for cell in scope.cells
    ]
    doubts = [*doubts, *_mixed_builds(scope, records), *(() if scope.part else _idle_engines(cells))]
    if combine([status.cell.outcome for status in cells if status.cell.id in pasts]) is Outcome.SKIPPED:
        doubts.append("Nothing was tested." if cells else f"The {scope.part} has no cell. Use fewer shards.")
    used = {past.id for own in pasts.values() for past in own}
    remarks = [*notes, *doubts]
    if scope.part is None and (left := [past.id for past in scope.baseline if past.id not in used]):
        remarks.append(f"The baseline has cells that no cell was compared with: {'; '.join(left)}.")
    stale = [] if scope.part else list(_stale_waivers(gate, cells))
    report = _report(scope, cells, [Outcome.INCONCLUSIVE] if doubts else [])
    return recast(GateReport, report, notes=remarks, stale_waivers=stale)


def reference_cells(scope: Scope, records: _Records, out: Path) -> list[PastCell]:
    """Those of the gate's `baseline_engine`, as a baseline."""
    own = [
        _cell_status(scope.gate, c, records, out, None, {}) for c in scope.cells if scope.gate.is_reference(c)
    ]
    return list(read_cells(_report(scope, own, [])))


def _setup(cell: Cell, records: _Records) -> SetupDoc | None:
    """A step whose engine never started does not know the dtype."""
    reports = (records[step.key].report for step in cell.steps if step.key in records)
    setups = [report.setup for report in reports if report and report.setup]
    return next((setup for setup in setups if setup.dtype), setups[0] if setups else None)


def _why_absent(
    gate: Gate, baseline: Sequence[PastCell], pasts: Mapping[str, Sequence[PastCell]]
) -> dict[str, str]:
    """By backend: why a spec that the baseline has no results for may not be a new one."""
    used = {
        past.spec_for(step) for cell in gate.cells for past in pasts.get(cell.id, ()) for step in cell.steps
    }
    reasons = {}
    if any(not past.is_whole for past in baseline):
        why = "the baseline is of a gate that ran only in part. Give the report of a whole one"
        reasons = {cell.coordinates.backend: why for cell in gate.cells}
    return reasons | {
        past.setup.backend: f"the baseline has no such cell or spec, and its {past.id} with {label} is not "
        "in the gate. If that was renamed, keep the old name or make a new baseline"
        for past in baseline
        if past.setup and not (past.coordinates and past.coordinates.bundle)
        for label, spec in past.specs.items()
        if spec.results and spec.drafts.accepted and spec not in used
    }


def _cell_status(
    gate: Gate,
    cell: Cell,
    records: _Records,
    out: Path,
    pasts: Sequence[PastCell] | None,
    why_absent: Mapping[str, str],
) -> _CellStatus:
    """`pasts` is None if there is no baseline for it."""
    by_spec: dict[str, list[GateStep]] = defaultdict(list)
    for step in cell.steps:
        by_spec[step.name].append(step)
    specs = []
    for steps in by_spec.values():
        past = past_spec(steps[0], pasts or ())
        why = None if pasts is None or (past and past.results) else why_absent.get(cell.coordinates.backend)
        gated = GatedSpec(
            gate=gate, cell=cell, steps=steps, records=records, past=past, why_no_past=why, out=out
        )
        specs.append(gate_status(gated))
    lacking = [status.spec.name for status in specs if not status.spec.baseline]
    what = f"such spec for this cell: {'; '.join(lacking)}" if pasts else "such cell"
    document = CellDoc(
        id=cell.id,
        coordinates=cell.coordinates,
        outcome=combine([status.spec.outcome for status in specs]),
        setup=_setup(cell, records),
        baseline_cell=pasts[-1].id if pasts else None,
        notes=[f"The baseline has no {what}."] if pasts is not None and lacking else [],
        specs=[status.spec for status in specs],
    )
    return _CellStatus(document, specs)


def _report(scope: Scope, cells: Sequence[_CellStatus], doubt: Sequence[Outcome]) -> GateReport:
    specs = [spec for status in cells for spec in status.specs]
    findings = [finding for spec in specs for finding in spec.findings]
    fixed = [finding for spec in specs for finding in spec.fixed]
    unchecked = [finding for spec in specs for finding in spec.unchecked]
    outcomes = Counter(status.cell.outcome for status in cells)
    statuses = Counter(finding.status for finding in findings)
    counts = {
        "known": statuses["known"],
        "waived": statuses["waived"],
        "fixed": len(fixed),
        "unchecked": len(unchecked),
    }
    of_cells = ", ".join(f"{outcomes[outcome]} {outcome}" for outcome in Outcome if outcomes[outcome])
    of_findings = ", ".join([f"{statuses['new']} new", *(f"{n} {word}" for word, n in counts.items() if n)])
    engine = scope.gate.baseline_engine
    return GateReport(
        outcome=combine([*outcomes, *doubt]),
        results=[result for spec in specs for result in spec.results],
        findings=findings,
        decisions=[_decision(status) for status in cells if not status.cell.coordinates.bundle],
        cells=[status.cell for status in cells],
        fixed=fixed,
        unchecked=unchecked,
        gate=GateDoc(
            file=scope.gate.top.file,
            baseline=scope.baseline_name or (engine and f"the engine {engine}"),
            part=scope.part,
            summary=f"Cells: {of_cells or 'none'}. Findings: {of_findings}.",
        ),
    )


def _decision(status: _CellStatus) -> DecisionDoc:
    cell = status.cell
    flawed = [spec.spec.name for spec in status.specs if spec.findings]
    return decide(cell.id, {spec.name: spec for spec in cell.specs}, flawed, cell.coordinates.backend)


def _mixed_builds(scope: Scope, records: _Records) -> Iterator[str]:
    """Machines that have different releases or builds test no single candidate."""
    versions: dict[str | None, set[str]] = defaultdict(set)
    codes: dict[tuple[str | None, str | None], set[str]] = defaultdict(set)
    for cell in scope.cells:
        for record in (records[step.key] for step in cell.steps if step.key in records):
            versions[cell.coordinates.engine].update(filter(None, [record.engine_version]))
            codes[cell.coordinates.engine, cell.coordinates.options].update(filter(None, [record.code]))
    for engine, seen in versions.items():
        if len(seen) > 1:
            yield f"The engine {engine} ran as {' and '.join(sorted(seen))}. Install one release everywhere."
        elif any(name == engine and len(own) > 1 for (name, _), own in codes.items()):
            yield f"The code of the engine {engine} differs between steps. Run them all on one build."


def _idle_engines(cells: Sequence[_CellStatus]) -> Iterator[str]:
    """An engine that is broken skips every tiny model, and allowing some to be skipped must not hide that."""
    ran: dict[str | None, bool] = defaultdict(bool)
    for cell, _ in cells:
        # A bundle brings its own model.
        for spec in () if cell.coordinates.bundle else cell.specs:
            ran[cell.coordinates.engine] |= not any(gap.what == "skipped" for gap in spec.gaps)
    yield from (f"The engine {name} skipped every model." for name in ran if name and not ran[name])


def _stale_waivers(gate: Gate, cells: Sequence[_CellStatus]) -> Iterator[StaleWaiver]:
    needed = [waiver for status in cells for spec in status.specs for waiver in spec.needed_waivers]
    for waiver in gate.waivers:
        if waiver not in needed or not waiver.holds(date.today()):
            table, why = waiver.selector.table, "expired" if waiver in needed else "unmatched"
            match = {key: table.values[key] for key in waiver.selector.patterns}
            yield recast(StaleWaiver, waiver.document(), key=table.path, match=match, why=why)
