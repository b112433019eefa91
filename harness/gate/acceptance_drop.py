"""Compares a spec's acceptance with the baseline's, on the cases that both ran."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from specparity.backends import Counters
from specparity.gate.baseline import PastSpec
from specparity.gate.records import Json
from specparity.judging.acceptance import Comparison, compare_paired, compare_unpaired, measure
from specparity.judging.acceptance.intervals import TAIL
from specparity.judging.verdicts import Outcome


def compare_acceptance(past: PastSpec, report: Json, *, margin: float, among: int) -> Comparison | None:
    """None if the two have nothing in common. `among` is how many comparisons the whole gate makes."""
    results = {
        result["case"]: {"outcome": result["outcome"], **result["speculative"]}
        for result in report["results"]
    }
    # A wrong output has other drafts than a right one, and is a finding already.
    shared = [case for case in results if _passed(results, case) and _passed(past.results, case)]
    pairs = [(_counters(past.results[case]), _counters(results[case])) for case in shared]
    counted = [(before, after) for before, after in pairs if before and after]
    compare: Callable[..., Comparison]
    if counted:
        compare = partial(compare_paired, counted)
    elif shared and results.keys() == past.results.keys():
        # The engine counts only totals.
        before, after = _counters(past.entry), _counters(report["specs"][0])
        if before is None or after is None:
            return None
        counted, compare = [(before, after)], partial(compare_unpaired, measure([before]), measure([after]))
    else:
        return None
    if not any(before.accepted for before, _ in counted):
        return None
    found = compare(margin=margin)
    if all(before == after for before, after in counted):
        same = f"Acceptance is the same as the baseline's on the same cases: {found.candidate.rate or 0:.1%}."
        return replace(found, outcome=Outcome.PASS, message=same, difference=0.0, data_factor=None)
    if not found.candidate.drafted:
        lost = (
            f"The baseline had {found.baseline.accepted:,} drafted tokens accepted, and now none is drafted."
        )
        return replace(found, message=lost)
    # A large matrix must not raise more false alarms than a single cell does.
    return compare(margin=margin, tail=TAIL / among) if found.outcome is Outcome.FAIL else found


def _passed(results: Mapping[str, Json], case: str) -> bool:
    return case in results and results[case]["outcome"] == Outcome.PASS


def _counters(counts: Json) -> Counters | None:
    if counts.get("drafted") is None:
        return None
    return Counters(drafted=counts["drafted"], accepted=counts["accepted"] or 0)
