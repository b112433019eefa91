"""The speed-up of speculative over plain decoding."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from specparity.judging.acceptance.intervals import TAIL, Interval, jackknife_variance, student, totals

# With two waves Student's t is 12.7, and the interval says nothing.
_FEWEST_WAVES = 3


class Timing(NamedTuple):
    seconds: float
    tokens: int
    #: Whether the engine's warm-up is in it.
    cold: bool


class Speedup(NamedTuple):
    factor: float
    interval: Interval | None
    #: True where there was nothing else to time.
    includes_warm_up: bool


def measure_speedup(waves: Sequence[tuple[Timing, Timing]]) -> Speedup | None:
    """From each wave's plain and speculative timing. It is per token, since the lengths may differ."""
    warm = [wave for wave in waves if not any(side.cold for side in wave)]
    rows = [(plain.seconds, plain.tokens, other.seconds, other.tokens) for plain, other in warm or waves]
    if not rows:
        return None
    factor = math.exp(_log_speedup(*totals(rows)))
    if len(warm) < _FEWEST_WAVES:
        return Speedup(factor, None, includes_warm_up=not warm)
    error = math.sqrt(jackknife_variance(rows, _log_speedup))
    spread = math.exp(student([plain.tokens for plain, _ in warm], TAIL) * error)
    return Speedup(factor, (factor / spread, factor * spread), includes_warm_up=False)


def _log_speedup(plain_seconds: float, plain_tokens: float, seconds: float, tokens: float) -> float:
    return math.log(plain_seconds / plain_tokens / (seconds / tokens))
