"""One shape for the documents of all commands: a run is a gate with a cell for each model."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from specparity.cases.case import Case
from specparity.judging.families import describe_family
from specparity.judging.outcomes import combine
from specparity.judging.verdicts import Outcome
from specparity.reporting.comparison import labelled, render_outputs
from specparity.reporting.coverage import describe_gaps, merge_coverage
from specparity.reporting.escaping import one_line
from specparity.reporting.gate_schema import EarlierFinding, GateFinding, GateReport, GateResult, GateSpec
from specparity.reporting.schema import (
    DecisionRow,
    FindingDoc,
    ReportDoc,
    ResultDoc,
    SetupDoc,
    SpecDoc,
    recast,
)
from specparity.reporting.wording import counted, known_bug_rows, verdict_counts

#: The order in which a reader wants them.
WORST_FIRST = (Outcome.FAIL, Outcome.INCONCLUSIVE, Outcome.SKIPPED, Outcome.PASS)
_STATUSES = ("new", None, "known", "waived")


@dataclass(eq=False)
class CellView:
    name: str
    setup: SetupDoc | None
    notes: Sequence[str] = ()

    @property
    def engine(self) -> str:
        return " ".join(filter(None, (self.setup.backend, self.setup.release))) if self.setup else ""


@dataclass(eq=False)
class SpecView:
    """One spec in one cell."""

    cell: CellView
    name: str
    #: None for a diff, and for the variants that a search has tried.
    spec: SpecDoc | None
    results: list[ResultDoc] = field(default_factory=list)
    findings: list["FindingView"] = field(default_factory=list)

    @property
    def path(self) -> str:
        return f"{self.cell.name} / {self.name}"

    @cached_property
    def outcome(self) -> Outcome:
        if self.spec:
            return self.spec.outcome
        return Outcome.FAIL if self.findings else combine({result.outcome for result in self.results})

    @property
    def doubts(self) -> list[str]:
        """What was not tested, or could not be told."""
        notes = self.spec.notes if self.spec else ()
        if isinstance(self.spec, GateSpec) and self.spec.gaps:
            return [*(gap.message + (" (allowed)" if gap.allowed else "") for gap in self.spec.gaps), *notes]
        unsettled = (r for r in self.results if r.outcome in (Outcome.INCONCLUSIVE, Outcome.SKIPPED))
        reasons = Counter((result.verdict, result.message) for result in unsettled)
        return [*notes, *(f"{count} {verdict}: {why}" for (verdict, why), count in reasons.most_common(3))]

    @property
    def tally(self) -> str:
        """Such as "1 new finding; 7 identical, 1 overrun"."""
        statuses = Counter(view.status for view in self.findings if view.status)
        findings = ", ".join(counted(count, f"{status} finding") for status, count in statuses.items())
        checks = ", ".join(view.finding.kind for view in self.findings if not view.results)
        return "; ".join(filter(None, (findings or checks, verdict_counts(self.results))))

    @property
    def rate(self) -> float | None:
        return self.spec.rate if self.spec else None

    @property
    def baseline_rate(self) -> float | None:
        return self.spec.baseline.rate if isinstance(self.spec, GateSpec) and self.spec.baseline else None


@dataclass(eq=False)
class FindingView:
    finding: FindingDoc
    entry: SpecView
    #: The smallest case first. Empty for a check of a whole spec.
    results: list[ResultDoc]

    @property
    def status(self) -> str | None:
        return _status(self.finding)

    @property
    def excuse(self) -> str | None:
        """Why it does not fail a gate or a run."""
        if self.finding.allowed and (bug := self.finding.known_bug):
            return f"Allowed as the known bug {bug.id}."
        if isinstance(self.finding, GateFinding) and self.status == "waived" and self.finding.waiver:
            until = f" until {self.finding.waiver.expires}" if self.finding.waiver.expires else ""
            return f"Waived{until}: {self.finding.waiver.reason}"
        return "Known: the baseline has it too." if self.status == "known" else None

    @property
    def known_bug(self) -> dict[str, str]:
        return known_bug_rows(self.finding.known_bug)

    def excerpt(self, result: ResultDoc | None = None) -> str:
        """Of one of its results, by default the smallest, as a terminal shows it, but for the way back."""
        finding = self.finding
        if not self.results:
            return finding.message
        result = result or self.results[0]
        case = Case.from_dict(finding.case) if finding.case and result is self.results[0] else None
        rows = [render_outputs(result, case), *(labelled("clue", one_line(clue)) for clue in finding.clues)]
        if finding.where:
            rows.append(labelled("where", one_line(finding.where)))
        if finding.family and not finding.stage:
            rows.append(labelled("likely cause", one_line(describe_family(finding.family))))
        if finding.needs:
            rows.append(labelled("only with", "; ".join(finding.needs)))
        return "\n".join(line.removeprefix("  ") for row in rows for line in row.plain.split("\n"))


class Overview:
    def __init__(self, document: ReportDoc) -> None:
        self.document, self.outcome = document, document.outcome
        self.gate = document if isinstance(document, GateReport) else None
        self.cells: dict[str | None, CellView] = {}
        self.entries: list[SpecView] = []
        self._entries: dict[tuple[CellView, str | None], SpecView] = {}
        for cell in self.gate.cells if self.gate else ():
            self.cells[cell.id] = CellView(cell.id, cell.setup, cell.notes)
            for own in cell.specs:
                self._add(SpecView(self.cells[cell.id], own.name, own), own.spec)
        for spec in document.specs:
            self._add(SpecView(self._cell(spec.model), spec.spec, spec), spec.spec)
        failing: dict[object, list[ResultDoc]] = defaultdict(list)
        for result in document.results:
            entry, source = self._place(result)
            entry.results.append(result)
            if result.outcome is Outcome.FAIL:
                failing[entry, source, result.case, result.verdict.value].append(result)
        self.findings: list[FindingView] = []
        for finding in sorted(document.findings, key=lambda item: _STATUSES.index(_status(item))):
            entry, source = self._place(finding)
            cases: Iterable[str | None] = dict.fromkeys(finding.cases) or [None]
            shown = [result for case in cases for result in failing[entry, source, case, finding.kind]]
            self.findings.append(FindingView(finding, entry, shown))
            entry.findings.append(self.findings[-1])
        self.worst_first = sorted(self.entries, key=lambda entry: WORST_FIRST.index(entry.outcome))

    @property
    def subject(self) -> str:
        """What was tested, in a few words."""
        if self.gate:
            about = self.gate.gate
            name = f"{about.file} against {about.baseline}" if about.baseline else about.file
            return f"{name}, {about.part}" if about.part else name
        if (setup := self.document.setup) is None:
            return ""
        return ", ".join(filter(None, (CellView("", setup).engine, setup.model, setup.dtype, setup.device)))

    @property
    def summary(self) -> str:
        if self.gate:
            return self.gate.gate.summary
        results, search = self.document.results, self.document.search
        findings = counted(len(self.findings), "finding") if self.findings else "No findings"
        if search and search.verdicts:
            return (
                f"{findings} in {counted(sum(search.verdicts.values()), 'case')} ({len(results):,} listed)."
            )
        return f"{findings}; {verdict_counts(results) or 'no results'}."

    def decision_row(self, entry: SpecView) -> DecisionRow:
        return self._rows.get((entry.cell, entry.name)) or DecisionRow(
            spec=entry.name, outcome=entry.outcome, acceptance=entry.rate
        )

    @cached_property
    def _rows(self) -> dict[tuple[CellView | None, str], DecisionRow]:
        decisions = self.document.decisions
        return {(self.cells.get(own.model), row.spec): row for own in decisions for row in own.rows}

    def title(self, entry: SpecView) -> str:
        """A run on one model need not repeat its name."""
        return entry.path if self.gate or len(self.cells) > 1 else entry.name

    def lists(self) -> Iterator[tuple[str, list[tuple[str, str]]]]:
        """The lists beside the findings: a heading, then what each item is and what to know of it."""
        doubts = [(self.title(entry), doubt) for entry in self.worst_first for doubt in entry.doubts]
        lists = {"Gaps and notes": doubts + [(c.name, note) for c in self.cells.values() for note in c.notes]}
        if coverage := merge_coverage((self.title(e), e.spec.coverage) for e in self.entries if e.spec):
            tested = [(counted(len(coverage.tested), "trigger"), ", ".join(coverage.tested))]
            lists |= {
                "Tested": tested if coverage.tested else [],
                "Not tested": list(describe_gaps(coverage)),
            }
        if gate := self.gate:
            lists |= {
                "Fixed since the baseline": [(_lead(item), item.message) for item in gate.fixed],
                "In the baseline, and not checked": [(_lead(item), item.why) for item in gate.unchecked],
                "Stale waivers": [(f"{item.key}, {item.why}", item.reason) for item in gate.stale_waivers],
            }
        return ((heading, items) for heading, items in lists.items() if items)

    def _cell(self, name: str | None) -> CellView:
        if name not in self.cells:
            setup = self.document.setup
            setup = setup and recast(SetupDoc, setup, model=name or setup.model)
            self.cells[name] = CellView(
                (setup.model or setup.backend) if setup else name or "specparity", setup
            )
        return self.cells[name]

    def _place(self, item: ResultDoc | FindingDoc) -> tuple[SpecView, str | None]:
        """With its source in a gate, where a case and a search can have one id."""
        name, source = (item.cell, item.source) if isinstance(item, _OF_A_GATE) else (item.model, None)
        cell = self._cell(name)
        if (cell, item.spec) not in self._entries:
            self._add(SpecView(cell, item.spec or "outputs", None), item.spec)
        return self._entries[cell, item.spec], source

    def _add(self, entry: SpecView, label: str | None) -> None:
        self.entries.append(entry)
        self._entries.setdefault((entry.cell, label), entry)


_OF_A_GATE = (GateResult, GateFinding)


def _status(finding: FindingDoc) -> str | None:
    return finding.status if isinstance(finding, GateFinding) else None


def _lead(item: EarlierFinding) -> str:
    return f"{item.kind} in {item.cell} / {item.spec}"
