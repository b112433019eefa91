"""Whether a known finding has spread to cases that did not fail in the baseline, for more than chance."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from specparity.gate.baseline import PastSpec
from specparity.gate.records import Record, fails_by_chance
from specparity.judging.verdicts import Outcome, Verdict
from specparity.reporting.report import Finding, case_digest
from specparity.reporting.schema import FindingDoc, FindingKey, RecurrenceDoc, ResultDoc, recast
from specparity.reporting.wording import listed

SMALL_REGRETS = "small_regrets"
# Of a false alarm, for one finding. Seven cases that newly fail against none that newly passes reach it.
_CHANCE = 0.01
# What is less likely than this, but not unlikely enough, is a gap.
_DOUBT = 0.025
# A regret within so many tolerances can cross the line when only the rounding has changed.
_BORDERLINE = 2


class Watched(NamedTuple):
    """Which failures a step sends again."""

    known: Collection[FindingKey] = ()
    #: The cases that passed, by their digests, or by their ids where the baseline has none.
    passed: Collection[str | None] = ()

    def split(self, finding: Finding) -> tuple[list[str], list[str]]:
        """Its cases that are worth sending again: those that passed in the baseline, and the others."""
        cases = [result.case for result in finding.results if result.case and not fails_by_chance(result)]
        spread = [case.id for case in cases if case.id in self.passed or case_digest(case) in self.passed]
        return spread, [case.id for case in cases if case.id not in spread]


class Spread(NamedTuple):
    cases: Sequence[str] = ()
    #: FAIL if that makes the finding new, and INCONCLUSIVE if it cannot be told.
    outcome: Outcome = Outcome.PASS
    note: str = ""


class Changes(NamedTuple):
    """Of one finding, in the cases that both sides ran."""

    cases: int
    newly_failing: int
    newly_passing: int
    still_failing: int
    #: Of the cases that were sent again: those that newly fail, and those that still do.
    new_repeats: Sequence[RecurrenceDoc]
    old_repeats: Sequence[RecurrenceDoc]


def watched_in(specs: Sequence[PastSpec]) -> Watched:
    known = {finding.key for spec in specs for finding in spec.findings}
    results = (result for spec in specs for result in spec.results if result.outcome is Outcome.PASS)
    return Watched(known, {result.case_digest or result.case for result in results} if known else ())


def judge_spread(finding: FindingDoc, record: Record, past: PastSpec) -> Spread:
    if finding.kind == SMALL_REGRETS:
        return more_near_ties(record, past)
    # Which findings of one key a case falls into is a matter of statistics, so they are weighed together.
    alike = [case for other in record.findings if other.key == finding.key for case in other.cases]
    whole = _spread_of(
        recast(FindingDoc, finding, cases=[*dict.fromkeys([*finding.cases, *alike])]), record, past
    )
    own = [case for case in whole.cases if case in finding.cases]
    return whole._replace(cases=own) if own else Spread()


def _spread_of(finding: FindingDoc, record: Record, past: PastSpec) -> Spread:
    pairs = past.pair(record.results)
    named = {case for old in past.findings if old.key == finding.key for case in old.cases}
    before = {old.case for old in past.results if old.case in named and old.outcome is Outcome.FAIL}
    paired = {new.case for _, new in pairs}
    parts = [
        _in_shared_cases(finding, record, pairs, before),
        _in_added_cases(finding, [new for new in record.results if new.case not in paired], past, before),
    ]
    parts.sort(key=lambda part: (Outcome.FAIL, Outcome.INCONCLUSIVE, Outcome.PASS).index(part.outcome))
    cases = [case for part in parts for case in part.cases]
    return Spread(cases, parts[0].outcome, " ".join(part.note for part in parts if part.cases))


def more_near_ties(record: Record, past: PastSpec | None) -> Spread:
    """Stands in for the pooling of near-ties, which a wrong token turns off and a known finding forgives."""
    if past and (pairs := past.pair(record.results)):
        moves = [((old.verdict, new.verdict), str(new.case)) for old, new in pairs]
        tied = [case for move, case in moves if move == (Verdict.IDENTICAL, Verdict.NEAR_TIE)]
        others = sum(move == (Verdict.NEAR_TIE, Verdict.IDENTICAL) for move, _ in moves)
        note = f"{len(tied)} cases went from identical to a near-tie, and {others} the other way."
    else:
        tied = [str(result.case) for result in record.results if result.verdict is Verdict.NEAR_TIE]
        others = sum(result.verdict is Verdict.IDENTICAL for result in record.results)
        note = f"{len(tied)} cases are near-ties and {others} identical, and no baseline has them."
    return Spread(tied, Outcome.FAIL, note) if _sign_test(len(tied), others) < _CHANCE else Spread()


def weigh(seen: Changes) -> tuple[Outcome, str]:
    repeats, failed_before = [*seen.new_repeats, *seen.old_repeats], seen.still_failing + seen.newly_passing
    failures, tries = _total(seen.new_repeats)
    by_signs = _sign_test(seen.newly_failing, seen.newly_passing)
    # A fault may strike only some cases, so its earlier rate is taken from those that it has struck.
    by_rate = _exceeds((failures, tries), (failed_before, failed_before + seen.newly_failing))
    by_steadiness = _luck_of_steady_case(seen)
    counts = f"Newly failing: {seen.newly_failing}; newly passing: {seen.newly_passing}"
    counts += f"; failures when sent again: {failures} of {tries}." if tries else "."
    if (chance := min(by_signs, by_rate, by_steadiness)) < _CHANCE:
        return Outcome.FAIL, f"{counts} Chance does not explain that."
    comes_and_goes = seen.newly_passing or not all(map(_is_steady, seen.old_repeats))
    if chance < _DOUBT or not comes_and_goes or (tries and all(map(_is_steady, repeats))):
        return Outcome.INCONCLUSIVE, f"{counts} That may be chance or a new fault. Run again, or add cases."
    return Outcome.PASS, f"{counts} Chance can explain that."


def _in_shared_cases(
    finding: FindingDoc,
    record: Record,
    pairs: Sequence[tuple[ResultDoc, ResultDoc]],
    before: Collection[str | None],
) -> Spread:
    places = {case: place for place, case in enumerate(finding.cases)}
    now = sorted((pair for pair in pairs if pair[1].case in places), key=lambda p: places[str(p[1].case)])
    if not (spread := [(old, new) for old, new in now if old.outcome is Outcome.PASS]):
        return Spread()
    failing = [(old, new) for old, new in spread if not _has_other_length(old, new)]
    clear = [new for old, new in failing if new.case not in record.by_chance and not _is_borderline(old, new)]
    still = [new for old, new in now if old.case in before]
    seen = Changes(
        cases=sum(old.outcome is Outcome.PASS or old.case in before for old, _ in pairs),
        newly_failing=len(failing),
        newly_passing=sum(old.case in before and new.outcome is Outcome.PASS for old, new in pairs),
        still_failing=len(still),
        new_repeats=_repeats(clear),
        old_repeats=_repeats(still),
    )
    outcome, why = weigh(seen)
    if outcome is not Outcome.FAIL and len(failing) < len(spread):
        outcome = Outcome.INCONCLUSIVE
        why = "Their outputs had other lengths there. Use the baseline's max_tokens, or a new baseline."
    elif outcome is not Outcome.FAIL and clear and not seen.new_repeats:
        outcome = Outcome.INCONCLUSIVE
        why = "They were not sent again to see whether that is chance. `gate` needs the baseline for that."
    cases = [str(new.case) for _, new in spread]
    return Spread(
        cases, outcome, f"It now shows in cases that passed in the baseline: {listed(cases)}. {why}"
    )


def _in_added_cases(
    finding: FindingDoc, added: Sequence[ResultDoc], past: PastSpec, before: Collection[str | None]
) -> Spread:
    ids = {result.case for result in added if result.outcome is not Outcome.SKIPPED}
    if not (cases := [case for case in finding.cases if case in ids]):
        return Spread()
    ran = sum(old.outcome is not Outcome.SKIPPED for old in past.results)
    # One case may have been added just because it shows the known fault.
    chance = _exceeds((len(cases), len(ids)), (len(before), ran)) if len(cases) > 1 else 1
    outcome = Outcome.FAIL if chance < _CHANCE else Outcome.INCONCLUSIVE if chance < _DOUBT else Outcome.PASS
    note = (
        f"It shows in {len(cases)} of {len(ids)} added or edited cases ({listed(cases)}), against "
        f"{len(before)} of {ran} in the baseline."
    )
    advice = "" if outcome is Outcome.PASS else " Run the last release on them for a new baseline."
    return Spread(cases, outcome, note + advice)


def _has_other_length(old: ResultDoc, new: ResultDoc) -> bool:
    """An old fault can lie in the tokens that another max_tokens adds, or at its limit."""
    before, now = old.speculative.text, new.plain.text
    return bool(before and now and before != now and (before.startswith(now) or now.startswith(before)))


def _is_borderline(old: ResultDoc, new: ResultDoc) -> bool:
    """It diverged in the baseline too, and has only just crossed the line."""
    if old.verdict is Verdict.IDENTICAL:
        return False
    if new.verdict is Verdict.WRONG_TOKEN and new.regret is not None and new.tolerance:
        return new.regret <= _BORDERLINE * new.tolerance
    return new.verdict is Verdict.NEAR_TIE


def _luck_of_steady_case(seen: Changes) -> float:
    """The chance that one fails every time, given how often the others fail, at first and when repeated."""
    if not (steady := [repeat.tries for repeat in seen.new_repeats if _is_steady(repeat)]):
        return 1
    own = max(steady)
    first = 2 * seen.still_failing + seen.newly_passing + seen.newly_failing
    luck = _exceeds((own, own), (first, 2 * seen.cases))
    if unsteady := [repeat for repeat in (*seen.new_repeats, *seen.old_repeats) if not _is_steady(repeat)]:
        luck = max(luck, _exceeds((own, own), _total(unsteady)))
    # Any of them might have been the lucky one, and the other tests take their share of the false alarms.
    return 2 * len(seen.new_repeats) * luck


def _repeats(results: Sequence[ResultDoc]) -> list[RecurrenceDoc]:
    return [result.recurrence for result in results if result.recurrence and result.recurrence.tries]


def _is_steady(repeat: RecurrenceDoc) -> bool:
    return repeat.failures == repeat.tries


def _total(repeats: Sequence[RecurrenceDoc]) -> tuple[int, int]:
    return sum(repeat.failures for repeat in repeats), sum(repeat.tries for repeat in repeats)


def _sign_test(worse: int, better: int) -> float:
    from scipy.special import bdtrc

    return float(bdtrc(worse - 1, worse + better, 0.5)) if worse else 1.0


def _exceeds(one: tuple[int, int], other: tuple[int, int]) -> float:
    """Fisher's one-sided test, of two counts of failures and tries."""
    from scipy.stats import hypergeom

    return float(hypergeom.sf(one[0] - 1, one[1] + other[1], one[0] + other[0], one[1])) if one[0] else 1.0
