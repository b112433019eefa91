"""What a replay's report says of the bundle's own fault."""

from collections.abc import Collection
from dataclasses import replace

from specparity.backends import Counters
from specparity.judging.outcomes import combine, why_unproven
from specparity.judging.verdicts import Outcome
from specparity.reporting.report import Report


def conclude(report: Report, kind: str, failed: Collection[str]) -> Report:
    """`failed` are the ids of the cases that showed it, and none for a check of the whole spec.

    The other cases are there as neighbours and history, so their faults are another matter.
    """
    results = [
        result for result in report.results if not failed or (result.case and result.case.id in failed)
    ]
    findings = [
        finding
        for finding in report.findings
        if (any(result in results for result in finding.results) if failed else finding.kind == kind)
    ]
    others = sorted({finding.kind for finding in report.findings if finding not in findings})
    notes = [f"Besides, the cases show {', '.join(others)}; run them to see more."] if others else []
    report = replace(report, results=tuple(results), findings=tuple(findings))
    outcome, conclusion = _outcome(report, kind)
    specs = tuple(replace(summary, outcome=outcome, notes=()) for summary in report.specs)
    return replace(report, outcome=outcome, specs=specs, notes=(*report.notes, *notes, conclusion))


def _outcome(report: Report, kind: str) -> tuple[Outcome, str]:
    if any(finding.kind == kind for finding in report.findings):
        return Outcome.FAIL, f"The bundle's {kind} is still there."
    if doubt := _doubt(report, kind):
        return Outcome.INCONCLUSIVE, f"The bundle's {kind} did not show, but may not be gone. {doubt}"
    return Outcome.PASS, f"The bundle's {kind} is gone."


def _doubt(report: Report, kind: str) -> str | None:
    (summary,) = report.specs
    check = next((check for check in summary.checks if check.name == kind), None)
    if report.findings:
        return "The case fails in another way."
    if check and check.outcome is Outcome.INCONCLUSIVE:
        return check.message
    if combine([result.outcome for result in report.results]) is not Outcome.PASS:
        return "Not every case passed."
    own = Counters.total(result.speculative.counters for result in report.results)
    if own is None and summary.drafted is not None:
        own = Counters(drafted=summary.drafted, accepted=summary.accepted or 0)
    return why_unproven(own)
