"""Family 9: a short prefill chunk is taken for a verify step. Family 10: a window or a context overflows."""

from collections.abc import Callable, Sequence
from typing import Any

from ..row import Draft, Feed, Row
from .fault import Original, Site, fault


def _last_chunk(site: Site, row: Row) -> int:
    return (len(row.request.prompt_ids) - 1) % site.decoder.settings.prefill_chunk + 1


def _is_chunked(site: Site, row: Row) -> bool:
    return len(row.request.prompt_ids) > site.decoder.settings.prefill_chunk


def _reject_last_chunk(site: Site, rows: Sequence[Row]) -> None:
    for row in rows:
        site.fire(row)
        site.decoder.roll_back(row, _last_chunk(site, row) - 1)


@fault(9, "prefill", "a prompt of k + 1 tokens, or of whole prefill chunks and k + 1")
def chunk_taken_for_draft(site: Site, prefill: Original, rows: Sequence[Row]) -> None:
    """A prefill chunk with the shape of a verify step is rolled back as rejected."""
    prefill(rows)
    _reject_last_chunk(site, [row for row in rows if _last_chunk(site, row) == site.decoder.k + 1])


@fault(9, "prefill", "a prompt of whole prefill chunks and 2 to k tokens", held_out=True)
def short_tail_taken_for_draft(site: Site, prefill: Original, rows: Sequence[Row]) -> None:
    """A later prefill chunk that is no longer than a draft is rolled back as rejected."""
    prefill(rows)
    chunked = [row for row in rows if _is_chunked(site, row)]
    _reject_last_chunk(site, [row for row in chunked if 1 < _last_chunk(site, row) <= site.decoder.k])


def _moved(site: Site, feed: Feed, move: Callable[[int], int]) -> Feed:
    for offset, position in enumerate(feed.positions):
        if move(position) != position:
            site.fire(feed.row, offset)
            feed.positions[offset] = move(position)
    return feed


@fault(9, "feed", "a prompt of whole prefill chunks and one token")
def lone_token_taken_for_bonus(site: Site, make_feed: Original, row: Row, draft: Draft) -> Feed:
    """A last prefill chunk of one token is counted twice, so that all later positions are one too high."""
    shift = _is_chunked(site, row) and _last_chunk(site, row) == 1
    return _moved(site, make_feed(row, draft), lambda position: position + shift)


@fault(10, "feed", "more than 128 tokens")
def positions_clamped(site: Site, make_feed: Original, row: Row, draft: Draft) -> Feed:
    """The target's positions are clamped to a drafter's context of 128."""
    return _moved(site, make_feed(row, draft), lambda position: min(position, 127))


@fault(10, "feed", "more than 256 tokens", held_out=True)
def positions_wrap(site: Site, make_feed: Original, row: Row, draft: Draft) -> Feed:
    """Positions are kept in a byte."""
    return _moved(site, make_feed(row, draft), lambda position: position % 256)


@fault(10, "feed", "more than 512 tokens")
def cache_wraps(site: Site, make_feed: Original, row: Row, draft: Draft) -> Any:
    """The cache is a ring of 512 entries, and later ones overwrite the first."""
    if (excess := len(row.cache) - 512) > 0:
        site.fire(row)
        row.cache.entries[:excess] = row.cache.entries[512 : len(row.cache)].clone()
    return make_feed(row, draft)


@fault(10, "runner.visible", "a model with a sliding window, and more tokens than that", needs_window=True)
def window_ignored(
    site: Site, visible: Original, feed: Feed, past: int, width: int, window: int | None
) -> Any:
    """Verification attends beyond the sliding window."""
    if window is None or feed.wanted < 2:
        return visible(feed, past, width, window)
    site.fire(feed.row, max(window - len(feed.cache), 0))
    return visible(feed, past, width, None)


@fault(10, "runner.visible", "a model with a sliding window, and more tokens than that", needs_window=True)
def window_per_block(
    site: Site, visible: Original, feed: Feed, past: int, width: int, window: int | None
) -> Any:
    """The sliding window does not move within a block."""
    mask = visible(feed, past, width, window)
    if window is not None and feed.wanted:
        site.fire(feed.row, max(window - len(feed.cache), 1))
        mask[-feed.wanted :] |= mask[-feed.wanted].clone()
    return mask


@fault(10, "feed", "a request that comes within k tokens of the end of the context")
def draft_past_context(site: Site, make_feed: Original, row: Row, draft: Draft) -> Feed:
    """A draft slot past the end of the context holds no valid id, and the forward pass crashes."""
    feed: Feed = make_feed(row, draft)
    model = site.decoder.model
    if len(row.tokens) + site.decoder.k > model.context_length:
        site.fire_at(row, len(row.output))
        feed.tokens[-1] = model.size
    return feed
