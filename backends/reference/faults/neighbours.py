"""Family 7: rows of a batch get mixed up. Family 8: an earlier request leaves something behind."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from ..cache import Cache
from ..row import Draft, Feed, Row
from .blocks import wave_through
from .fault import Original, Site, fault
from .logits import as_if, having_said


@fault(7, "step", "a neighbour that ends while two rows go on")
def caches_swapped(site: Site, step: Original, rows: Sequence[Row]) -> None:
    """When the batch is compacted, two rows get each other's cache."""
    before, site.memory["rows"] = site.memory.get("rows", ()), rows
    staying = [row for row in before if row in rows]
    if 1 < len(staying) < len(before):
        first, last = staying[0], staying[-1]
        first.cache, last.cache = last.cache, first.cache
        site.fire(first)
        site.fire(last)
    step(rows)


@fault(7, "runner.visible", "a longer neighbour")
def padding_attended(site: Site, visible: Original, feed: Feed, past: int, *sizes: int | None) -> Any:
    """When verifying, a row attends to the first slot of its padding."""
    mask = visible(feed, past, *sizes)
    if feed.wanted > 1 and len(feed.cache) < past:
        site.fire(feed.row)
        mask[:, len(feed.cache)] = True
    return mask


@fault(7, "runner.forward", "a shorter draft than the next row's, accepted whole", held_out=True)
def ragged_drafts(site: Site, forward: Original, feeds: Sequence[Feed]) -> Any:
    """A row with a short draft reads its last logits from the next row."""
    logits = forward(feeds)
    for index, (feed, following) in enumerate(pairwise(feeds)):
        if feed.wanted < following.wanted:
            site.fire(feed.row, feed.wanted - 1)
            logits[index] = [*logits[index][:-1], logits[index + 1][0]]
    return logits


@fault(7, "step", "a neighbour that accepts fewer tokens")
def shared_rollback(site: Site, step: Original, rows: Sequence[Row]) -> None:
    """Every cache keeps only as many tokens as the batch's worst row accepted."""
    step(rows)
    fewest = min(row.steps[-1].accepted for row in rows)
    for row in rows:
        if lost := row.steps[-1].accepted - fewest:
            site.fire(row)
            site.decoder.roll_back(row, lost)


@fault(7, "step", "a greedy request beside a sampled one")
def neighbours_temperature(site: Site, step: Original, rows: Sequence[Row]) -> None:
    """Greedy rows are decoded at the batch's highest temperature."""
    hottest = max(row.request.temperature for row in rows)
    greedy = {row: row.request for row in rows if hottest and not row.sampled}
    for row, request in greedy.items():
        site.fire(row)
        row.request = replace(request, temperature=hottest)
        # A greedy request has no seed, and a replay must meet the fault again.
        row.generator.manual_seed(len(row.tokens))
    step(rows)
    for row, request in greedy.items():
        row.request = request


@fault(8, "recall", "a prefix hit")
def prefix_entry_unwritten(site: Site, recall: Original, row: Row) -> None:
    """The last entry of a cached prefix was never written."""
    recall(row)
    if len(row.cache):
        site.fire(row)
        row.cache.entries[len(row.cache) - 1] = 0


@fault(8, "runner.forward", "a prefix hit that leaves two tokens or more", held_out=True)
def positions_restart_after_hit(site: Site, forward: Original, feeds: Sequence[Feed]) -> Any:
    """What is left of a prompt after a prefix hit is prefilled from position 0."""
    for feed in feeds:
        if hit := not feed.wanted and site.memory.setdefault(feed.row, len(feed.cache)):
            site.fire(feed.row)
            feed.positions = [position - hit for position in feed.positions]
    return forward(feeds)


@fault(8, "recall", "an earlier prompt that parts from this one in the second half of a block")
def half_block_hit(site: Site, recall: Original, row: Row) -> None:
    """A cached block counts as a hit if its first half matches."""
    recall(row)
    prefixes, known = site.decoder.prefixes, len(row.cache)
    best = max(prefixes.kept, key=lambda cache: cache.shared_length(row.tokens), default=Cache())
    end = known + prefixes.block_size
    if known + prefixes.block_size / 2 <= best.shared_length(row.tokens) < end < len(row.tokens):
        site.fire(row)
        row.cache = best.copy(end)


@fault(8, "sampler.verify", "an earlier request, and a rejection in the first step")
def stale_accept_count(site: Site, verify: Original, row: Row, draft: Draft, logits: list[Any]) -> Any:
    """A request's first step accepts at least as many tokens as the last request's did."""
    earlier = site.memory.get("ended")
    stale = earlier.steps[0].accepted if earlier and not row.steps else 0
    return wave_through(site, verify, row, draft, logits, lambda at: at < stale)


@fault(8, "process", "a penalty, and an earlier request")
def stale_penalty_counts(site: Site, process: Original, row: Row, drafted: list[int], logits: Any) -> Any:
    """Penalties also count the output of the request that ended before this one began."""
    earlier = site.memory.setdefault(row, site.memory.get("ended"))
    wrong = process(having_said(row, earlier.output if earlier else ()), drafted, logits)
    return as_if(site, process, row, drafted, logits, wrong)


@stale_accept_count.also("release")
@stale_penalty_counts.also("release")
def _note_who_ended(site: Site, release: Original, row: Row) -> None:
    site.memory["ended"] = row
    release(row)
