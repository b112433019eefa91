"""Chooses tokens, and verifies drafts by rejection sampling (Leviathan et al., 2023; Chen et al., 2023)."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ..values import Request
from .row import Draft, Pick, Row


class Sampler:
    def verify(self, row: Row, draft: Draft, logits: Sequence[Any]) -> list[Pick]:
        """The accepted tokens and one more: a correction, or the bonus after a draft that is all right."""
        block: list[Pick] = []
        for token, proposal, own in zip(draft.tokens, draft.proposals, logits, strict=False):
            if not self.accepts(row, own, token, proposal):
                return [*block, Pick(self.correct(row, own, token, proposal), own)]
            block.append(Pick(token, own))
        return [*block, Pick(self.choose(row, logits[-1]), logits[-1])]

    def choose(self, row: Row, logits: Any) -> int:
        return draw(row, self.distribution(row.request, logits)) if row.sampled else int(logits.argmax())

    def accepts(self, row: Row, logits: Any, token: int, proposal: Any) -> bool:
        """With probability min(1, p / q), where the target gives the token p and the drafter gave it q."""
        if not row.sampled:
            return token == int(logits.argmax())
        p, q = self.distribution(row.request, logits)[token], 1 if proposal is None else proposal[token]
        return bool(torch.rand((), generator=row.generator) * q < p)

    def correct(self, row: Row, logits: Any, token: int, proposal: Any) -> int:
        """A draw from what the drafter left short, max(p - q, 0), which makes the whole come out as p."""
        if not row.sampled:
            return int(logits.argmax())
        target = self.distribution(row.request, logits)
        residual = (target if proposal is None else target - proposal).clamp(min=0)
        residual[token] = 0
        # Rounding can reject a token although p and q are the same.
        return draw(row, residual if residual.any() else target)

    def distribution(self, request: Request, logits: Any) -> Any:
        """Temperature, then min-p, top-k and top-p."""
        # In float64 and from the best, so that no temperature above 0 overflows.
        logits = (logits - logits.max()).double() / request.temperature
        if request.min_p:
            logits = logits.masked_fill(logits < math.log(request.min_p), -math.inf)
        if request.top_k and 0 < request.top_k < len(logits):
            logits = logits.masked_fill(logits < logits.topk(request.top_k).values[-1], -math.inf)
        if request.top_p is not None and request.top_p < 1:
            ranked, order = logits.softmax(dim=-1).sort(descending=True, stable=True)
            logits[order[1:][ranked.cumsum(dim=-1)[:-1] >= request.top_p]] = -math.inf
        return logits.softmax(dim=-1)


def draw(row: Row, weights: Any) -> int:
    """By a race of exponentials, as GPU engines do. The weights need not add up to 1."""
    clocks = torch.empty_like(weights).exponential_(generator=row.generator)
    return int((weights / clocks).argmax())
