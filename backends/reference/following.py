"""Scores given tokens in the plain decoding loop, after the logits processors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..transformers import scoring
from ..values import Request, TokenScore
from .decoder import Decoder
from .frontend import Frontend
from .model import Model
from .row import Row
from .sampler import Sampler
from .settings import Settings


def follow(model: Model, settings: Settings, request: Request, token_ids: Sequence[int]) -> list[TokenScore]:
    token_ids = scoring.up_to_first_invalid(model.module, token_ids)
    if not token_ids:
        return []
    decoder = Decoder(model, settings=settings)
    decoder.sampler, decoder.frontend = _Forced(token_ids), _PastStopIds(model)
    (row,) = decoder.run([decoder.row(replace(request, stop=(), max_tokens=len(token_ids)), logprobs=True)])
    return row.scores or []


class _Forced(Sampler):
    def __init__(self, token_ids: Sequence[int]) -> None:
        self._token_ids = token_ids

    def choose(self, row: Row, logits: Any) -> int:
        return self._token_ids[len(row.output)]


class _PastStopIds(Frontend):
    def at_stop_id(self, row: Row) -> bool:
        return False
