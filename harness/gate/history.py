"""Tells a finding from others across releases, and whether one of the baseline's is gone."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict

from specparity.gate.baseline import PastSpec
from specparity.gate.cells import Cell, Step
from specparity.gate.matrix import digest
from specparity.gate.records import Json, Record
from specparity.judging.verdicts import Outcome, Verdict
from specparity.specs import parse_spec

_IDENTITY_LENGTH = 12


def identity(cell: Cell, step: Step, finding: Json) -> str:
    """It holds no prompt, and neither the engine's name nor its version or interpreter."""
    spec = asdict(parse_spec(step.spec)) if step.name == step.spec else step.name
    where = cell.coordinates._replace(engine=None)
    return digest(where, spec, finding["kind"], finding["cause"])[:_IDENTITY_LENGTH]


def why_unchecked(finding: Json, step: Step, entry: Json, record: Record | None) -> str | None:
    """None if what showed the finding ran again and passed. `entry` is the spec's in the new report."""
    if record is None or record.report is None or not record.is_final:
        return "Its cases did not run."
    if not entry["accepted"]:
        return "No draft was accepted, so speculation was not tested."
    if step.source == "bundle":
        # It runs with settings of its own, and its cases can pass without showing that the fault is gone.
        if record.report["outcome"] != Outcome.PASS:
            return "Its bundle's replay did not show it to be gone."
    elif why := _why_settings_differ(finding, entry) or _why_not_looked_for(finding, record):
        return why
    if not finding["cases"]:
        return _why_check_unsure(finding, record)
    results = {result["case"]: result for result in record.report["results"]}
    if missing := [case for case in finding["cases"] if case not in results]:
        return (
            f"Its case {missing[0]} is not in the gate. Add it, or put the finding's bundle among `bundles`."
        )
    case = finding["case"]
    if case and record.cases.get(case.get("id")) != digest(case):
        return f"Its case {case.get('id')} has changed."
    return _why_not_passed(finding["kind"], finding["cases"], results)


def passed_before(cases: Sequence[str], past: PastSpec) -> list[str]:
    return [case for case in cases if past.results.get(case, {}).get("outcome") == Outcome.PASS]


def _why_not_passed(kind: str, cases: Sequence[str], results: Mapping[str, Json]) -> str | None:
    for case in cases:
        # A near-tie fails only under `strict`, and is not gone when that is turned off.
        if results[case]["outcome"] != Outcome.PASS or results[case]["verdict"] == kind:
            return f"Its case {case} is now {results[case]['verdict']}."
    return None


def _why_settings_differ(finding: Json, entry: Json) -> str | None:
    then = finding["found_with"]
    # A report holds only the smallest of a finding's cases.
    has_own_limit = len(finding["cases"]) == 1 and "max_tokens" in (finding["case"] or {})
    if not has_own_limit and then.get("max_tokens", entry["max_tokens"]) != entry["max_tokens"]:
        return "The gate's max_tokens has changed."
    if finding["kind"] != "acceptance" or "floor" not in finding["message"]:
        return None
    floor, now = then.get("min_acceptance"), entry["min_acceptance"]
    if floor is None and (said := re.search(r"floor of (\d+\.\d)%", finding["message"])):
        # A run's report has its floor only there, rounded.
        floor = (float(said[1]) - 0.05) / 100
    return "Its floor was lowered or removed." if now is None or now < (floor or 0) else None


def _why_not_looked_for(finding: Json, record: Record) -> str | None:
    """A case can pass without the look that showed its fault."""

    def covers(check: str) -> bool:
        return set(finding["cases"]) <= set(record.covered.get(check, ()))

    kind = finding["kind"]
    if kind == Verdict.LOGPROB_DRIFT and not (record.checks.get(kind) == Outcome.PASS and covers(kind)):
        return "Its logprobs were not shown to agree. `drift = true` compares them in every case."
    if finding["found_with"].get("rerun_dtype") and _has_near_ties(record) and not covers("sensitivity"):
        return "Its cases were not run again in float32, where it showed."
    return None


def _has_near_ties(record: Record) -> bool:
    results = record.report["results"] if record.report else ()
    return any(result["verdict"] == Verdict.NEAR_TIE or result["regret"] for result in results)


def _why_check_unsure(finding: Json, record: Record) -> str | None:
    kind = finding["kind"]
    if kind == "small_regrets" and not _has_near_ties(record):
        return None
    if kind != "acceptance":
        return None if record.checks.get(kind) == Outcome.PASS else f"The {kind} check did not pass."
    if record.checks.get(kind) not in (Outcome.PASS, Outcome.SKIPPED):
        return "The acceptance check did not pass."
    complete = all(case in record.cases for case in finding["found_with"].get("cases", ()))
    return None if complete else "Not all of its cases are in the gate."
