"""Pools regrets that are each within the noise, since too many of them are a fault too.

Rounding makes a greedy choice look, to the prefill, like a sample at a small temperature: the blur. The plain
outputs give its size, and a likelihood ratio says whether the speculative ones are blurred more.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from specparity.backends import Request
from specparity.judging.noise import Noise
from specparity.judging.pairs import Scores

# The blur that rounding is allowed, in times the plain side's. It is at least the tolerance over the second
# figure: with more, a correct engine would exceed the tolerance itself, at one such tie in 400.
_MARGIN, _BLURS_IN_THE_TOLERANCE = 1.5, 6
#: What a fault might multiply the blur by.
_FACTORS = (1.5, 2.0, 4.0)
#: What share of the cases it might touch.
_SHARES = (1.0, 0.3, 0.1)
_SEARCHED = tuple(1.25**power for power in range(1, 16))
# Cases repeat one another, and outputs loop. A tie that comes again is not new evidence.
_CONTEXT = 16
# A runner-up that is this many tolerances behind tells nothing at any of these blurs.
_FAR = 4


class Scored(NamedTuple):
    request: Request
    token_ids: tuple[int, ...]
    scores: Scores


class _Tie(NamedTuple):
    #: Of the token that was chosen, then of every candidate, in units of what the noise allows there.
    regret: float
    gaps: tuple[float, ...]

    def log_chance(self, blur: float, regret: float) -> float:
        return -regret / blur - math.log(sum(math.exp(-gap / blur) for gap in self.gaps))


@dataclass(frozen=True, kw_only=True)
class SmallRegrets:
    p_value: float
    #: Speculative tokens that were not the prefill's best, and how many the allowed blur would give.
    seen: int
    expected: float
    #: The least blur, in nats, that these ties would be expected to show. None if there are too few.
    sensitivity: float | None
    is_fault: bool


def pool_regrets(pairs: Iterable[tuple[Scored, Scored]], noise: Noise, rate: float) -> SmallRegrets:
    """`pairs` has each case's plain and speculative output.

    They must not be picked by whether they diverged, or the test leans toward a fault.
    """
    plain: list[_Tie] = []
    by_case: list[list[_Tie]] = []
    on_plain: set[tuple[int, ...]] = set()
    on_speculative: set[tuple[int, ...]] = set()
    for one, other in pairs:
        plain += _new_ties(one, noise, on_plain)
        by_case.append(list(_new_ties(other, noise, on_speculative)))
    allowed = max(_MARGIN * _likeliest_blur(plain), 1 / _BLURS_IN_THE_TOLERANCE)
    ties = [tie for own in by_case for tie in own]
    ratios = []
    for blur in (factor * allowed for factor in _FACTORS):
        of_cases = [
            sum(tie.log_chance(blur, tie.regret) - tie.log_chance(allowed, tie.regret) for tie in own)
            for own in by_case
        ]
        ratios += [sum(_in_a_share(ratio, share) for ratio in of_cases) for share in _SHARES]
    needed = math.log(len(ratios) / rate)
    visible = (
        allowed * factor for factor in _SEARCHED if _divergence(ties, allowed * factor, allowed) > needed
    )
    least = next(visible, None)
    p_value = min(len(ratios) * math.exp(-max(*ratios, 0.0)), 1.0)
    return SmallRegrets(
        p_value=p_value,
        is_fault=p_value < rate,
        seen=sum(tie.regret > 0 for tie in ties),
        expected=sum(math.exp(tie.log_chance(allowed, gap)) for tie in ties for gap in tie.gaps if gap > 0),
        sensitivity=least and least * noise.tolerance,
    )


def _in_a_share(log_ratio: float, share: float) -> float:
    """A case's log likelihood ratio, if only that share of the cases have the fault."""
    if share == 1:
        return log_ratio
    top = max(log_ratio, 0.0)
    return top + math.log(share * math.exp(log_ratio - top) + (1 - share) * math.exp(-top))


def _new_ties(output: Scored, noise: Noise, contexts_seen: set[tuple[int, ...]]) -> Iterator[_Tie]:
    sequence = (*output.request.prompt_ids[-_CONTEXT:], *output.token_ids)
    for position, score in enumerate(output.scores, start=len(sequence) - len(output.token_ids)):
        if not score.exact or not noise.explains(score):
            break
        unit = noise.allowed(score)
        listed = [(score.top[0].logprob - choice.logprob) / unit for choice in score.top]
        gaps = [gap for gap in listed if gap < _FAR]
        if score.regret / unit > listed[-1]:
            gaps.append(score.regret / unit)
        context = sequence[max(position - _CONTEXT, 0) : position]
        if len(gaps) > 1 and context not in contexts_seen:
            contexts_seen.add(context)
            yield _Tie(score.regret / unit, tuple(gaps))


def _likeliest_blur(ties: Sequence[_Tie]) -> float:
    blurs = (step / 50 for step in range(1, 51))
    return max(blurs, key=lambda blur: sum(tie.log_chance(blur, tie.regret) for tie in ties))


def _divergence(ties: Sequence[_Tie], blur: float, allowed: float) -> float:
    """The log ratio to expect at that blur."""
    chances = ((tie.log_chance(blur, gap), tie.log_chance(allowed, gap)) for tie in ties for gap in tie.gaps)
    return sum(math.exp(own) * (own - null) for own, null in chances)
