"""Bias, penalties and min_tokens: what a request does to the logits before a token is chosen."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .row import Row


def process(row: Row, drafted: Sequence[int], logits: Any) -> Any:
    """The logits of the position that follows the row's tokens and then `drafted`."""
    penalties, logits = row.penalties, logits.clone()
    said = [*row.tokens[len(row.request.prompt_ids) :], *drafted]
    for token, bias in penalties.logit_bias.items():
        logits[token] += bias
    if (penalty := penalties.repetition_penalty) != 1:
        seen = torch.tensor([*row.request.prompt_ids, *said])
        logits[seen] = torch.where(logits[seen] > 0, logits[seen] / penalty, logits[seen] * penalty)
    if said and (penalties.frequency_penalty or penalties.presence_penalty):
        tokens, counts = torch.tensor(said).unique(return_counts=True)
        logits[tokens] -= penalties.frequency_penalty * counts + penalties.presence_penalty
    if len(said) < row.request.min_tokens:
        logits[[token for token in row.stop_ids if token < len(logits)]] = -math.inf
    return logits
