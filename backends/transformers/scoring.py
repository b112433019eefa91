"""The plain model's scores for given tokens."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from ..checkpoint import Checkpoint
from ..pieces import CONTEXT_TOKENS
from ..values import LISTED_TOKENS, TOP_CHOICES, Distribution, TokenScore
from .logits import last_rows


def teacher_forced(
    model: Any, checkpoint: Checkpoint, prompt_ids: Sequence[int], token_ids: Sequence[int]
) -> list[TokenScore]:
    sequence = [*prompt_ids, *token_ids]
    return [
        score_row(checkpoint, row, sequence, position, resolution_of(row, model.dtype))
        for position, row in enumerate(_logits(model, prompt_ids, token_ids), start=len(prompt_ids))
    ]


def distributions(model: Any, prompt_ids: Sequence[int], token_ids: Sequence[int]) -> list[Distribution]:
    rows = zip(_logits(model, prompt_ids, token_ids), token_ids, strict=False)
    return [list_row(row, token_id, LISTED_TOKENS, model.dtype) for row, token_id in rows]


def list_row(logits: Any, token_id: int, count: int, dtype: Any) -> Distribution:
    logprob, ids, logprobs = best_of_row(logits, token_id, count)
    resolution = resolution_of(logits, dtype)
    return Distribution(logprob=logprob, token_ids=ids, logprobs=logprobs, resolution=resolution)


def _logits(model: Any, prompt_ids: Sequence[int], token_ids: Sequence[int]) -> Iterator[Any]:
    """A row for each token, from one pass."""
    if token_ids := up_to_first_invalid(model, token_ids):
        yield from last_rows(model, [*prompt_ids, *token_ids[:-1]], len(token_ids))


def step_by_step(
    model: Any, checkpoint: Checkpoint, keywords: dict[str, Any], token_ids: Sequence[int]
) -> list[TokenScore]:
    """Run the plain decoding loop, noting its scores at each step and then forcing the given token.

    The model keeps the hook until its state is restored.
    """
    import torch

    token_ids = up_to_first_invalid(model, token_ids)
    prompt_ids = keywords["input_ids"][0].tolist()
    sequence = [*prompt_ids, *token_ids]
    # Guidance takes g times one pass less g - 1 times another, and so multiplies their rounding.
    gain = max(2 * abs(keywords.get("guidance_scale") or 1) - 1, 1)
    scores: list[TokenScore] = []
    make_processors = model._get_logits_processor

    def forcing(*args: Any, **kwargs: Any) -> Any:
        processors = make_processors(*args, **kwargs)

        def process(input_ids: Any, logits: Any) -> Any:
            position = len(prompt_ids) + len(scores)
            resolution = gain * resolution_of(logits[0], model.dtype)
            scores.append(
                score_row(checkpoint, processors(input_ids, logits)[0], sequence, position, resolution)
            )
            if len(scores) == len(token_ids):
                raise _AllScoredError
            forced = torch.full_like(logits, -math.inf)
            forced[0, sequence[position]] = 0
            return forced

        return type(processors)([process])

    model._get_logits_processor = forcing
    try:
        if token_ids:
            model.generate(**keywords)
    except _AllScoredError:
        pass
    return scores


class _AllScoredError(Exception):
    """Ends the loop without changing its length limit, which some processors read."""


def up_to_first_invalid(model: Any, token_ids: Sequence[int]) -> Sequence[int]:
    """An id outside the vocabulary can be scored, as impossible, but cannot be fed back in."""
    size = model.config.get_text_config().vocab_size
    invalid = next((index for index, token_id in enumerate(token_ids) if not 0 <= token_id < size), None)
    return token_ids if invalid is None else token_ids[: invalid + 1]


def score_row(
    checkpoint: Checkpoint, logits: Any, sequence: Sequence[int], position: int, resolution: float
) -> TokenScore:
    logprob, ids, logprobs = best_of_row(logits, sequence[position], TOP_CHOICES)
    before = sequence[max(position - CONTEXT_TOKENS, 0) : position]
    top = tuple(checkpoint.choice(before, *choice) for choice in zip(ids, logprobs, strict=True))
    return TokenScore(logprob=logprob, top=top, resolution=resolution)


def best_of_row(logits: Any, token_id: int, count: int) -> tuple[float, tuple[int, ...], tuple[float, ...]]:
    """The token's logprob, then the best ids and their logprobs."""
    logprobs = logits.float().log_softmax(dim=-1)
    best = logprobs.topk(min(count, len(logprobs)))
    own = float(logprobs[token_id]) if 0 <= token_id < len(logprobs) else -math.inf
    return own, tuple(best.indices.tolist()), tuple(best.values.tolist())


def resolution_of(logits: Any, dtype: Any) -> float:
    import torch

    best = abs(float(logits.max()))
    return float(2.0 ** math.floor(math.log2(best)) * torch.finfo(dtype).eps) if 0 < best < math.inf else 0.0
