"""Family 5: a request ends too late or too early. Family 14: it never ends."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..row import Row
from .fault import Original, Site, after_rejection, after_whole_draft, fault, rarely

# Spares the CPU while the harness waits for its timeout.
_RETRY_SECONDS = 0.01


def _at_block_end(row: Row) -> bool:
    return len(row.output) > row.steps[-1].start + row.steps[-1].accepted


def _late(site: Site, row: Row, due: bool) -> bool:
    """Whether to end now, for a check that has no effect inside a block."""
    if due and not _at_block_end(row):
        site.fire_at(row, len(row.output))
    return due and _at_block_end(row)


def _early(site: Site, row: Row, wrongly: bool) -> bool:
    """Whether to end a request at the end of a block, although it should go on."""
    if ends := wrongly and _at_block_end(row) and len(row.output) < row.budget:
        site.fire_at(row, len(row.output))
    return ends


@fault(5, "frontend.at_stop_id", "a stop id inside an accepted block")
def stop_id_at_block_end(site: Site, at_stop_id: Original, row: Row) -> bool:
    """A stop id ends the request only when its block is over."""
    return _late(site, row, any(token in row.stop_ids for token in row.output[row.steps[-1].start :]))


@fault(5, "frontend.at_stop_id", "a stop id inside an accepted block", held_out=True)
def stop_id_missed(site: Site, at_stop_id: Original, row: Row) -> bool:
    """Only the last token of a block is compared with the stop ids."""
    return _late(site, row, at_stop_id(row))


@fault(5, "frontend.at_stop_string", "a stop string that ends inside an accepted block")
def stop_string_at_block_end(site: Site, at_stop_string: Original, row: Row, known: int) -> bool:
    """The text is cut at a stop string, but the rest of the block's ids are kept."""
    known = site.memory.pop(row, known)
    if due := at_stop_string(replace(row), known):
        site.memory[row] = known
    return _late(site, row, due) and at_stop_string(row, known)


@fault(5, "frontend.at_budget", "max_tokens that ends inside an accepted block")
def budget_at_block_end(site: Site, at_budget: Original, row: Row) -> bool:
    """Drafts are not shortened to fit max_tokens, and their blocks are emitted whole."""
    return _late(site, row, at_budget(row))


@budget_at_block_end.also("draft_length")
def _whatever_the_budget(site: Site, draft_length: Original, row: Row) -> int:
    return max(min(site.decoder.k, site.decoder.model.context_length - len(row.tokens)), 0)


@fault(5, "frontend.at_budget", "a rejection within k tokens of max_tokens")
def budget_counts_rejected(site: Site, at_budget: Original, row: Row) -> bool:
    """The last step's rejected tokens count against max_tokens."""
    step = row.steps[-1]
    return at_budget(row) or _early(site, row, step.start + len(step.draft) + 1 >= row.budget)


@fault(5, "frontend.at_stop_id", "a stop id in the rejected part of a draft")
def stop_id_in_rejected(site: Site, at_stop_id: Original, row: Row) -> bool:
    """A drafted stop id ends the request although it was rejected."""
    return at_stop_id(row) or _early(site, row, any(token in row.stop_ids for token in row.steps[-1].draft))


def _retry(site: Site, step: Original, rows: Sequence[Row], stuck: Callable[[Row], bool]) -> None:
    for row in filter(stuck, rows):
        site.fire_at(row, len(row.output))
    if others := [row for row in rows if not stuck(row)]:
        step(others)
    else:
        time.sleep(_RETRY_SECONDS)


@fault(14, "step", "one rejection in 24")
def retry_after_rejection(site: Site, step: Original, rows: Sequence[Row]) -> None:
    """A row is put back in the queue after a rejection, again and again."""
    _retry(site, step, rows, lambda row: after_rejection(row) and rarely(row, 24))


@fault(14, "step", "one token left after a draft that was accepted whole", held_out=True)
def waits_for_a_draft(site: Site, step: Original, rows: Sequence[Row]) -> None:
    """A row waits for its next draft, for which there is no room."""
    _retry(site, step, rows, lambda row: after_whole_draft(row) and row.budget - len(row.output) == 1)
