"""A control: rounding like a GPU's, where the kernels and so the sums depend on the shape of the batch.

It is an engine option, so that both sides and the prompt logprobs have it, with or without a planted fault.
"""

from typing import Any

import torch

# A logit's typical error, in units of the dtype's epsilon: 0.016 nats in bfloat16. Two plain runs of
# a tiny model in different batches then differ on 10 to 25% of prompts, as a GPU's do (benchmarks/noise.py).
_EPSILONS = 2.0
# Student's t with 3 degrees of freedom, the heaviest tail that still has a variance.
_DEGREES = 3
# Some positions magnify rounding in every batch. This is the deviation of the factor's logarithm.
_SPREAD_OF_POSITIONS = 0.5
# A prime: the length of the tables that the errors are looked up in.
_TABLE = 262_139


class GpuNoise:
    """A forward hook. The same token at the same position in the same batch gets the same error."""

    def __init__(self, seed: int, vocabulary_size: int) -> None:
        generator = torch.Generator().manual_seed(seed)
        self._errors = torch.randn(_TABLE + vocabulary_size, generator=generator)
        self._tails = torch.randn(_TABLE, _DEGREES, generator=generator).square().mean(dim=1).rsqrt()
        self._by_position = (_SPREAD_OF_POSITIONS * torch.randn(_TABLE, generator=generator)).exp()

    def __call__(self, module: Any, args: Any, keywords: dict[str, Any], output: Any) -> None:
        logits, tokens = output.logits, keywords["input_ids"].cpu()
        positions = keywords.get("position_ids", torch.arange(tokens.shape[1])[None]).cpu()
        # Its size, the tokens in a row, and which rows are in it.
        batch = hash((*tokens.shape, int(positions.sum()), int(tokens.sum()))) % _TABLE
        place = (tokens * 7_919 + positions * 104_729)[:, -logits.shape[1] :] % _TABLE
        draw = (place + batch) % _TABLE
        scale = _EPSILONS * torch.finfo(module.dtype).eps * self._by_position[place] * self._tails[draw]
        errors = self._errors.unfold(0, logits.shape[2], 1)[draw] * scale[..., None]
        output.logits = (logits + errors.to(logits.device)).to(logits.dtype)
