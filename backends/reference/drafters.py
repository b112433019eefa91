"""Proposes tokens. Whatever a drafter proposes, the output is the target's."""

import math
from collections.abc import Mapping
from typing import Any, Protocol

import torch

from ..errors import RefusedError
from ..values import DEFAULT_K
from .model import Model
from .processors import process
from .row import Draft, Feed, Row
from .runner import Runner
from .sampler import Sampler, draw
from .settings import Settings


class Drafter(Protocol):
    method: str
    k: int

    def propose(self, lengths: Mapping[Row, int]) -> list[Draft]:
        """For each row, a draft of at most its length."""


class NgramDrafter:
    """Finds the row's last tokens earlier in the row, and proposes what followed them there."""

    method = "ngram"

    def __init__(self, k: int = DEFAULT_K, max_ngram: int = 3) -> None:
        self.k, self._max_ngram = k, max_ngram

    def propose(self, lengths: Mapping[Row, int]) -> list[Draft]:
        found = [row.tokens[self.match(row) :][:length] for row, length in lengths.items()]
        return [Draft(tokens, [None] * len(tokens)) for tokens in found]

    def match(self, row: Row) -> int:
        """Where the first of the longest matches ends. With none, that is the end of the row."""
        tokens = row.tokens
        ends = [end for end in range(1, len(tokens)) if tokens[end - 1] == tokens[-1]]
        for size in range(self._max_ngram, 0, -1):
            for end in ends:
                if end >= size and tokens[end - size : end] == tokens[-size:]:
                    return end
        return len(tokens)


class ModelDrafter:
    """Decodes ahead with a second model, which has the target's tokenizer and a cache of its own."""

    method = "draft"

    def __init__(self, model: Model, target: Model, k: int = DEFAULT_K) -> None:
        own, wanted = (each.checkpoint.tokenizer.get_vocab() for each in (model, target))
        if not (own.items() <= wanted.items() or wanted.items() <= own.items()):
            raise RefusedError("The reference decoder needs a drafter with the target's tokenizer.")
        self.k, self.runner, self._size = k, Runner(model), target.size

    def propose(self, lengths: Mapping[Row, int]) -> list[Draft]:
        model = self.runner.model
        drafts = {row: Draft() for row in lengths}
        room = {
            row: min(length, model.context_length - len(row.tokens))
            for row, length in lengths.items()
            # Vocabularies are padded to different sizes, and neither model can read the other's padding.
            if max(row.tokens) < model.size
        }
        rows = [row for row, length in room.items() if length > 0]
        for row in rows:
            self.roll_back(row)
        # After a draft that was all right the cache lacks two tokens, which can share the first pass.
        behind = [row for row in rows if len(row.tokens) - len(row.draft_cache) > 2]
        self.runner.prefill([(row, row.draft_cache) for row in behind], Settings.prefill_chunk)
        while rows := [row for row in rows if len(drafts[row].tokens) < room[row]]:
            feeds = [self._feed(row, drafts[row]) for row in rows]
            for row, (logits,) in zip(rows, self.runner.forward(feeds), strict=True):
                logits = process(row, drafts[row].tokens, self._in_target_vocabulary(logits))
                token, proposal = self.choose(row, logits)
                drafts[row].tokens.append(token)
                drafts[row].proposals.append(proposal)
        return list(drafts.values())

    def roll_back(self, row: Row) -> None:
        row.draft_cache.truncate(row.draft_cache.shared_length(row.tokens[:-1]))

    def choose(self, row: Row, logits: Any) -> tuple[int, Any]:
        """A token, and the distribution that it was drawn from."""
        if not row.sampled:
            return int(logits.argmax()), None
        proposal = Sampler().distribution(row.request, logits)
        return draw(row, proposal), proposal

    def _feed(self, row: Row, draft: Draft) -> Feed:
        start = len(row.draft_cache)
        return Feed.at(start, row, row.draft_cache, (row.tokens + draft.tokens)[start:], wanted=1)

    def _in_target_vocabulary(self, logits: Any) -> Any:
        return torch.nn.functional.pad(logits, (0, self._size - len(logits)), value=-math.inf)
