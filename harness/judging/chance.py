"""A run's false-alarm rate, and the tails that its tests need. SciPy takes a second to import."""

import math
from collections.abc import Iterable

#: The chance that a correct engine fails a run, however many tokens, cases and specs the run has.
FALSE_ALARM_RATE = 0.01
# Of that, each test that chance can fail has its share.
_SHARES = {
    "wrong_token": 0.2,
    "recurrence": 0.1,
    "drift": 0.1,
    "mean_drift": 0.1,
    "small_regrets": 0.1,
    "sampling": 0.1,
    "symptoms": 0.1,
    "acceptance": 0.2,
}
# Rounding errors twice as large are taken to be 8 times as rare, as in Student's t with 3 degrees of freedom.
# A normal or an exponential tail falls far faster, and so alarms less often than is stated.
TAIL_INDEX = 3


def false_alarm_rate(test: str, specs: int = 1) -> float:
    """For one spec of the run."""
    return FALSE_ALARM_RATE * _SHARES[test] / specs


def outlier_p_value(sizes: Iterable[float], exposure: float = 1.0, plain_outliers: int = 0) -> float:
    """The chance that rounding gives the speculative side errors as many and as large as these.

    They are in multiples of the plain side's largest, apart from its `plain_outliers`. `exposure` is the
    number of speculative tokens for each plain one. The largest n are tested with 1 / n(n + 1) of the rate.
    """
    chances = (
        n * (n + 1) * binomial_tail(n, n + plain_outliers, exposure / (exposure + size**TAIL_INDEX))
        for n, size in enumerate(sorted(sizes, reverse=True), start=1)
    )
    return min([1.0, *chances])


def least_outlier(rate: float, exposure: float, plain_outliers: int) -> float:
    """The size at which a single error has that `outlier_p_value`."""
    chance = 1 - (1 - rate / 2) ** (1 / (1 + plain_outliers))
    return float((exposure * (1 / chance - 1)) ** (1 / TAIL_INDEX))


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
