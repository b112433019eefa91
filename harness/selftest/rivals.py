"""The checks that engines' own tests make, on the greedy outputs of a run."""

from collections.abc import Callable, Sequence
from difflib import SequenceMatcher

from specparity.backends import Generation
from specparity.judging.verdicts import Verdict
from specparity.reporting.report import Result

_MATCH_RATE = 0.66
_SIMILARITY = 0.8
#: Plain and speculative outputs.
_Pairs = Sequence[tuple[Generation, Generation]]


def _any_differs(pairs: _Pairs) -> bool:
    return any((plain.token_ids, plain.text) != (own.token_ids, own.text) for plain, own in pairs)


def _too_few_match(pairs: _Pairs) -> bool:
    return sum(plain.text == own.text for plain, own in pairs) <= int(_MATCH_RATE * len(pairs))


def _any_dissimilar(pairs: _Pairs) -> bool:
    ratios = (SequenceMatcher(None, plain.text or "", own.text or "").ratio() for plain, own in pairs)
    return any(ratio < _SIMILARITY for ratio in ratios)


def _leaves_the_top(result: Result) -> bool:
    """Whether the first token that differs is not among the plain model's five best."""
    position, token_ids = result.first_divergence, result.speculative.token_ids or ()
    if position is None or result.first_wrong not in (None, position) or position >= len(token_ids):
        return False
    diverged = position < len(result.plain.token_ids or ()) and bool(result.top_choices)
    return diverged and token_ids[position] not in (choice.token_id for choice in result.top_choices)


TEXT_RULES: dict[str, Callable[[_Pairs], bool]] = {
    "exact_match": _any_differs,
    "match_rate": _too_few_match,
    "similarity": _any_dissimilar,
}
_TOP_N = "top_n"
RIVALS = (*TEXT_RULES, _TOP_N)


def text_rules_alarmed(pairs: _Pairs) -> set[str]:
    return {name for name, fails in TEXT_RULES.items() if pairs and fails(pairs)}


def rivals_alarmed(results: Sequence[Result]) -> set[str]:
    """A crash or a hang fails any test."""
    if any(result.verdict in (Verdict.CRASH, Verdict.HANG) for result in results):
        return set(RIVALS)
    greedy = [r for r in results if r.case and not r.case.temperature and r.speculative.text is not None]
    alarmed = text_rules_alarmed([(result.plain, result.speculative) for result in greedy])
    return alarmed | {_TOP_N} if any(map(_leaves_the_top, greedy)) else alarmed
