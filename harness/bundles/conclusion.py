"""What a replay's report says of the bundle's own fault."""

import os
from dataclasses import replace

from specparity.backends import Counters
from specparity.bundles.loading import Bundle
from specparity.judging.outcomes import combine, why_unproven
from specparity.judging.verdicts import Outcome
from specparity.reporting.assembly import volume_of
from specparity.reporting.report import Report


def narrow(report: Report, bundle: Bundle) -> Report:
    """To the cases that had failed. The others are neighbours and history, with faults of their own."""
    failed = set(bundle._manifest.finding.cases)
    results = [
        result for result in report.results if not failed or (result.case and result.case.id in failed)
    ]
    findings = [
        finding
        for finding in report.findings
        if (any(result in results for result in finding.results) if failed else finding.kind == bundle.kind)
    ]
    others = sorted({finding.kind for finding in report.findings if finding not in findings})
    notes = [f"Besides, the cases show {', '.join(others)}; run them to see more."] if others else []
    return replace(report, results=tuple(results), findings=tuple(findings), notes=(*report.notes, *notes))


def shows_fault(report: Report, bundle: Bundle) -> bool:
    return any(finding.kind == bundle.kind for finding in report.findings)


def conclude(report: Report, bundle: Bundle, tries: int, doubt: str | None) -> Report:
    """`report` is narrowed. `doubt` is what the tries after the first have left."""
    fault, times = f"The bundle's {bundle.kind}", f" in {tries} tries" if tries > 1 else ""
    if shows_fault(report, bundle):
        outcome, conclusion = Outcome.FAIL, f"{fault} is still there."
    elif (
        doubt := _lacking_variables(bundle) or _doubt(report, bundle.kind) or doubt or bundle._manifest.doubt
    ):
        outcome, conclusion = (
            Outcome.INCONCLUSIVE,
            f"{fault} did not show{times}, but may not be gone. {doubt}",
        )
    else:
        outcome, conclusion = (
            Outcome.PASS,
            f"{fault} is gone" + (f": it did not show{times}." if times else "."),
        )
    specs = tuple(replace(summary, outcome=outcome, notes=()) for summary in report.specs)
    return replace(report, outcome=outcome, specs=specs, notes=(*report.notes, conclusion))


def _lacking_variables(bundle: Bundle) -> str | None:
    known = {*os.environ, *bundle._setup.env}
    names = ", ".join(name for name in bundle._manifest.withheld_variables if name not in known)
    return f"It was found with {names} set. Ask for the values, and export them." if names else None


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
    return why_unproven(own, volume_of(report.results))
