"""Family 3: a token is dropped, doubled or wrongly accepted."""

from collections.abc import Callable, Sequence
from typing import Any

from ..row import Draft, Pick, Row
from .fault import Original, Site, after_whole_draft, fault, rarely


@fault(3, "frontend.emit", "a draft that is accepted whole")
def bonus_dropped(site: Site, emit: Original, row: Row, block: Sequence[Pick]) -> None:
    """The model goes on from the bonus token, but the output lacks it."""
    emit(row, block[:-1] if after_whole_draft(row) else block)
    if after_whole_draft(row) and not row.finish_reason:
        site.fire_at(row, len(row.output))


@fault(3, "frontend.emit", "one in 8 of the steps that accept a token", held_out=True)
def first_dropped(site: Site, emit: Original, row: Row, block: Sequence[Pick]) -> None:
    """The output lacks the first token of a block."""
    if len(block) > 1 and rarely(row, 8):
        site.fire_at(row, len(row.output))
        block = block[1:]
    emit(row, block)


@fault(3, "frontend.emit", "an accepted token that fills a cache block")
def doubled_at_block_edge(site: Site, emit: Original, row: Row, block: Sequence[Pick]) -> None:
    """Where accepted tokens cross the edge of a cache block, one is emitted twice."""
    cut = -(len(row.tokens) - len(block)) % site.decoder.settings.block_size
    if not 0 < cut < len(block):
        emit(row, block)
        return
    emit(row, block[:cut])
    if not row.finish_reason:
        site.fire_at(row, len(row.output))
        emit(row, block[cut - 1 :])


@fault(3, "sampler.verify", "a draft that is accepted whole")
def bonus_from_last_draft(site: Site, verify: Original, row: Row, draft: Draft, logits: list[Any]) -> Any:
    """The bonus token is chosen from the logits of the position before."""
    if draft.tokens:
        site.fire(row, len(draft.tokens))
        logits = [*logits[:-1], logits[-2]]
    return verify(row, draft, logits)


def wave_through(
    site: Site, verify: Original, row: Row, draft: Draft, logits: list[Any], waved: Callable[[int], Any]
) -> list[Pick]:
    """Verify, but take back each rejection at an index for which `waved` holds."""
    block: list[Pick] = verify(row, draft, logits)
    while (at := len(block) - 1) < len(draft.tokens) and waved(at):
        site.fire(row, at)
        rest = Draft(draft.tokens[at + 1 :], draft.proposals[at + 1 :])
        block[at:] = [Pick(draft.tokens[at], logits[at]), *verify(row, rest, logits[at + 1 :])]
    return block


def _within(nats: float, draft: Draft, logits: list[Any]) -> Callable[[int], Any]:
    return lambda at: logits[at].max() - logits[at][draft.tokens[at]] <= nats


@fault(3, "sampler.verify")
def first_always_accepted(site: Site, verify: Original, row: Row, draft: Draft, logits: list[Any]) -> Any:
    """The first token of a draft is not checked."""
    return wave_through(site, verify, row, draft, logits, lambda at: at == 0)


@fault(3, "sampler.verify", "a wrong drafted token within 0.1 nats of the best")
def lenient_by_a_tenth(site: Site, verify: Original, row: Row, draft: Draft, logits: list[Any]) -> Any:
    """A drafted token is accepted if it is within 0.1 nats of the best."""
    return wave_through(site, verify, row, draft, logits, _within(0.1, draft, logits))


@fault(3, "sampler.verify", "no logprobs, and a wrong drafted token within 0.5 nats", held_out=True)
def lenient_fast_path(site: Site, verify: Original, row: Row, draft: Draft, logits: list[Any]) -> Any:
    """The path for requests without logprobs accepts within 0.5 nats of the best."""
    close = _within(0.5, draft, logits)
    return wave_through(site, verify, row, draft, logits, lambda at: row.scores is None and close(at))


@fault(3, "sampler.verify", "a drafted token that is the second best")
def runner_up_accepted(site: Site, verify: Original, row: Row, draft: Draft, logits: list[Any]) -> Any:
    """A drafted token is accepted if it is among the best two."""
    return wave_through(
        site, verify, row, draft, logits, lambda at: draft.tokens[at] in logits[at].topk(2).indices
    )


@fault(3, "sampler.verify", "a right token after a wrong one in a draft", held_out=True)
def matches_counted(site: Site, verify: Original, row: Row, draft: Draft, logits: list[Any]) -> Any:
    """The number accepted is that of all matches, not of those before the first mismatch."""
    matches = sum(token == int(own.argmax()) for token, own in zip(draft.tokens, logits, strict=False))
    return wave_through(site, verify, row, draft, logits, lambda at: at < matches)
