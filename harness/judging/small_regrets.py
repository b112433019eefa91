"""Pools regrets that are each within the noise, since too many of them are a fault too.

Rounding makes a greedy choice look, to the prefill, like a sample at a small temperature: the blur. The plain
outputs give its size, and a likelihood ratio says whether the speculative ones are blurred more.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from specparity.backends import Request
from specparity.judging.chance import TAIL_INDEX
from specparity.judging.noise import Noise
from specparity.judging.pairs import Scores

# The blur that rounding is allowed, in times the plain side's. It is at least the dtype's floor over
# the second figure. The run's own tolerance would not do: one outlier on the plain side can treble it.
_MARGIN, _BLURS_IN_THE_FLOOR = 1.5, 6
# Rounding has heavy tails, so a share of the ties meet a multiple of the blur.
_TAIL = {times: times**-TAIL_INDEX for times in (1, 2, 4, 8, 16)}
#: What a fault might multiply the blur by.
_FACTORS = (1.5, 2.0, 4.0)
#: What share of the cases it might touch.
_SHARES = (1.0, 0.3, 0.1)
_SEARCHED = tuple(1.25**power for power in range(1, 16))
# Cases repeat one another, and outputs loop. A tie that comes again is not new evidence.
_CONTEXT = 16
# A runner-up that is this many floors behind tells nothing at any of these blurs.
_FAR = 4


class Scored(NamedTuple):
    request: Request
    token_ids: tuple[int, ...]
    scores: Scores


class _Tie(NamedTuple):
    #: How far each candidate is behind the best, in units of the least tolerance there.
    gaps: tuple[float, ...]
    chosen: int

    def log_ratio(self, blur: float, other: float) -> float:
        return math.log(_chances(self.gaps, blur)[self.chosen] / _chances(self.gaps, other)[self.chosen])


# Logits in low precision have few values, so the same gaps come again and again.
@lru_cache(maxsize=65_536)
def _chances(gaps: tuple[float, ...], blur: float) -> tuple[float, ...]:
    chances, whole = [0.0] * len(gaps), sum(_TAIL.values())
    for times, share in _TAIL.items():
        odds = [math.exp(-gap / (times * blur)) for gap in gaps]
        factor = share / whole / sum(odds)
        chances = [chance + factor * own for chance, own in zip(chances, odds, strict=True)]
    return tuple(chances)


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
    allowed = max(_MARGIN * _likeliest_blur(plain), 1 / _BLURS_IN_THE_FLOOR)
    ties = [tie for own in by_case for tie in own]
    ratios = []
    for blur in (factor * allowed for factor in _FACTORS):
        of_cases = [sum(tie.log_ratio(blur, allowed) for tie in own) for own in by_case]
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
        seen=sum(tie.gaps[tie.chosen] > 0 for tie in ties),
        expected=sum(1 - _chances(tie.gaps, allowed)[0] * tie.gaps.count(0) for tie in ties),
        sensitivity=least and least * noise.floor,
    )


def _in_a_share(log_ratio: float, share: float) -> float:
    """A case's log likelihood ratio, if only that share of the cases have the fault."""
    if share == 1:
        return log_ratio
    top = max(log_ratio, 0.0)
    return top + math.log(share * math.exp(log_ratio - top) + (1 - share) * math.exp(-top))


def _new_ties(output: Scored, noise: Noise, contexts_seen: set[tuple[int, ...]]) -> Iterator[_Tie]:
    sequence = (*output.request.prompt_ids[-_CONTEXT:], *output.token_ids)
    least = replace(noise, tolerance=noise.floor)
    for position, score in enumerate(output.scores, start=len(sequence) - len(output.token_ids)):
        if not score.exact:
            break
        unit = least.allowed(score)
        listed = [round((score.top[0].logprob - choice.logprob) / unit, 2) for choice in score.top]
        regret = round(score.regret / unit, 2)
        gaps = tuple(gap for gap in (listed if regret in listed else (*listed, regret)) if gap < _FAR)
        context = sequence[max(position - _CONTEXT, 0) : position]
        if len(gaps) > 1 and regret in gaps and context not in contexts_seen:
            contexts_seen.add(context)
            yield _Tie(gaps, gaps.index(regret))


def _likeliest_blur(ties: Sequence[_Tie]) -> float:
    blurs = (0.1 * 1.15**power for power in range(22))
    return max(blurs, key=lambda blur: sum(math.log(_chances(tie.gaps, blur)[tie.chosen]) for tie in ties))


def _divergence(ties: Sequence[_Tie], blur: float, allowed: float) -> float:
    """The log ratio to expect at that blur."""
    pairs = (zip(_chances(tie.gaps, blur), _chances(tie.gaps, allowed), strict=True) for tie in ties)
    return sum(own * math.log(own / null) for pair in pairs for own, null in pair)
