"""How much regret rounding can explain."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from specparity.backends import Distribution, ModelInfo, Request, TokenScore
from specparity.backends.logprobs import has_raw_logits
from specparity.judging.pairs import Scores

# Floor and cap in nats. Two ways of computing SmolLM2-135M's float32 logits agree to 8e-5, and real
# faults have been seen at 0.06. In bfloat16 its harmless regret reaches 0.25; float16 has three more bits.
_BOUNDS = {
    "float64": (1e-3, 1e-2),
    "float32": (1e-3, 1e-2),
    "float16": (0.05, 0.5),
    "bfloat16": (0.3, 1.0),
}
# The largest regret of a few hundred plain tokens understates that of the next few hundred.
_MARGIN = 2.0
# Two logits, each rounded a step and a half the wrong way. This is what rules in models with large
# logits: GPT-2's are near -100, where bfloat16 steps by 0.5.
_STEPS_OF_RESOLUTION = 3


@dataclass(frozen=True, kw_only=True)
class Noise:
    #: The largest regret of the plain outputs by prompt logprobs; None if none could be scored.
    measured: float | None
    tokens: int
    tolerance: float
    floor: float
    cap: float
    #: Plain outputs that are left out of `measured` for a single token beyond the cap.
    outliers: int = 0

    @property
    def is_precise(self) -> bool:
        return self.cap <= _BOUNDS["float32"][1]

    def allowed(self, score: TokenScore | Distribution) -> float:
        return max(self.tolerance, _STEPS_OF_RESOLUTION * score.resolution)

    def explains(self, score: TokenScore) -> bool:
        return score.regret <= self.allowed(score)

    def trusts_prefill(self, on_plain: Scores) -> bool:
        """Prompt logprobs that reject the plain output are not what the engine decodes from."""
        return all(score.regret <= self.cap for score in on_plain)

    def widened(self, regret: float) -> "Noise":
        """By what a further plain output has shown."""
        measured = max(self.measured or 0.0, regret)
        return replace(
            self, measured=measured, tolerance=min(max(_MARGIN * measured, self.tolerance), self.cap)
        )


def decodes_from_raw_logits(request: Request, model: ModelInfo) -> bool:
    """Any other option might be a penalty, a bias or a grammar, which prompt logprobs ignore."""
    return request.temperature == 0 and has_raw_logits(request, model.neutral_options)


def crosses_rope_length(request: Request, tokens: int, model: ModelInfo) -> bool:
    """Past it, RoPE may depend on the length of the whole, so that one pass is not the decoding loop."""
    lengths = (model.boundaries.get(name, math.inf) for name in ("original length", "trained length"))
    return len(request.prompt_ids) + tokens > min(lengths)


def suits_prefill(request: Request, model: ModelInfo) -> bool:
    """Whether prompt logprobs can be trusted before any plain output has confirmed them."""
    return decodes_from_raw_logits(request, model) and not crosses_rope_length(
        request, request.max_tokens, model
    )


def is_precise(dtype: str) -> bool:
    return dtype in ("float32", "float64")


def measure_noise(dtype: str, prefill_on_plain: Iterable[Scores]) -> Noise:
    """Pool the cases of a setup, since one alone often shows no noise at all."""
    floor, cap = _BOUNDS.get(dtype, _BOUNDS["bfloat16"])
    regrets: list[float] = []
    outliers = 0
    for scores in prefill_on_plain:
        beyond = sum(not score.regret <= cap for score in scores)
        regrets += [] if beyond else [score.regret for score in scores]
        outliers += beyond == 1
    measured = max(regrets, default=None)
    tolerance = min(max(_MARGIN * (measured or 0.0), floor), cap)
    return Noise(
        measured=measured, tokens=len(regrets), tolerance=tolerance, floor=floor, cap=cap, outliers=outliers
    )


def assume_noise(dtype: str) -> Noise:
    """With no plain outputs to measure on, the noise is taken to reach the floor."""
    floor, cap = _BOUNDS.get(dtype, _BOUNDS["bfloat16"])
    return Noise(measured=None, tokens=0, tolerance=_MARGIN * floor, floor=floor, cap=cap)
