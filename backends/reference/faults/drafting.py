"""Family 12: the drafter is broken. The output stays right, and acceptance falls."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..row import Draft, Feed, Row
from .fault import Original, Site, fault


@fault(12, "drafter.runner.forward", method="draft")
def drafter_head_scrambled(site: Site, forward: Original, feeds: Sequence[Feed]) -> Any:
    """The rows of the drafter's output layer are loaded in the wrong order."""
    for feed in feeds:
        site.fire(feed.row)
    return [logits.flip(-1) for logits in forward(feeds)]


@fault(12, "drafter.runner.forward", method="draft", held_out=True)
def drafter_misrotated(site: Site, forward: Original, feeds: Sequence[Feed]) -> Any:
    """The drafter's positions are scaled by a half that it was not trained with."""
    for feed in feeds:
        site.fire(feed.row)
    return forward([replace(feed, positions=[at // 2 for at in feed.positions]) for feed in feeds])


@fault(12, "drafter.match", method="ngram")
def ngram_off_by_one(site: Site, match: Original, row: Row) -> int:
    """An n-gram draft starts one token late."""
    start: int = match(row)
    if start < len(row.tokens):
        site.fire(row)
    return start + 1


def _repeat(site: Site, row: Row, draft: Draft, start: int) -> Draft:
    """From `start` on, the draft only repeats the token before."""
    kept, lost = draft.tokens[:start], len(draft.tokens[start:])
    if lost:
        site.fire(row)
    return Draft(kept + (row.tokens + kept)[-1:] * lost, draft.proposals[:start] + [None] * lost)


@fault(12, "drafter.propose")
def drafter_stuck_after_one(site: Site, propose: Original, lengths: Mapping[Row, int]) -> list[Draft]:
    """The drafter's state does not advance, so that a draft repeats its first token."""
    return [_repeat(site, row, draft, 1) for row, draft in zip(lengths, propose(lengths), strict=True)]


@fault(12, "drafter.propose", "more than 128 tokens")
def drafter_lost_when_long(site: Site, propose: Original, lengths: Mapping[Row, int]) -> list[Draft]:
    """Beyond 128 tokens the drafter only repeats the last one."""
    return [
        _repeat(site, row, draft, max(128 - len(row.tokens), 0))
        for row, draft in zip(lengths, propose(lengths), strict=True)
    ]
