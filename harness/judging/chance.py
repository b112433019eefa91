"""The one tail that a greedy run needs. SciPy has it, but takes a second to import."""

import math


def binomial_tail(hits: int, trials: int, chance: float) -> float:
    """The probability of at least that many hits."""
    if hits <= 0 or chance >= 1:
        return 1.0
    if chance <= 0:
        return 0.0
    ways = (
        math.lgamma(trials + 1) - math.lgamma(n + 1) - math.lgamma(trials - n + 1)
        for n in range(hits, trials + 1)
    )
    odds = (n * math.log(chance) + (trials - n) * math.log1p(-chance) for n in range(hits, trials + 1))
    return min(sum(math.exp(count + odd) for count, odd in zip(ways, odds, strict=True)), 1.0)
