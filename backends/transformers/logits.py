"""The logits of one pass, a few rows at a time: over a long context they would not all fit in memory."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

# With a vocabulary of 150,000, that is 150 MB in float32.
ROWS_AT_ONCE = 256


def last_rows(model: Any, input_ids: Sequence[int], count: int) -> Iterator[Any]:
    """Only the head works in parts, so the attention and its rounding are those of a whole pass."""
    waiting: list[Any] = []

    def first_part(states: Any) -> Any:
        first, *waiting[:] = states[:, -count:].split(ROWS_AT_ONCE, dim=1)
        return first

    yield from _forward(model, input_ids, count, first_part)[-count:]
    for part in waiting:
        # Many models scale or cap what their head gives, so a pass over one token carries the part through.
        yield from _forward(model, input_ids[:1], 1, lambda _, part=part: part)


def _forward(model: Any, input_ids: Sequence[int], count: int, for_head: Callable[..., Any]) -> Any:
    """`for_head` is given the hidden states, and returns those that the head gets."""
    import torch

    def swap(module: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...] | None:
        by_position = len(arguments) == 1 and arguments[0].ndim == 3 and arguments[0].shape[1] >= count
        return (for_head(arguments[0]),) if by_position else None

    ids = torch.tensor([input_ids], device=model.device)
    # This also serves a model that multiplies by its head's weights without calling it.
    accepted = inspect.signature(model.forward).parameters
    keep = {name: count for name in ("logits_to_keep", "num_logits_to_keep") if name in accepted}
    head = model.get_output_embeddings()
    hook = nullcontext() if head is None else head.register_forward_pre_hook(swap)
    with torch.no_grad(), hook:
        return model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False, **keep).logits[0]
