"""Faults that need what a scheduler or a client does: joining, aborting, preempting, asking for more."""

from collections.abc import Sequence
from typing import Any

from ..row import Draft, Pick, Row
from .blocks import wave_through
from .fault import Original, Site, after_rejection, fault


def _first_unchecked(site: Site, verify: Original, row: Row, draft: Draft, logits: Any, wrongly: bool) -> Any:
    return wave_through(site, verify, row, draft, logits, lambda at: wrongly and at == 0)


@fault(7, "prefill", "a request that joins a running batch")
def joined_one_short(site: Site, prefill: Original, rows: Sequence[Row]) -> None:
    """A prefill beside verify steps is rolled back by a token, as their rejections are."""
    prefill(rows)
    for row in rows:
        if "joined" in row.events and len(row.cache):
            site.fire(row)
            site.decoder.roll_back(row, 1)


@fault(8, "abort", "an aborted request, and a rejection after it")
def aborted_draft_kept(site: Site, abort: Original, row: Row) -> None:
    """The next draft takes an aborted request's slot, whose first token counts as verified."""
    site.memory["aborted"] = site.memory.get("aborted", 0) + 1
    abort(row)


@aborted_draft_kept.also("sampler.verify")
def _in_the_aborted_slot(site: Site, verify: Original, row: Row, draft: Draft, logits: list[Any]) -> Any:
    inherits = bool(draft.tokens and site.memory.get("aborted") and not row.request.aborted_of)
    site.memory["aborted"] = site.memory.get("aborted", 0) - inherits
    return _first_unchecked(site, verify, row, draft, logits, inherits)


@fault(8, "preempt", "preemption after a rejection")
def rejected_token_recomputed(site: Site, preempt: Original, rows: Sequence[Row]) -> None:
    """A preempted request is computed again with its rejected token in place of the correction."""
    for row in filter(after_rejection, rows):
        site.fire(row)
        row.tokens[-1] = row.steps[-1].draft[row.steps[-1].accepted]
    preempt(rows)


@fault(7, "step", "a batch of over 16 requests")
def rows_past_the_graph(site: Site, step: Original, rows: Sequence[Row]) -> None:
    """Rows beyond the largest graph are not checked at their first drafted token."""
    site.memory["beyond"] = rows[16:]
    step(rows)


@rows_past_the_graph.also("sampler.verify")
def _if_beyond(site: Site, verify: Original, row: Row, draft: Draft, logits: list[Any]) -> Any:
    return _first_unchecked(site, verify, row, draft, logits, row in site.memory["beyond"])


@fault(7, "sampler.verify", "several choices")
def later_choices_unchecked(site: Site, verify: Original, row: Row, draft: Draft, logits: list[Any]) -> Any:
    """Only a request's first choice has its first drafted token checked."""
    return _first_unchecked(site, verify, row, draft, logits, row.choice > 0)


@fault(13, "frontend.emit", "logprobs, and an accepted token")
def logprobs_of_first_row(site: Site, emit: Original, row: Row, block: Sequence[Pick]) -> None:
    """Every token of a block is given the logprobs of its first position."""
    if row.scores is not None and len(block) > 1:
        site.fire(row, 1)
    emit(row, [Pick(pick.token, block[0].logits) for pick in block])
