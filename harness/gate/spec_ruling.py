"""The gate's ruling on one spec of one cell."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from specparity.gate import history
from specparity.gate.acceptance_drop import compare_acceptance
from specparity.gate.baseline import ACCEPTANCE_DROP, PastSpec
from specparity.gate.cells import Cell, Step
from specparity.gate.gate_file import Gate
from specparity.gate.policy import Waiver
from specparity.gate.records import Json, Record, gap_record
from specparity.judging.verdicts import Outcome
from specparity.reporting.report import Finding
from specparity.runner.rerun import program, quote

_MOST_NAMES = 3


@dataclass(frozen=True, kw_only=True)
class Context:
    gate: Gate
    records: Mapping[str, Record]
    #: The folder of the journal and the bundles.
    out: Path
    today: date
    #: How many rates the whole gate compares.
    comparisons: int


class SpecRuling:
    def __init__(self, context: Context, cell: Cell, steps: Sequence[Step], past: PastSpec | None) -> None:
        self._context, self._cell, self._past = context, cell, past
        self._step = steps[0]
        self._records = [
            (step, context.records.get(step.key) or gap_record(step, "unfinished", "It has not run."))
            for step in steps
        ]
        #: Of its cases or its bundle. A search's figures are not compared, since its cases vary.
        self._main = next((record for step, record in self._records if step.source != "fuzz"), None)
        self._gaps = [gap for _, record in self._records for gap in record.gaps]
        #: Those that matched a finding, the expired too.
        self.waivers: list[Waiver] = []
        self.entry = self._entry()
        self.results = [
            result | self._origin(step)
            for step, record in self._records
            for result in (record.report["results"] if record.report else ())
        ]
        self.findings = [self._with_status(finding) for finding in self._gather()]
        self.fixed: list[Json] = []
        self.unchecked: list[Json] = []
        self._look_back()
        self._conclude()

    def may_need(self, waiver: Waiver) -> bool:
        """Whether the waiver's finding could lie in what this spec left untested."""
        if any(self._covers(waiver, finding) for finding in self.unchecked):
            return True
        place = self._cell.place(self._step)
        return any(waiver.may_lie_in(gap["what"], place) for gap in self._gaps)

    def _covers(self, waiver: Waiver, finding: Json) -> bool:
        identity = history.identity(self._cell, self._step, finding)
        own = {"identity": [identity], "kind": [finding["kind"]], "cause": [finding["cause"]]}
        return waiver.selector.matches({**self._cell.place(self._step), **own})

    def _origin(self, step: Step) -> Json:
        return {"cell": self._cell.id, "spec": step.spec, "source": step.source}

    def _entry(self) -> Json:
        reports = [record.report for _, record in self._records if record.report]
        summaries = [summary for report in reports for summary in report["specs"]]
        config, past = self._cell.config, self._past
        return {
            **dict.fromkeys(("drafted", "accepted", "acceptance")),
            **(summaries[0] if summaries else {}),
            "spec": self._step.spec,
            "name": self._step.name,
            "suites": list(self._step.suites),
            "max_tokens": config.max_tokens if config else None,
            "min_acceptance": self._step.min_acceptance,
            "notes": list(dict.fromkeys(note for part in (*summaries, *reports) for note in part["notes"])),
            "noise": reports[0]["noise"] if reports else None,
            "search": next((report["search"] for report in reports if report["search"]), None),
            "baseline": past
            and {"engine_version": past.engine_version}
            | {key: past.entry.get(key) for key in ("drafted", "accepted", "acceptance")},
            "comparison": None,
        }

    def _gather(self) -> list[Json]:
        """A cause that both the cases and the search have met is one finding."""
        found: dict[tuple[str, str], Json] = {}
        for step, record in self._records:
            for finding in record.findings:
                varied = [f"Found with --spec {finding['spec']}."] if finding["spec"] != step.spec else []
                own = {"notes": [*finding["notes"], *varied], **self._way_back(finding, record)}
                first = found.setdefault(
                    (finding["kind"], finding["cause"]), finding | own | self._origin(step)
                )
                if own["bundle"] not in (None, first["bundle"]):
                    first["notes"].append(f"The search met it too: {own['bundle']}")
        return [*found.values(), *self._compare_acceptance()]

    def _way_back(self, finding: Json, record: Record) -> Json:
        if finding["bundle"] is None:
            return {"bundle": None, "command": finding["command"] and self._from_folder(finding["command"])}
        bundle = str(self._context.out / finding["bundle"])
        words = [*program(), "replay", bundle, *(["--python", record.python] if record.python else [])]
        return {"bundle": bundle, "command": " ".join(map(quote, words))}

    def _from_folder(self, command: str) -> str:
        folder = self._cell.folder
        return command if folder == Path.cwd() else f"(cd {quote(str(folder))} && {command})"

    def _compare_acceptance(self) -> Iterator[Json]:
        report, gate = self._main and self._main.report, self._context.gate
        if not (report and self._past and self._past.results) or self._step.source != "cases":
            return
        found = compare_acceptance(
            self._past, report, margin=gate.acceptance_margin, among=self._context.comparisons
        )
        if found is None:
            if self.entry["drafted"]:
                self.entry["notes"].append(
                    "Acceptance was not compared: no case with accepted drafts passed in both."
                )
            return
        self.entry["comparison"] = found.to_dict()
        if found.outcome is Outcome.INCONCLUSIVE:
            self._gaps.append({"what": "acceptance", "message": found.message})
        if found.outcome is Outcome.FAIL:
            drop = Finding(
                kind=ACCEPTANCE_DROP,
                message=found.message,
                symptoms=(),
                spec=None,
                results=(),
                case=None,
                command=None,
            )
            yield drop.to_dict() | {"excerpt": None} | self._origin(self._step)

    def _with_status(self, finding: Json) -> Json:
        gate = self._context.gate
        identity = history.identity(self._cell, self._step, finding)
        waivers = [waiver for waiver in gate.waivers if self._covers(waiver, finding)]
        self.waivers += waivers
        waiver = next((waiver for waiver in waivers if waiver.holds(self._context.today)), None)
        notes, status = list(finding["notes"]), "new"
        if waiver:
            status = "waived"
        elif gate.baseline_engine is not None and gate.baseline_engine == self._cell.coordinates.engine:
            status = "known"
        elif waivers:
            # Were it known instead, an expiry would never bite once the baseline had moved on.
            notes.append(f"Its waiver ran out on {waivers[0].expires}.")
        elif self._past and any(_is_same(finding, old) for old in self._past.findings):
            status = "known"
        cases = history.passed_before(finding["cases"], self._past) if self._past and status != "new" else []
        if cases:
            notes.append(f"It now shows in cases that passed in the baseline: {_names(cases)}.")
        ruling = {"identity": identity, "status": status, "waiver": waiver and waiver.to_dict()}
        return finding | ruling | {"notes": notes, "spread": cases}

    def _look_back(self) -> None:
        if (past := self._past) is None:
            return
        seen = list(self.findings)
        for old in past.findings:
            if not any(_is_same(old, finding) for finding in seen):
                seen.append(old)
                identity = history.identity(self._cell, self._step, old)
                shown = old | {"cell": self._cell.id, "spec": self._step.spec, "identity": identity}
                if why := history.why_unchecked(old, self._step, self.entry, self._main):
                    self.unchecked.append(shown | {"why": why})
                else:
                    self.fixed.append(shown)
        refused = [result for result in self.results if result["outcome"] == Outcome.SKIPPED]
        cases = [result["case"] for result in refused if result["source"] != "fuzz"]
        lost = history.passed_before(cases, past)
        if lost and not any(gap["what"] == "refused" for gap in self._gaps):
            message = f"The engine now refuses cases that passed in the baseline: {_names(lost)}."
            self._gaps.append({"what": "refused", "message": message})

    def _conclude(self) -> None:
        place = self._cell.place(self._step)
        allowed = {
            gap for rule in self._context.gate.allowances if rule.selector.matches(place) for gap in rule.gaps
        }
        unique = {(gap["what"], gap["message"]): gap for gap in self._gaps}.values()
        gaps: list[Json] = [{**gap, "allowed": gap["what"] in allowed} for gap in unique]
        tested = self.findings or any(_has_tested(*pair) for pair in self._records)
        if any(finding["status"] == "new" for finding in self.findings):
            outcome = Outcome.FAIL
        elif not all(gap["allowed"] for gap in gaps):
            outcome = Outcome.INCONCLUSIVE
        else:
            outcome = Outcome.PASS if tested else Outcome.SKIPPED
        notes = [note for note in self.entry["notes"] if not any(note in gap["message"] for gap in gaps)]
        self.entry |= {"outcome": outcome.value, "gaps": gaps, "notes": notes}


def _has_tested(step: Step, record: Record) -> bool:
    """A replay asks one question, and its cases can pass without answering it."""
    return record.tested and not (step.source == "bundle" and record.gaps)


def _is_same(one: Json, other: Json) -> bool:
    return (one["kind"], one["cause"]) == (other["kind"], other["cause"])


def _names(cases: Sequence[str]) -> str:
    more = f" and {len(cases) - _MOST_NAMES} more" if len(cases) > _MOST_NAMES else ""
    return ", ".join(cases[:_MOST_NAMES]) + more
