"""Family 1: a rejection is not rolled back. Family 2: accepted tokens are not committed."""

from collections.abc import Sequence
from typing import Any

from ..row import Draft, Feed, Row
from .fault import Original, Site, after_rejection, after_whole_draft, fault, rarely


def _misjudge(site: Site, roll_back: Original, row: Row, rejected: int, instead: int) -> None:
    if instead != rejected:
        site.fire(row)
    roll_back(row, instead)


@fault(1, "roll_back")
def no_rollback(site: Site, roll_back: Original, row: Row, rejected: int) -> None:
    """Rejected tokens stay in the cache."""
    _misjudge(site, roll_back, row, rejected, 0)


@fault(1, "roll_back", held_out=True)
def rollback_one_short(site: Site, roll_back: Original, row: Row, rejected: int) -> None:
    """The first rejected token stays in the cache."""
    _misjudge(site, roll_back, row, rejected, max(rejected - 1, 0))


@fault(1, "roll_back", "rejected tokens on both sides of a block's edge")
def rollback_within_block(site: Site, roll_back: Original, row: Row, rejected: int) -> None:
    """A rollback does not reach into the block before."""
    in_last_block = (len(row.cache) - 1) % site.decoder.settings.block_size + 1
    _misjudge(site, roll_back, row, rejected, min(rejected, in_last_block))


@fault(1, "feed")
def position_after_rejection(site: Site, make_feed: Original, row: Row, draft: Draft) -> Feed:
    """The step after a rejection has positions that are one too high."""
    feed: Feed = make_feed(row, draft)
    if after_rejection(row):
        site.fire(row)
        feed.positions = [position + 1 for position in feed.positions]
    return feed


def _leave_stale(site: Site, forward: Original, feeds: Sequence[Feed], one_in: int, layers: slice) -> Any:
    """The correction's entry is computed, but the rejected token's stays in its place."""
    hit = [feed.row for feed in feeds if after_rejection(feed.row) and rarely(feed.row, one_in)]
    stale = [(row, len(row.cache), row.cache.entries[len(row.cache), layers].clone()) for row in hit]
    logits = forward(feeds)
    for row, index, entry in stale:
        site.fire(row, steps_later=1)
        row.cache.entries[index, layers] = entry
    return logits


@fault(1, "runner.forward", "one rejection in 8")
def stale_entry(site: Site, forward: Original, feeds: Sequence[Feed]) -> Any:
    """A rejected token's cache entry is not overwritten by its correction's."""
    return _leave_stale(site, forward, feeds, 8, slice(None))


@fault(1, "runner.forward", held_out=True)
def stale_last_layer(site: Site, forward: Original, feeds: Sequence[Feed]) -> Any:
    """In the last layer, a rejected token's cache entry is not overwritten."""
    return _leave_stale(site, forward, feeds, 1, slice(-1, None))


@fault(2, "roll_back")
def accepted_not_committed(site: Site, roll_back: Original, row: Row, rejected: int) -> None:
    """Accepted tokens are rolled back along with the rejected ones."""
    _misjudge(site, roll_back, row, rejected, len(row.steps[-1].draft))


@fault(2, "roll_back", "a draft that is accepted whole", held_out=True)
def last_accepted_not_committed(site: Site, roll_back: Original, row: Row, rejected: int) -> None:
    """The cache loses the last token of a draft that had no rejection."""
    _misjudge(site, roll_back, row, rejected, rejected + after_whole_draft(row))


@fault(2, "roll_back", "one in 6 of the steps that accept a token")
def block_replayed(site: Site, roll_back: Original, row: Row, rejected: int) -> None:
    """A block is emitted, but the model goes on from before it."""
    accepted = row.steps[-1].accepted
    lost = accepted + 1 if accepted and rarely(row, 6) else 0
    del row.tokens[len(row.tokens) - lost :]
    _misjudge(site, roll_back, row, rejected, rejected + lost)
