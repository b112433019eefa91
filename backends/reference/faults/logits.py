"""Family 4: NaN or unset logits. Family 6: processors that treat drafted positions wrongly."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..row import Draft, Pick, Row
from .fault import Original, Site, after_rejection, fault, rarely


@fault(4, "process", "one in 4 of the full drafts that are accepted whole")
def nan_bonus(site: Site, process: Original, row: Row, drafted: list[int], logits: Any) -> Any:
    """The bonus position's logits are NaN, which gives id 0."""
    if len(drafted) == site.decoder.k and rarely(row, 4):
        site.fire(row, len(drafted))
        logits = logits * math.nan
    return process(row, drafted, logits)


@fault(4, "sampler.verify", "a draft shorter than k that is accepted whole", held_out=True)
def unset_after_short_draft(site: Site, verify: Original, row: Row, draft: Draft, logits: list[Any]) -> Any:
    """After a short draft, the bonus token is read from a part of the buffer that is still zero."""
    if 0 < len(draft.tokens) < site.decoder.k:
        site.fire(row, len(draft.tokens))
        logits = [*logits[:-1], logits[-1].new_zeros(len(logits[-1]))]
    return verify(row, draft, logits)


@fault(4, "process", "after a drafted token, a best token in the last eighth of the vocabulary")
def vocabulary_shard_unset(site: Site, process: Original, row: Row, drafted: list[int], logits: Any) -> Any:
    """The last of eight shards of the logits is gathered for a block's first position alone."""
    shard = len(logits) * 7 // 8
    if drafted and logits.argmax() >= shard:
        site.fire(row, len(drafted))
        logits = logits.clone()
        logits[shard:] = logits.min()
    return process(row, drafted, logits)


@fault(4, "frontend.emit", "one rejection in 16")
def placeholder_emitted(site: Site, emit: Original, row: Row, block: Sequence[Pick]) -> None:
    """The -1 that marks a rejected slot reaches the output."""
    leaks = after_rejection(row) and rarely(row, 16)
    emit(row, block)
    if leaks and not row.finish_reason:
        site.fire_at(row, len(row.output))
        emit(row, [replace(block[-1], token=-1)])


@fault(4, "roll_back", "one in 24 of the steps that accept a token")
def nan_in_cache(site: Site, roll_back: Original, row: Row, rejected: int) -> None:
    """An accepted token's cache entry overflows, and every later token is id 0."""
    roll_back(row, rejected)
    if row.steps[-1].accepted and rarely(row, 24):
        site.fire(row)
        row.cache.entries[len(row.cache) - 1] = math.nan


def as_if(site: Site, process: Original, row: Row, drafted: list[int], logits: Any, wrong: Any) -> Any:
    """Use the `wrong` processed logits, and fire if they are not the right ones."""
    if not wrong.equal(process(row, drafted, logits)):
        site.fire(row, len(drafted))
    return wrong


def _with_min_tokens(row: Row, min_tokens: int) -> Row:
    return replace(row, request=replace(row.request, min_tokens=min_tokens))


def having_said(row: Row, tokens: Sequence[int]) -> Row:
    """A row whose penalties count `tokens` too, while its min_tokens does not."""
    return replace(_with_min_tokens(row, row.request.min_tokens + len(tokens)), tokens=[*row.tokens, *tokens])


@fault(6, "process", "a penalty")
def penalties_miss_draft(site: Site, process: Original, row: Row, drafted: list[int], logits: Any) -> Any:
    """Penalties do not count the tokens accepted earlier in the same block."""
    wrong = process(_with_min_tokens(row, row.request.min_tokens - len(drafted)), [], logits)
    return as_if(site, process, row, drafted, logits, wrong)


@fault(6, "process", "a penalty, and a rejection", held_out=True)
def penalties_count_rejected(site: Site, process: Original, row: Row, drafted: list[int], logits: Any) -> Any:
    """Penalties go on counting tokens that were rejected."""
    rejected = [token for step in row.steps for token in step.draft[step.accepted :]]
    return as_if(site, process, row, drafted, logits, process(having_said(row, rejected), drafted, logits))


@fault(6, "process", "a logit bias")
def bias_on_first_only(site: Site, process: Original, row: Row, drafted: list[int], logits: Any) -> Any:
    """The logit bias is applied to a block's first position alone."""
    unbiased = replace(row, penalties=replace(row.penalties, logit_bias={})) if drafted else row
    return as_if(site, process, row, drafted, logits, process(unbiased, drafted, logits))


@fault(6, "process", "a penalty, a bias or min_tokens, and a full draft that is accepted whole")
def bonus_unprocessed(site: Site, process: Original, row: Row, drafted: list[int], logits: Any) -> Any:
    """The bonus token is chosen from the raw logits."""
    wrong = logits if len(drafted) == site.decoder.k else process(row, drafted, logits)
    return as_if(site, process, row, drafted, logits, wrong)


@fault(6, "process", "min_tokens that ends inside a block")
def min_tokens_per_block(site: Site, process: Original, row: Row, drafted: list[int], logits: Any) -> Any:
    """A block that starts within min_tokens may not stop anywhere."""
    wrong = process(_with_min_tokens(row, row.request.min_tokens + len(drafted)), drafted, logits)
    return as_if(site, process, row, drafted, logits, wrong)


@fault(6, "process", "min_tokens, and a stop id after a drafted token", held_out=True)
def min_tokens_on_first_only(site: Site, process: Original, row: Row, drafted: list[int], logits: Any) -> Any:
    """Stop ids are held back at a block's first position alone."""
    wrong = process(_with_min_tokens(row, 0) if drafted else row, drafted, logits)
    return as_if(site, process, row, drafted, logits, wrong)
