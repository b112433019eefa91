"""Shows the decoder's passes to `backends.tracing`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from .. import tracing
from ..activations import CacheView, ForwardPass, Listener, recording
from ..values import Request, Trace
from .cache import Cache
from .decoder import Decoder
from .following import follow
from .row import Row
from .runner import BatchCache


def trace(
    decoder: Decoder, requests: Sequence[Request], index: int, token_ids: Sequence[int]
) -> Trace | None:
    request, module = requests[index], decoder.model.module

    def plainly(listener: Listener) -> None:
        with recording(module, partial(_describe, None), listener):
            follow(decoder.model, decoder.settings, request, token_ids)

    def speculatively(listener: Listener) -> list[int]:
        rows = decoder.rows(requests)
        row = rows[sum(earlier.n for earlier in requests[:index])]
        with recording(module, partial(_describe, row), listener):
            decoder.run(rows)
        return row.output

    return tracing.trace(request.prompt_ids, token_ids, module.dtype, plainly, speculatively)


def _describe(row: Row | None, keywords: Mapping[str, Any]) -> ForwardPass | None:
    """With no `row`, the pass has only one."""
    feeds = next(value.feeds for value in keywords.values() if isinstance(value, BatchCache))
    width = keywords["input_ids"].shape[1]
    for place, feed in enumerate(feeds):
        if row in (None, feed.row):
            return ForwardPass(
                start=len(feed.row.tokens) - 1 if feed.wanted else len(feed.cache),
                token_ids=feed.tokens,
                positions=feed.positions,
                first_row=(place + 1) * width - len(feed.tokens),
                all_rows=len(feeds) * width,
                cache=partial(_view, feed.cache),
            )
    return None


def _view(cache: Cache) -> CacheView:
    layers = cache.entries[: len(cache)].unbind(1) if len(cache) else ()
    return CacheView(len(cache), {str(index): entries for index, entries in enumerate(layers)})
