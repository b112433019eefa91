"""Intervals for counts that come in clusters, within which they are correlated."""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist

Interval = tuple[float, float]
Row = Sequence[float]

#: The chance that the truth lies beyond one given end of an interval, so intervals are at 95%.
TAIL = 0.025
#: How much more a rate is assumed to vary than if drafts were independent. With k=7 at a rate of 19%, it is
#: what requests of 128 tokens give when their own rates have a standard deviation of 5.5 points.
ASSUMED_CORRELATION = 4.0
# Below this a measured variance is itself off by half or more, so a small one is not believed.
_FEW_CLUSTERS = 8
# The assumed correlation bounds a small variance from below, which does some of the work of Student's t.
# With fewer degrees of freedom than this, an interval on hundreds of tokens would span the whole scale.
_LEAST_FREEDOM = 3


def totals(rows: Sequence[Row]) -> list[float]:
    return [math.fsum(column) for column in zip(*rows, strict=True)]


def jackknife_variance(rows: Sequence[Row], statistic: Callable[..., float]) -> float:
    """Of a statistic of the columns' totals, by resampling the rows with each left out in turn.

    Unlike a bootstrap it needs no seed, and with Student's t it holds its level on a handful of rows.
    """
    whole = totals(rows)
    values = [statistic(*(total - own for total, own in zip(whole, row, strict=True))) for row in rows]
    mean = math.fsum(values) / len(values)
    return math.fsum((value - mean) ** 2 for value in values) * (len(values) - 1) / len(values)


def effective_count(sizes: Sequence[float]) -> float:
    """How many clusters of equal size would tell as much (Kish)."""
    return math.fsum(sizes) ** 2 / math.fsum(size**2 for size in sizes)


def student(sizes: Sequence[float], tail: float, least_freedom: int = 1) -> float:
    """How many standard errors to allow, when they were measured on clusters of these sizes."""
    from scipy.special import stdtrit

    return float(stdtrit(max(effective_count(sizes) - 1, least_freedom), 1 - tail))


def wilson(share: float, trials: float, tail: float = TAIL) -> Interval:
    """For independent trials. It has a width at 0 and at 1 too."""
    pull = NormalDist().inv_cdf(tail) ** 2 / trials
    centre, half = share + pull / 2, math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = (centre - half) / (1 + pull), (centre + half) / (1 + pull)
    return (low if share > 0 else 0.0), (high if share < 1 else 1.0)


def share_interval(
    rows: Sequence[tuple[float, float]], length: float, tail: float = TAIL
) -> tuple[Interval, bool]:
    """For the share of hits, and whether it rests on the assumed correlation.

    Each row is a cluster's hits and trials. Trials come in drafts of `length`.
    """
    hits, trials = totals(rows)
    share = min(hits / trials, 1.0)
    independent = trials / within_draft_inflation(share, length)
    assumed = independent / ASSUMED_CORRELATION
    if len(rows) < 2 or share in (0, 1):
        return wilson(share, assumed, tail), True
    sizes = [size for _, size in rows]
    variance = jackknife_variance(rows, lambda hits, trials: hits / trials)
    measured = share * (1 - share) / variance if variance else math.inf
    if effective_count(sizes) < _FEW_CLUSTERS and measured > assumed:
        return wilson(share, assumed, tail), True
    # Korn and Graubard's correction for a variance that was measured on few clusters.
    measured *= (NormalDist().inv_cdf(tail) / student(sizes, tail, _LEAST_FREEDOM)) ** 2
    return wilson(share, min(measured, independent), tail), False


def within_draft_inflation(rate: float, length: float) -> float:
    """How much more a rate varies than if tokens were independent, as a rejection takes the rest with it."""
    k = max(round(length), 1)
    if not 0 < rate < 1:
        return k
    # The chance of keeping each next token that gives this rate, by bisection.
    low, high = 0.0, 1.0
    for _ in range(40):
        middle = (low + high) / 2
        reached = [middle**place for place in range(1, k + 1)]
        low, high = (middle, high) if sum(reached) < rate * k else (low, middle)
    square = sum((2 * place + 1) * chance for place, chance in enumerate(reached))
    return min(max((square - (rate * k) ** 2) / (k * rate * (1 - rate)), 1), k)
