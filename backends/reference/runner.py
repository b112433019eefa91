"""Forward passes over rows of mixed lengths.

A pass lays each row out as [its cache, padding | padding, its new tokens], and masks the padding.
"""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache

from .cache import Cache
from .model import Model
from .row import Feed, Row


class Runner:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._keywords = inspect.signature(model.module.forward).parameters

    def prefill(self, caches: Sequence[tuple[Row, Cache]], chunk: int) -> None:
        """Bring each cache up to all but the last of its row's tokens."""
        todo = [(row, cache, len(cache)) for row, cache in caches]
        while todo := [(row, cache, start) for row, cache, start in todo if start < len(row.tokens) - 1]:
            self.forward(
                [Feed.at(at, row, cache, row.tokens[:-1][at : at + chunk]) for row, cache, at in todo]
            )
            todo = [(row, cache, start + chunk) for row, cache, start in todo]

    def forward(self, feeds: Sequence[Feed]) -> list[Any]:
        """Add the tokens to their caches, and return each feed's wanted logits, in float32 on the CPU."""
        module = self.model.module
        past, width = max(len(feed.cache) for feed in feeds), max(len(feed.tokens) for feed in feeds)
        masks = {
            kind: self._additive([self.visible(feed, past, width, window) for feed in feeds])
            for kind, window in self.model.windows.items()
        }
        batch = BatchCache(feeds, past)
        keep = max(1, *(feed.wanted for feed in feeds))
        # transformers has renamed both arguments.
        named = {name: keep for name in ("logits_to_keep", "num_logits_to_keep") if name in self._keywords}
        named["cache" if "cache" in self._keywords else "past_key_values"] = batch
        with torch.no_grad():
            logits = module(
                input_ids=self._padded([feed.tokens for feed in feeds], width),
                position_ids=self._padded([feed.positions for feed in feeds], width),
                attention_mask=masks if len(masks) > 1 else next(iter(masks.values())),
                use_cache=True,
                **named,
            ).logits[:, -keep:]
        for feed, entries in zip(feeds, torch.stack(batch.fresh, dim=2), strict=True):
            feed.cache.append(feed.tokens, entries[-len(feed.tokens) :])
        return [own[keep - feed.wanted :].float().cpu() for feed, own in zip(feeds, logits, strict=True)]

    def visible(self, feed: Feed, past: int, width: int, window: int | None) -> Any:
        """[query, key]: what each of a row's new tokens may attend to."""
        cached, padding = len(feed.cache), width - len(feed.tokens)
        old, new = torch.arange(past), torch.arange(width) - padding
        distance = (cached + new)[:, None] - torch.cat([old, cached + new])
        visible = torch.cat([old < cached, new >= 0]) & (distance >= 0)
        if window is not None:
            visible &= distance < window
        # Padding sees itself, since a query that sees nothing can give NaN.
        visible[:, past:].fill_diagonal_(True)
        return visible

    def _additive(self, visible: list[Any]) -> Any:
        module, hidden = self.model.module, ~torch.stack(visible)[:, None]
        mask = torch.zeros(hidden.shape, dtype=module.dtype)
        return mask.masked_fill(hidden, torch.finfo(module.dtype).min).to(module.device)

    def _padded(self, rows: list[list[int]], width: int) -> Any:
        return torch.tensor([[0] * (width - len(row)) + row for row in rows], device=self.model.module.device)


class BatchCache(DynamicCache):  # type: ignore[misc]
    """Shows the rows' caches to the model as one, and collects each layer's new entries."""

    def __init__(self, feeds: Sequence[Feed], past: int) -> None:
        super().__init__()
        self.feeds, self._caches, self._past = feeds, [feed.cache for feed in feeds], past
        self.fresh: list[Any] = []

    def get_seq_length(self, *_: object, **__: object) -> int:
        return self._past

    def update(self, keys: Any, values: Any, layer: int, *_: object, **__: object) -> tuple[Any, Any]:
        new = torch.stack([keys, values], dim=1).permute(0, 3, 1, 2, 4)
        self.fresh.append(new)
        old = [cache.entries[: len(cache), layer] if len(cache) else new[0, :0] for cache in self._caches]
        both = torch.cat([pad_sequence(old, batch_first=True), new], dim=1).permute(2, 0, 3, 1, 4)
        return both[0], both[1]
