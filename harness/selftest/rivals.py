"""The checks that engines' own tests make, on the greedy outputs of a run."""

from collections.abc import Callable, Sequence
from difflib import SequenceMatcher

from specparity.judging.verdicts import Verdict
from specparity.reporting.report import Result

_MATCH_RATE = 0.66
_SIMILARITY = 0.8


def _differs(result: Result) -> bool:
    plain, speculative = result.plain, result.speculative
    return (plain.token_ids, plain.text) != (speculative.token_ids, speculative.text)


def _too_few_match(results: Sequence[Result]) -> bool:
    matches = sum(result.plain.text == result.speculative.text for result in results)
    return matches <= int(_MATCH_RATE * len(results))


def _is_dissimilar(result: Result) -> bool:
    return SequenceMatcher(None, result.plain.text or "", result.speculative.text or "").ratio() < _SIMILARITY


def _leaves_the_top(result: Result) -> bool:
    """Whether the first token that differs is not among the plain model's five best."""
    position, token_ids = result.first_divergence, result.speculative.token_ids or ()
    if position is None or result.first_wrong not in (None, position) or position >= len(token_ids):
        return False
    diverged = position < len(result.plain.token_ids or ()) and bool(result.top_choices)
    return diverged and token_ids[position] not in (choice.token_id for choice in result.top_choices)


_RIVALS: dict[str, Callable[[Sequence[Result]], bool]] = {
    "exact_match": lambda results: any(map(_differs, results)),
    "match_rate": _too_few_match,
    "similarity": lambda results: any(map(_is_dissimilar, results)),
    "top_n": lambda results: any(map(_leaves_the_top, results)),
}
RIVALS = tuple(_RIVALS)


def rivals_alarmed(results: Sequence[Result]) -> set[str]:
    """A crash or a hang fails any test."""
    if any(result.verdict in (Verdict.CRASH, Verdict.HANG) for result in results):
        return set(RIVALS)
    greedy = [r for r in results if r.case and not r.case.temperature and r.speculative.text is not None]
    return {name for name, fails in _RIVALS.items() if greedy and fails(greedy)}
