"""Whether a known finding has spread to cases that passed in the baseline, for more than chance."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from specparity.gate.baseline import PastSpec
from specparity.gate.records import Record, fails_by_chance
from specparity.judging.verdicts import Outcome, Verdict
from specparity.reporting.report import Finding, case_digest
from specparity.reporting.schema import FindingDoc, FindingKey, RecurrenceDoc, ResultDoc
from specparity.reporting.wording import listed

# Of a false alarm, for one finding. Seven cases that newly fail against none that newly passes reach it.
_CHANCE = 0.01
# A regret within so many tolerances can cross the line when only the rounding has changed.
_BORDERLINE = 2


class Watched(NamedTuple):
    """Which failures a step sends again."""

    known: Collection[FindingKey] = ()
    #: The cases that passed, by their digests, or by their ids where the baseline has none.
    passed: Collection[str | None] = ()

    def spread_of(self, finding: Finding) -> set[str]:
        cases = (result.case for result in finding.results if result.case and not fails_by_chance(result))
        return {case.id for case in cases if case.id in self.passed or case_digest(case) in self.passed}


class Spread(NamedTuple):
    #: Those that passed in the baseline, in the finding's order.
    cases: Sequence[str] = ()
    #: FAIL if that makes the finding new, and INCONCLUSIVE if it cannot be told.
    outcome: Outcome = Outcome.PASS
    why: str = ""

    @property
    def note(self) -> str:
        return f"It now shows in cases that passed in the baseline: {listed(self.cases)}. {self.why}".strip()


def watched_in(specs: Sequence[PastSpec]) -> Watched:
    known = {finding.key for spec in specs for finding in spec.findings}
    results = (result for spec in specs for result in spec.results if result.outcome is Outcome.PASS)
    return Watched(known, {result.case_digest or result.case for result in results} if known else ())


def judge_spread(finding: FindingDoc, record: Record, past: PastSpec) -> Spread:
    pairs, cases = past.pair(record.results), {case: place for place, case in enumerate(finding.cases)}
    failed_before = {case for old in past.findings if old.key == finding.key for case in old.cases}
    spread = [(old, new) for old, new in pairs if old.outcome is Outcome.PASS and new.case in cases]
    if not spread:
        return Spread()
    spread.sort(key=lambda pair: cases[str(pair[1].case)])
    failing = [new for old, new in spread if not _has_other_length(old, new)]
    passing = sum(old.case in failed_before and new.outcome is Outcome.PASS for old, new in pairs)
    clear = [new for new in failing if new.case not in record.by_chance and not _is_borderline(new)]
    tried = [result.recurrence for result in clear if result.recurrence and result.recurrence.tries]
    if _tail(len(failing), len(failing) + passing, 0.5) < _CHANCE:
        outcome = Outcome.FAIL
        why = f"{len(failing)} cases newly fail and {passing} newly pass, which chance does not explain."
    elif _is_steady(tried):
        outcome, why = Outcome.FAIL, "It came each time that the requests were sent again."
    elif clear and not tried and not passing and record.is_final:
        outcome, why = Outcome.FAIL, "Nothing shows that it comes and goes."
    elif clear and not tried:
        outcome = Outcome.INCONCLUSIVE
        why = "Run `gate` with this baseline, which sends them again to see whether that is chance."
    elif len(failing) < len(spread):
        outcome = Outcome.INCONCLUSIVE
        why = "Their outputs had other lengths there. Use the baseline's max_tokens, or a new baseline."
    else:
        outcome, why = Outcome.PASS, "Chance can explain that."
    return Spread([str(new.case) for _, new in spread], outcome, why)


def _has_other_length(old: ResultDoc, new: ResultDoc) -> bool:
    """An old fault can lie in the tokens that another max_tokens adds, or at its limit."""
    before, now = old.speculative.text, new.plain.text
    return bool(before and now and before != now and (before.startswith(now) or now.startswith(before)))


def _is_borderline(result: ResultDoc) -> bool:
    if result.verdict is Verdict.WRONG_TOKEN and result.regret is not None and result.tolerance:
        return result.regret <= _BORDERLINE * result.tolerance
    return result.verdict is Verdict.NEAR_TIE


def _is_steady(tried: Sequence[RecurrenceDoc]) -> bool:
    """Of many cases that fail now and then, one may fail every time by luck."""
    steady = [seen for seen in tried if seen.failures == seen.tries]
    unsteady = [seen for seen in tried if seen.failures < seen.tries]
    if not (steady and unsteady):
        return bool(steady)
    rate = sum(seen.failures for seen in unsteady) / sum(seen.tries for seen in unsteady)
    return _tail(len(steady), len(tried), rate ** min(seen.tries for seen in steady)) < _CHANCE


def _tail(hits: int, tries: int, chance: float) -> float:
    """The chance of at least so many hits."""
    from scipy.special import bdtrc

    return float(bdtrc(hits - 1, tries, chance)) if hits else 1.0
