"""Pools regrets that are each within the noise, since too many of them are a fault too.

Rounding makes a greedy choice look, to the teacher, like a sample at a small temperature: the blur. The plain
outputs give its size, and a likelihood ratio says whether the speculative ones are blurred more.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from specparity.backends import Request
from specparity.judging.noise import Noise
from specparity.judging.trial import Scores

FALSE_ALARM_RATE = 0.001
# The blur that rounding is allowed, in times the plain side's. It is at least the tolerance over the second
# figure: with more, a correct engine would exceed the tolerance itself, at one such tie in 400.
_MARGIN, _BLURS_IN_THE_TOLERANCE = 1.5, 6
#: What a fault might multiply the blur by.
_FACTORS = (1.5, 2.0, 4.0)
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
    #: Speculative tokens that were not the teacher's best, and how many the allowed blur would give.
    seen: int
    expected: float
    #: The least blur, in nats, that these ties would be expected to show. None if there are too few.
    sensitivity: float | None

    @property
    def is_fault(self) -> bool:
        return self.p_value < FALSE_ALARM_RATE


def pool_regrets(plain: Iterable[Scored], speculative: Iterable[Scored], noise: Noise) -> SmallRegrets:
    """The outputs must not be picked by whether they parted, or the test leans toward a fault."""
    allowed = max(_MARGIN * _likeliest_blur(_ties(plain, noise)), 1 / _BLURS_IN_THE_TOLERANCE)
    ties = _ties(speculative, noise)
    ratios = [
        sum(
            tie.log_chance(factor * allowed, tie.regret) - tie.log_chance(allowed, tie.regret) for tie in ties
        )
        for factor in _FACTORS
    ]
    needed = math.log(len(_FACTORS) / FALSE_ALARM_RATE)
    visible = (
        allowed * factor for factor in _SEARCHED if _divergence(ties, allowed * factor, allowed) > needed
    )
    least = next(visible, None)
    return SmallRegrets(
        p_value=min(len(_FACTORS) * math.exp(-max(*ratios, 0.0)), 1.0),
        seen=sum(tie.regret > 0 for tie in ties),
        expected=sum(math.exp(tie.log_chance(allowed, gap)) for tie in ties for gap in tie.gaps if gap > 0),
        sensitivity=least and least * noise.tolerance,
    )


def _ties(outputs: Iterable[Scored], noise: Noise) -> list[_Tie]:
    ties: dict[tuple[int, ...], _Tie] = {}
    for request, token_ids, scores in outputs:
        sequence = (*request.prompt_ids[-_CONTEXT:], *token_ids)
        for position, score in enumerate(scores, start=len(sequence) - len(token_ids)):
            if not score.exact or not noise.explains(score):
                break
            unit = noise.allowed(score)
            gaps = [(score.top[0].logprob - choice.logprob) / unit for choice in score.top]
            gaps = [gap for gap in gaps if gap < _FAR] + [score.regret / unit] * (
                score.regret / unit > gaps[-1]
            )
            if len(gaps) > 1:
                context = sequence[max(position - _CONTEXT, 0) : position]
                ties.setdefault(context, _Tie(score.regret / unit, tuple(gaps)))
    return list(ties.values())


def _likeliest_blur(ties: Sequence[_Tie]) -> float:
    blurs = (step / 50 for step in range(1, 51))
    return max(blurs, key=lambda blur: sum(tie.log_chance(blur, tie.regret) for tie in ties))


def _divergence(ties: Sequence[_Tie], blur: float, allowed: float) -> float:
    """The log ratio to expect at that blur."""
    chances = ((tie.log_chance(blur, gap), tie.log_chance(allowed, gap)) for tie in ties for gap in tie.gaps)
    return sum(math.exp(own) * (own - null) for own, null in chances)
