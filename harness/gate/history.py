"""Tells a finding from others across releases, and whether one of the baseline's is gone."""

from dataclasses import asdict

from msgspec import UNSET

from specparity.gate.cells import Cell, GateStep
from specparity.gate.matrix import digest
from specparity.gate.records import Record
from specparity.judging.verdicts import Outcome, Verdict
from specparity.reporting.gate_schema import EarlierFinding
from specparity.reporting.schema import FindingKey
from specparity.specs import parse_spec

_IDENTITY_LENGTH = 12


def identity(cell: Cell, step: GateStep, key: FindingKey) -> str:
    """It holds no prompt, and neither the engine's name nor its version or interpreter."""
    spec = asdict(parse_spec(step.spec)) if step.name == step.spec else step.name
    return digest(cell.coordinates.on_any_engine, spec, *key)[:_IDENTITY_LENGTH]


def why_unchecked(finding: EarlierFinding, cell: Cell, step: GateStep, record: Record | None) -> str | None:
    """None if what showed the finding ran again and passed."""
    if record is None or record.report is None or not record.is_final:
        return "Its cases did not run."
    if not record.has_speculated:
        return "No draft was accepted, so speculation was not tested."
    if step.source == "parsers":
        # A parser that passes has one result, under its name, where one that fails has one for each fault.
        name = (finding.case or {}).get("prompt")
        passes = any(result.case == name and result.outcome is Outcome.PASS for result in record.results)
        return None if passes else f"{name} has not passed."
    if step.source == "bundle":
        # It runs with settings of its own, and its cases can pass without showing that the fault is gone.
        if record.report.outcome is not Outcome.PASS:
            return "Its bundle's replay did not show it to be gone."
    elif why := _why_settings_differ(finding, cell, step) or _why_not_looked_for(finding, record):
        return why
    return _why_not_passed(finding, record) if finding.cases else _why_check_unsure(finding, record)


def _why_not_passed(finding: EarlierFinding, record: Record) -> str | None:
    results = {result.case: result for result in record.results}
    if missing := [case for case in finding.cases if case not in results]:
        return (
            f"Its case {missing[0]} is not in the gate. Add it, or put the finding's bundle among `bundles`."
        )
    if finding.case and record.cases.get(name := str(finding.case.get("id"))) != digest(finding.case):
        return f"Its case {name} has changed."
    for result in (results[case] for case in finding.cases):
        # A near-tie fails only under `strict`, and is not gone when that is turned off.
        if result.outcome is not Outcome.PASS or result.verdict == finding.kind:
            return f"Its case {result.case} is now {result.verdict}."
    return None


def _why_settings_differ(finding: EarlierFinding, cell: Cell, step: GateStep) -> str | None:
    then = finding.found_with
    # A report holds only the smallest of a finding's cases.
    has_own_limit = len(finding.cases) == 1 and "max_tokens" in (finding.case or {})
    if not has_own_limit and then.max_tokens not in (UNSET, cell.config and cell.config.max_tokens):
        return "The gate's max_tokens has changed."
    floor = then.min_acceptance if finding.kind == "acceptance" else None
    if isinstance(floor, int | float) and (step.min_acceptance or 0) < floor:
        return "Its floor was lowered or removed."
    return None


def _why_not_looked_for(finding: EarlierFinding, record: Record) -> str | None:
    """A case can pass without the check that showed its fault."""

    def covers(check: str) -> bool:
        return set(finding.cases) <= set(record.covered.get(check, ()))

    kind = finding.kind
    if kind == Verdict.LOGPROB_DRIFT and not (record.checks.get(kind) is Outcome.PASS and covers(kind)):
        return "Its logprobs were not shown to agree. `drift = true` compares them in every case."
    if finding.found_with.rerun_dtype and _has_near_ties(record) and not covers("sensitivity"):
        return "Its cases were not run again in float32, where it showed."
    return None


def _has_near_ties(record: Record) -> bool:
    return any(result.verdict is Verdict.NEAR_TIE or result.regret for result in record.results)


def _why_check_unsure(finding: EarlierFinding, record: Record) -> str | None:
    kind = finding.kind
    if kind == "small_regrets" and not _has_near_ties(record):
        return None
    if kind != "acceptance":
        return None if record.checks.get(kind) is Outcome.PASS else f"The {kind} check did not pass."
    if record.checks.get(kind) not in (Outcome.PASS, Outcome.SKIPPED):
        return "The acceptance check did not pass."
    complete = all(case in record.cases for case in finding.found_with.cases or ())
    return None if complete else "Not all of its cases are in the gate."
