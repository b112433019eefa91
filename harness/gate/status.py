"""The gate's answer for one spec of one cell: which findings are new, and what is left untested."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from specparity.cases.case import Case
from specparity.gate import history
from specparity.gate.acceptance_drop import compare_acceptance
from specparity.gate.baseline import ACCEPTANCE_DROP, PastSpec
from specparity.gate.cells import Cell, GateStep
from specparity.gate.gate_file import Gate
from specparity.gate.policy import Waiver
from specparity.gate.records import NO_OUTPUT, Record, gap_record
from specparity.gate.selector import Place
from specparity.gate.spread import SMALL_REGRETS, Spread, judge_spread, more_near_ties
from specparity.judging.verdicts import Outcome, Verdict
from specparity.reporting.comparison import render_outputs
from specparity.reporting.gate_schema import (
    ComparisonDoc,
    EarlierFinding,
    FindingStatus,
    Gap,
    GateFinding,
    GateResult,
    GateSpec,
    UncheckedFinding,
    WaiverDoc,
)
from specparity.reporting.schema import FindingDoc, FindingKey, recast
from specparity.reporting.wording import listed
from specparity.runner.rerun import program, quote

_REFUSAL_ALLOWED = WaiverDoc(reason='The gate file allows "refused".')
# Under one of these, too many near-ties give no finding of their own.
_HIDE_NEAR_TIES = (Verdict.WRONG_TOKEN, Verdict.LOGPROB_DRIFT, SMALL_REGRETS)


@dataclass(frozen=True, kw_only=True)
class GatedSpec:
    """One spec of one cell, with all that its status depends on."""

    gate: Gate
    cell: Cell
    steps: Sequence[GateStep]
    records: Mapping[str, Record]
    past: PastSpec | None
    #: If the baseline lacks its results: why that may be a mistake, and not a spec that was added.
    why_no_past: str | None
    #: The folder of the journal and the bundles.
    out: Path

    @cached_property
    def ran(self) -> list[tuple[GateStep, Record]]:
        return [
            (step, self.records.get(step.key) or gap_record(step, "unfinished", "It has not run."))
            for step in self.steps
        ]

    @cached_property
    def main(self) -> Record | None:
        """Of its cases or its bundle. A search's figures are not compared, since its cases vary."""
        return next((record for step, record in self.ran if step.source != "fuzz"), None)

    @cached_property
    def place(self) -> Place:
        return self.cell.place(self.steps[0])

    @cached_property
    def allowed(self) -> set[str]:
        return {
            gap for rule in self.gate.allowances if rule.selector.matches(self.place) for gap in rule.gaps
        }

    def identity(self, key: FindingKey) -> str:
        return history.identity(self.cell, self.steps[0], key)

    def waivers(self, key: FindingKey) -> list[Waiver]:
        """The expired too."""
        place = {**self.place, "identity": [self.identity(key)], "kind": [key[0]], "cause": [key[1]]}
        return [waiver for waiver in self.gate.waivers if waiver.selector.matches(place)]


class SpecStatus(NamedTuple):
    spec: GateSpec
    results: Sequence[GateResult]
    findings: Sequence[GateFinding]
    fixed: Sequence[EarlierFinding]
    unchecked: Sequence[UncheckedFinding]
    #: Those whose finding showed, or could lie in what was left untested.
    needed_waivers: Sequence[Waiver]


def gate_status(gated: GatedSpec) -> SpecStatus:
    comparison, drops, uncompared = _compare_acceptance(gated)
    judged = [_with_status(gated, *found) for found in (*_gather(gated), *drops)]
    findings = [finding for finding, _ in judged]
    fixed, unchecked = _look_back(gated, findings)
    gaps = [gap for _, record in gated.ran for gap in record.gaps]
    gaps += [
        Gap("inconclusive", spread.note) for _, spread in judged if spread.outcome is Outcome.INCONCLUSIVE
    ]
    is_worse = any(finding.status == "new" for finding in findings)
    if not is_worse and not gated.gate.is_reference(gated.cell):
        gaps += [*_too_little_passed(gated), *_hidden_near_ties(gated)]
    if not any(gap.what == "refused" for gap in gaps):
        gaps += _newly_refused(gated)
    # Of a spec that tested nothing, one gap says enough.
    if not is_worse and (not gaps or _has_tested(gated)):
        gaps += uncompared
    gaps = list(dict.fromkeys(Gap(gap.what, gap.message, gap.what in gated.allowed) for gap in gaps))
    if is_worse:
        outcome = Outcome.FAIL
    elif not all(gap.allowed for gap in gaps):
        outcome = Outcome.INCONCLUSIVE
    else:
        outcome = Outcome.PASS if _has_tested(gated) else Outcome.SKIPPED
    results = [
        recast(GateResult, result, cell=gated.cell.id, spec=step.spec, source=step.source)
        for step, record in gated.ran
        for result in record.results
    ]
    needed = [waiver for finding in (*findings, *unchecked) for waiver in gated.waivers(finding.key)]
    needed += [w for w in gated.gate.waivers if any(w.may_lie_in(gap.what, gated.place) for gap in gaps)]
    return SpecStatus(
        _describe(gated, outcome, gaps, comparison), results, findings, fixed, unchecked, needed
    )


def _gather(gated: GatedSpec) -> list[tuple[GateStep, Record, FindingDoc]]:
    """A cause that both the cases and the search have met is one finding."""
    found: list[tuple[GateStep, Record, FindingDoc]] = []
    for step, record in gated.ran:
        earlier = {(finding.key, finding.known_bug): place for place, (_, _, finding) in enumerate(found)}
        for finding in (_with_way_back(gated, finding, record) for finding in record.findings):
            if (place := earlier.get((finding.key, finding.known_bug))) is None:
                varied = [f"Found with --spec {finding.spec}."] if finding.spec != step.spec else []
                found.append((step, record, _noting(finding, varied)))
            elif finding.bundle:
                first_step, first_record, first = found[place]
                first = _noting(first, [f"The search met it too: {finding.bundle}"])
                found[place] = first_step, first_record, first
    return found


def _noting(finding: FindingDoc, notes: Sequence[str]) -> FindingDoc:
    return recast(FindingDoc, finding, notes=[*finding.notes, *notes])


def _with_way_back(gated: GatedSpec, finding: FindingDoc, record: Record) -> FindingDoc:
    if finding.bundle and (bundle := gated.out / finding.bundle).is_dir():
        words = [*program(), "replay", str(bundle), *(["--python", record.python] if record.python else [])]
        return recast(FindingDoc, finding, bundle=str(bundle), command=" ".join(map(quote, words)))
    command, folder = finding.command, gated.cell.folder
    if command and folder != Path.cwd():
        command = f"(cd {quote(str(folder))} && {command})"
    return recast(FindingDoc, finding, bundle=None, command=command)


def _compare_acceptance(
    gated: GatedSpec,
) -> tuple[ComparisonDoc | None, list[tuple[GateStep, Record, FindingDoc]], list[Gap]]:
    past, record, step = gated.past, gated.main, gated.steps[0]
    if not (record and record.report and step.source == "cases"):
        return None, [], []
    # A baseline in which no case passed has no rate that could have dropped.
    if past and past.drafts.accepted and any(result.outcome is Outcome.PASS for result in past.results):
        gate = gated.gate
        found = compare_acceptance(past, record.report, margin=gate.acceptance_margin, among=gate.comparisons)
    elif gated.why_no_past:
        found = gated.why_no_past
    else:
        return None, [], []
    if isinstance(found, str):
        return None, [], [Gap("acceptance", f"Acceptance was not compared: {found}.")]
    drop = FindingDoc(kind=ACCEPTANCE_DROP, message=found.message)
    return (
        recast(ComparisonDoc, vars(found)),
        [(step, record, drop)] if found.outcome is Outcome.FAIL else [],
        [Gap("acceptance", found.message)] if found.outcome is Outcome.INCONCLUSIVE else [],
    )


def _with_status(
    gated: GatedSpec, step: GateStep, record: Record, finding: FindingDoc
) -> tuple[GateFinding, Spread]:
    waivers, past = gated.waivers(finding.key), gated.past
    waiver = next((waiver.document() for waiver in waivers if waiver.holds(date.today())), None)
    if waiver is None and finding.kind == Verdict.REFUSED and "refused" in gated.allowed:
        waiver = _REFUSAL_ALLOWED
    if waiver is None and (bug := finding.known_bug) and gated.gate.allow_known_bugs:
        waiver = WaiverDoc(reason=f"The known bug {bug.id} is allowed.")
        finding = recast(FindingDoc, finding, allowed=True)
    is_known = past is not None and any(old.key == finding.key for old in past.findings)
    spread = judge_spread(finding, record, past) if past and is_known and step.source != "fuzz" else Spread()
    notes = list(finding.notes)
    status: FindingStatus = "known" if is_known and spread.outcome is not Outcome.FAIL else "new"
    if waiver:
        status, spread = "waived", Spread(spread.cases, note=f"It has spread to {listed(spread.cases)}.")
    elif gated.gate.is_reference(gated.cell):
        status = "known"
    elif waivers:
        # Were it known instead, an expiry would never bite once the baseline had moved on.
        status = "new"
        notes.append(f"Its waiver ran out on {waivers[0].expires}.")
    return recast(
        GateFinding,
        finding,
        cell=gated.cell.id,
        spec=step.spec,
        source=step.source,
        identity=gated.identity(finding.key),
        status=status,
        waiver=waiver,
        excerpt=_excerpt(finding, record, spread),
        spread=spread.cases,
        notes=[*notes, spread.note] if spread.cases else notes,
    ), spread


def _excerpt(finding: FindingDoc, record: Record, spread: Spread) -> str | None:
    """Where it has spread, the smallest case may be the old fault's, so a new one is shown."""
    cases = (spread.cases if spread.outcome is Outcome.FAIL else finding.cases)[:1]
    own = (r for r in record.results if r.outcome is Outcome.FAIL and r.case in cases)
    if (result := next(own, None)) is None:
        return None
    is_smallest = finding.case and finding.case.get("id") == result.case
    return render_outputs(
        result, Case.from_dict(finding.case) if finding.case and is_smallest else None
    ).plain


def _look_back(
    gated: GatedSpec, findings: Sequence[GateFinding]
) -> tuple[list[EarlierFinding], list[UncheckedFinding]]:
    fixed, unchecked, seen = [], [], {finding.key for finding in findings}
    for old in gated.past.findings if gated.past else ():
        if old.key not in seen:
            seen.add(old.key)
            where = {"cell": gated.cell.id, "spec": gated.steps[0].spec, "identity": gated.identity(old.key)}
            if why := history.why_unchecked(old, gated.cell, gated.steps[0], gated.main):
                unchecked.append(recast(UncheckedFinding, old, **where, why=why))
            else:
                fixed.append(recast(EarlierFinding, old, **where))
    return fixed, unchecked


def _too_little_passed(gated: GatedSpec) -> Iterator[Gap]:
    """A finding that is known or waived is forgiven, but its cases have tested nothing."""
    for step, record in gated.ran:
        if step.source == "bundle" or not (record.report and record.findings and record.is_final):
            continue
        search, failing = record.report.search, {finding.kind for finding in record.findings}
        verdicts = Counter(search.verdicts if search else [r.verdict.value for r in record.results])
        lost = {verdict: verdicts[verdict] for verdict in NO_OUTPUT if verdict in failing}
        if 2 * sum(lost.values()) > verdicts.total():
            yield Gap(
                "refused" if list(lost) == [Verdict.REFUSED] else "inconclusive",
                f"{sum(lost.values())} of {verdicts.total()} cases gave no output ({', '.join(lost)}), so "
                "speculation was hardly tested. Leave those cases out, or this spec.",
            )
        elif (
            not search
            and gated.gate.allow_known_bugs
            and 2 * (struck := _struck_by_known_bugs(record)) > verdicts.total()
        ):
            yield Gap(
                "inconclusive",
                f"Known bugs struck {struck} of {verdicts.total()} cases, which leaves too few to show "
                "another fault. Use their workarounds, or leave those cases out.",
            )
        elif not search and not any(result.outcome is Outcome.PASS for result in record.results):
            yield Gap("inconclusive", "No case passed, so a further fault could not show. Add some that do.")


def _struck_by_known_bugs(record: Record) -> int:
    allowed = (finding for finding in record.findings if finding.known_bug)
    return len({case for f in allowed for case in f.cases or record.covered.get(f.kind, ())})


def _hidden_near_ties(gated: GatedSpec) -> Iterator[Gap]:
    """A change in rounding brings more near-ties too, so this is no finding."""
    if gated.main and any(f.kind in _HIDE_NEAR_TIES and not f.known_bug for f in gated.main.findings):
        ties = more_near_ties(gated.main, gated.past)
        if ties.cases:
            yield Gap(
                "inconclusive",
                f"{ties.note} Under a known or waived finding, lenient acceptance cannot be told from "
                "rounding. Run the cases that pass by themselves, and if they still do, make a new baseline.",
            )


def _newly_refused(gated: GatedSpec) -> list[Gap]:
    pairs = gated.past.pair(gated.main.results) if gated.past and gated.main else ()
    lost = [
        str(new.case) for old, new in pairs if (old.outcome, new.outcome) == (Outcome.PASS, Outcome.SKIPPED)
    ]
    message = f"The engine now refuses cases that passed in the baseline: {listed(lost)}."
    return [Gap("refused", message)] if lost else []


def _has_tested(gated: GatedSpec) -> bool:
    """Whether anything passed with drafts accepted. A replay asks one question, and any answer will do."""
    for step, record in gated.ran:
        if (report := record.report) is None:
            continue
        passed = Outcome.PASS in (report.outcome, *(result.outcome for result in report.results))
        if not record.gaps if step.source == "bundle" else passed and record.has_speculated:
            return True
    return False


def _describe(
    gated: GatedSpec, outcome: Outcome, gaps: Sequence[Gap], found: ComparisonDoc | None
) -> GateSpec:
    step, config = gated.steps[0], gated.cell.config
    reports = [record.report for _, record in gated.ran if record.report]
    summaries = [summary for report in reports for summary in report.specs]
    notes = [note for part in (*(s.notes for s in summaries), *(r.notes for r in reports)) for note in part]
    return recast(
        GateSpec,
        summaries[0] if summaries else dict.fromkeys(("model", "drafted", "accepted", "acceptance")),
        spec=step.spec,
        name=step.name,
        outcome=outcome,
        suites=step.suites,
        max_tokens=config.max_tokens if config else None,
        min_acceptance=step.min_acceptance,
        notes=[note for note in dict.fromkeys(notes) if not any(note in gap.message for gap in gaps)],
        noise=reports[0].noise if reports else None,
        search=next((report.search for report in reports if report.search), None),
        baseline=gated.past.drafts if gated.past else None,
        comparison=found,
        gaps=gaps,
    )
