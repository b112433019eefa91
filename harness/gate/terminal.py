"""A gate's plan and its report, as text."""

from collections.abc import Iterator
from typing import Any

from rich.text import Text

from specparity.gate.assessment import Scope
from specparity.gate.cells import GateStep
from specparity.reporting.comparison import labelled
from specparity.reporting.decision import render_decisions
from specparity.reporting.escaping import many_lines, one_line
from specparity.reporting.gate_schema import CellDoc, EarlierFinding, GateFinding, GateReport
from specparity.reporting.report import SCHEMA
from specparity.reporting.terminal import STYLES
from specparity.reporting.wording import counted, known_bug_rows, listed


def describe_step(step: GateStep) -> str:
    if step.source == "cases":
        floor = f"; floor {step.min_acceptance:.0%}" if step.min_acceptance is not None else ""
        return f"{step.name}: {', '.join(step.suites)}{floor}"
    if step.source == "parsers":
        return "the tool and reasoning parsers"
    return f"{step.name}: " + (f"fuzz for {step.budget:g} s" if step.source == "fuzz" else "replay")


def plan(scope: Scope, recorded: int) -> tuple[Text, dict[str, Any]]:
    lines = []
    for cell in scope.cells:
        lines.append(
            Text.assemble((one_line(cell.id), "bold"), f"  ({counted(cell.engine_starts, 'start')})")
        )
        lines += [Text(f"  {one_line(describe_step(step))}") for step in cell.steps]
    starts = sum(cell.engine_starts for cell in scope.cells)
    steps = [step for cell in scope.cells for step in cell.steps]
    search = sum(step.budget for step in steps)
    totals = [counted(len(scope.cells), "cell"), counted(len(steps), "step"), counted(starts, "engine start")]
    if search:
        totals.append(f"{search:g} s of fuzzing")
    if recorded:
        totals.append(f"{recorded} already in the journal")
    lines.append(Text(f"\n{', '.join(totals)}. Nothing was run.", "bold"))
    lines.append(
        Text("A cell is one engine, model, dtype and option set; a step is one of its specs.", "dim")
    )
    lines.append(Text("The cache saves starts. A crash, or room for only one engine, adds some.", "dim"))
    cells = [
        {
            "id": cell.id,
            "coordinates": cell.coordinates,
            "engine_starts": cell.engine_starts,
            "steps": [
                {key: value for key, value in vars(step).items() if key != "key"} for step in cell.steps
            ],
        }
        for cell in scope.cells
    ]
    return Text("\n").join(lines), {
        "schema": SCHEMA,
        "dry_run": True,
        "engine_starts": starts,
        "cells": cells,
    }


def render_gate(document: GateReport) -> Text:
    order = {"waived": 0, "known": 1, "new": 2}
    findings = sorted(document.findings, key=lambda finding: order[finding.status])
    blocks = [
        [line for cell in document.cells for line in _cell(cell)],
        [*_past(document), *(line for f in findings if f.status != "new" for line in _forgiven(f))],
        *(list(_new(finding)) for finding in findings if finding.status == "new"),
        list(render_decisions(document.decisions, STYLES)),
        list(_closing(document)),
    ]
    return Text("\n\n").join(Text("\n").join(block) for block in blocks if block)


def _indented(text: str, style: str = "", by: int = 16) -> Text:
    return Text("\n".join(" " * by + line for line in many_lines(text).split("\n")), style)


def _cell(cell: CellDoc) -> Iterator[Text]:
    version = cell.setup.release if cell.setup else None
    yield Text.assemble((one_line(cell.id), "bold"), (one_line(f"  {version}") if version else "", "dim"))
    yield from (_indented(note, "dim", by=2) for note in cell.notes)
    for spec in cell.specs:
        figures = "" if spec.rate is None else f", acceptance {spec.rate:.1%}"
        # The table of specs has the rate on the ordinary prompts alone.
        if spec.acceptance and spec.acceptance.rate not in (None, spec.rate):
            figures += " over all cases"
        if figures and (past := spec.baseline) and past.rate is not None:
            release = "" if past.release in ("", version) else f" on {past.release}"
            figures += f" (baseline {past.rate:.1%}{release})"
        yield Text.assemble(
            "  ", (f"{spec.outcome.value:<14}", STYLES[spec.outcome]), one_line(spec.name + figures)
        )
        for gap in spec.gaps:
            label = f"{gap.what} (allowed)" if gap.allowed else gap.what
            said = gap.message if label == spec.outcome.value else f"{label}: {gap.message}"
            yield _indented(said, "dim" if gap.allowed else "yellow")
        yield from (_indented(note, "dim") for note in spec.notes)


def _title(finding: GateFinding | EarlierFinding) -> str:
    cause = f" ({finding.cause})" if finding.cause else ""
    return one_line(f"{finding.kind}{cause} in {finding.cell} with {finding.spec}")


def _past(document: GateReport) -> Iterator[Text]:
    for finding in document.fixed:
        yield Text.assemble((f"{'fixed':<11}", "green"), _title(finding))
    for unchecked in document.unchecked:
        yield Text.assemble((f"{'unchecked':<11}", "yellow"), _title(unchecked))
        yield _indented(unchecked.why, "dim", by=11)


def _forgiven(finding: GateFinding) -> Iterator[Text]:
    why = " (the baseline has it too)" if finding.status == "known" else ""
    identity = (f"  identity {finding.identity}", "dim")
    yield Text.assemble((f"{finding.status:<11}", "cyan"), _title(finding), why, identity)
    if waiver := finding.waiver:
        until = f" (until {waiver.expires})" if waiver.expires else ""
        yield _indented(waiver.reason + until, "dim", by=11)
    if finding.known_bug and not finding.allowed:
        yield _indented(f"It is the known bug {finding.known_bug.id}.", "dim", by=11)
    if finding.spread:
        yield _indented(finding.notes[-1], "yellow", by=11)


def _new(finding: GateFinding) -> Iterator[Text]:
    yield Text(f"NEW {_title(finding)}", "bold red")
    yield Text(many_lines(finding.excerpt)) if finding.excerpt else _indented(finding.message, by=2)
    rows = {
        "case": listed(finding.spread or finding.cases, 1),
        "only with": "; ".join(finding.needs),
        **known_bug_rows(finding.known_bug),
        "identity": finding.identity,
        "rerun": finding.command,
    }
    yield from (labelled(label, one_line(value)) for label, value in rows.items() if value)
    yield from (_indented(note, "yellow", by=2) for note in finding.notes)


def _closing(document: GateReport) -> Iterator[Text]:
    for waiver in document.stale_waivers:
        state = (
            "matches no finding; remove it" if waiver.why == "unmatched" else f"ran out on {waiver.expires}"
        )
        yield Text(one_line(f"{waiver.key} {state}: {waiver.reason}"), "yellow")
    yield from (Text(one_line(note), "yellow") for note in document.notes)
    gaps = {
        gap.what for cell in document.cells for spec in cell.specs for gap in spec.gaps if not gap.allowed
    }
    if words := ", ".join(f'"{what}"' for what in sorted(gaps - {"error", "unfinished"})):
        yield Text(f"To pass with that untested, put in the gate file: allow = [{words}]", "dim")
    outcome, about = document.outcome, document.gate
    scope = f" ({about.part})" if about.part else ""
    scope += f" against {about.baseline}" if about.baseline else ""
    yield Text.assemble((outcome.upper(), f"bold {STYLES[outcome]}"), one_line(f"{scope}. {about.summary}"))
