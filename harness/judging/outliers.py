"""Tells a wrong token from an outlier of low-precision rounding, of which a long run has a few."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from specparity.judging.chance import least_outlier, outlier_p_value
from specparity.judging.noise import Noise
from specparity.judging.pairs import Judgement
from specparity.judging.verdicts import Verdict

# A tolerance is never below twice the largest regret that this many plain tokens usually show.
_LEAST_PLAIN_TOKENS = 500


@dataclass(frozen=True, kw_only=True)
class OutlierCheck:
    #: The regret that is put down to rounding. Zero if the wrong token stands.
    excused: float = 0.0
    #: Whether it stands only because other cases have one too.
    pooled: bool = False


@dataclass(frozen=True)
class OutlierTest:
    noise: Noise
    #: How many greedy tokens the spec gave.
    tokens: int

    def p_value(self, judgements: Iterable[Judgement]) -> float:
        """The chance that rounding alone gives so many tokens that are so far off."""
        sizes = [largest_regret(judgement) / self._scale(judgement.tolerance) for judgement in judgements]
        return outlier_p_value(sizes, self._exposure, self.noise.outliers)

    def far_off(self, rate: float) -> float:
        """The regret at which a single token stands, although it never comes again."""
        return self._scale(None) * max(least_outlier(rate, self._exposure, self.noise.outliers), 2)

    @property
    def _exposure(self) -> float:
        return self.tokens / max(self.noise.tokens, _LEAST_PLAIN_TOKENS)

    def _scale(self, tolerance: float | None) -> float:
        return max(self.noise.measured or 0.0, self.noise.tolerance / 2, (tolerance or 0.0) / 2)


def may_be_outlier(judgement: Judgement) -> bool:
    return judgement.verdict is Verdict.WRONG_TOKEN and math.isfinite(largest_regret(judgement))


def largest_regret(judgement: Judgement) -> float:
    """From the first wrong token on. Infinite if one of those is impossible, or far down the list."""
    regrets = judgement.regrets[judgement.first_wrong :] or (None,)
    return max(math.inf if regret is None else regret for regret in regrets)


def recurrence_p_value(speculative: Sequence[bool], undrafted: Sequence[bool]) -> float:
    """Fisher's exact test, on whether each try that came as far as the token gave it again.

    Some positions magnify rounding in every batch, so it is not enough that the token comes again.
    """
    if any(undrafted):
        return 1.0
    hits = sum(speculative)
    return math.comb(len(speculative), hits) / math.comb(len(speculative) + len(undrafted), hits)
