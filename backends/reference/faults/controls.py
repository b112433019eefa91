"""Harmless changes, which alter the rounding and nothing else. They must pass, and they never fire."""

from collections.abc import Sequence
from typing import Any

from ..row import Feed, Row
from .fault import Original, Site, fault


@fault(None, "runner.forward")
def control_unbatched(site: Site, forward: Original, feeds: Sequence[Feed]) -> list[Any]:
    """Each row has a forward pass of its own."""
    return [forward([feed])[0] for feed in feeds]


@fault(None, "runner.prefill", held_out=True)
def control_other_chunks(site: Site, prefill: Original, caches: Any, chunk: int) -> None:
    """Prompts are prefilled 7 tokens at a time."""
    prefill(caches, 7)


@fault(None, "draft_length")
def control_changing_k(site: Site, draft_length: Original, row: Row) -> int:
    """The length of the drafts goes round from 1 to k."""
    longest: int = draft_length(row)
    return min(longest, len(row.steps) % site.decoder.k + 1)


@fault(None, "process")
def control_last_bit(site: Site, process: Original, row: Row, drafted: list[int], logits: Any) -> Any:
    """The logits are rounded once more, which moves each by at most a unit in the last place."""
    import torch

    dtype = site.decoder.model.module.dtype
    generator = torch.Generator().manual_seed(len(row.tokens) + len(drafted))
    error = (torch.rand(len(logits), generator=generator).double() - 0.5) * torch.finfo(dtype).eps
    return process(row, drafted, (logits * (1 + error)).to(dtype).float())
