"""Compares a spec's acceptance with the baseline's, on the cases that both ran."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from specparity.backends import Counters
from specparity.cases.suites import is_aimed
from specparity.gate.baseline import PastSpec
from specparity.judging.acceptance import Comparison, compare_paired, compare_unpaired, measure
from specparity.judging.acceptance.intervals import TAIL
from specparity.judging.verdicts import Outcome
from specparity.reporting.schema import Drafts, ReportDoc, ResultDoc, SpeculativeDoc

# A case that only one side ran is taken to have drafted at most so many times its share of the output.
_DRAFTS_FOR_ITS_OUTPUT = 2
_Compare = Callable[..., Comparison]


def compare_acceptance(past: PastSpec, report: ReportDoc, *, margin: float, among: int) -> Comparison | str:
    """Or why they cannot be compared. `among` is how many comparisons the whole gate makes."""
    pairs = past.pair(report.results)
    # A wrong output has other drafts than a right one, and is a finding already.
    shared = [(old, new) for old, new in pairs if old.outcome is new.outcome is Outcome.PASS]
    if not shared:
        return "no case passed in both. Keep some of the baseline's cases in the gate"
    shared = [pair for pair in shared if not is_aimed(pair[1].case or "")] or shared
    own = [(_counters(old.speculative), _counters(new.speculative)) for old, new in shared]
    counted = [(before, after) for before, after in own if before and after]
    if any(before.accepted for before, _ in counted):
        return _judged(partial(compare_paired, counted), counted, margin, among)
    if counted:
        return "the baseline had no draft accepted in the cases that passed in both"
    before, after = _counters(past.drafts), _counters(report.specs[0] if report.specs else None)
    if before is None or after is None:
        return "the engine gives no draft counters"

    def of_totals(before: Counters, after: Counters) -> Comparison:
        compare = partial(compare_unpaired, measure([before]), measure([after]))
        return _judged(compare, [(before, after)], margin, among)

    if len(pairs) == len(past.results) == len(report.results):
        return of_totals(before, after)
    lowest_before, highest_before = _bounds(before, [old for old, _ in pairs], past.results)
    lowest_after, highest_after = _bounds(after, [new for _, new in pairs], report.results)
    allowance = "The engine counts only totals, so the rates allow for the cases that only one side ran."
    best, worst = of_totals(lowest_before, highest_after), of_totals(highest_before, lowest_after)
    for found, outcome in ((best, Outcome.FAIL), (worst, Outcome.PASS)):
        if found.outcome is outcome:
            return replace(found, message=f"{found.message} {allowance}")
    # Equal totals pass however few they are. So do those that may be equal, and at worst keep the margin.
    lowest, highest = worst.candidate.rate or 0, worst.baseline.rate or 0
    may_be_equal = (best.baseline.rate or 0) <= (best.candidate.rate or 0)
    if may_be_equal and lowest >= (1 - margin) * highest > 0:
        kept = f"On the same cases, acceptance went at worst from {highest:.1%} to {lowest:.1%}. {allowance}"
        return replace(worst, outcome=Outcome.PASS, message=kept, interval=None, data_factor=None)
    return (
        "the engine counts only totals, and the cases that only one side ran could hide a drop. "
        "Make a baseline with the present cases"
    )


def _judged(
    compare: _Compare, counted: Sequence[tuple[Counters, Counters]], margin: float, among: int
) -> Comparison:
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


def _bounds(total: Counters, shared: Sequence[ResultDoc], ran: Sequence[ResultDoc]) -> list[Counters]:
    """The counts of the shared cases, if the others had all their drafts accepted, and if they had none."""
    share = 1 - sum(map(_length, shared)) / sum(map(_length, ran))
    others = min(round(_DRAFTS_FOR_ITS_OUTPUT * share * total.drafted), max(total.drafted - 1, 0))
    drafted = total.drafted - others
    extremes = (max(total.accepted - others, 0), min(total.accepted, drafted))
    return [Counters(drafted=drafted, accepted=accepted) for accepted in extremes]


def _length(result: ResultDoc) -> int:
    return len(result.speculative.text or result.speculative.token_ids or ()) or 1


def _counters(counts: Drafts | SpeculativeDoc | None) -> Counters | None:
    if counts is None or counts.drafted is None:
        return None
    return Counters(drafted=counts.drafted, accepted=counts.accepted or 0)
