"""The plain model's scores for given tokens."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from ..checkpoint import Checkpoint
from ..pieces import CONTEXT_TOKENS
from ..values import LISTED_TOKENS, TOP_CHOICES, Distribution, TokenScore
from .logits import last_rows
from .standalone import Assisted, force, resolution_of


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
    engine: Assisted, checkpoint: Checkpoint, request: dict[str, Any], token_ids: Sequence[int]
) -> list[TokenScore]:
    token_ids, before = up_to_first_invalid(engine.model, token_ids), len(request["input_ids"])
    sequence = [*request["input_ids"], *token_ids]
    return force(
        engine,
        request,
        token_ids,
        lambda at, row, gap: score_row(checkpoint, row, sequence, before + at, gap),
    )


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
