"""What a finding's tokens say of its cause. A family is named only where chance would not explain them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import NamedTuple

from specparity.backends import Generation, ModelInfo, Request
from specparity.backends.values import DEFAULT_K
from specparity.judging.chance import binomial_tail
from specparity.judging.families import Family
from specparity.judging.noise import decodes_from_raw_logits


class BatchContext(Enum):
    """What a wrong token needed in order to come again on a new engine."""

    NONE = "It also fails alone, on a new engine."
    BATCH = "It needs the batch: alone it passes, and with the same neighbours it fails again."
    HISTORY = "It needs earlier requests, or comes only at times: on a new engine its batch passes."


_OF_KIND = {
    "overrun": Family.ENDING,
    "truncated": Family.ENDING,
    "bad_response": Family.TEXT,
    "hang": Family.RETRY,
    "sampling": Family.SAMPLING,
    "acceptance": Family.DRAFTER,
}
_OF_BATCH_CONTEXT = {BatchContext.BATCH: Family.BATCH, BatchContext.HISTORY: Family.HISTORY}
# A dozen traits are tried, so each must be this unlikely, and true of this share of the wrong tokens.
_CHANCE, _SHARE = 0.005, 0.75
_PERIODIC = ("block", "prefill chunk")
# The tokens of more cases would not change a share.
_MOST_OUTPUTS = 200


@dataclass(frozen=True)
class ObservedOutput:
    request: Request
    output: Generation
    #: None for an output that passed.
    first_wrong: int | None = None


class Cause(NamedTuple):
    clues: tuple[str, ...] = ()
    family: Family | None = None


class _Spot(NamedTuple):
    """One token, and the step that emitted it."""

    request: Request
    position: int
    token_id: int
    offset: int = 0
    #: Drafted and accepted, in this step and in the one before. None if the engine does not tell.
    step: tuple[int, int] | None = None
    before: tuple[int, int] = (0, 0)

    @property
    def length(self) -> int:
        return len(self.request.prompt_ids) + self.position

    @property
    def is_drafted(self) -> bool:
        return self.step is not None and self.offset < self.step[1]

    @property
    def is_bonus(self) -> bool:
        return self.step is not None and 0 < self.offset == self.step[0]

    @property
    def follows_rejection(self) -> bool:
        return self.before[1] < self.before[0]


class _Trait(NamedTuple):
    words: str
    family: Family
    holds: Callable[[_Spot], bool]


def find_cause(
    kind: str,
    observed: Sequence[ObservedOutput],
    model: ModelInfo,
    boundaries: Mapping[str, int],
    batch_context: BatchContext | None = None,
) -> Cause:
    """`observed` are the finding's cases, the one that it shows first, and then any that passed."""
    if kind in _OF_KIND:
        return Cause(family=_OF_KIND[kind])
    spots = [(output, list(_spots(output))) for output in observed[:_MOST_OUTPUTS]]
    wrong = [own[-1] for output, own in spots if own and own[-1].position == output.first_wrong]
    if not wrong:
        return Cause()
    if all(spot.request.temperature for spot in wrong):
        return Cause(family=Family.SAMPLING)
    clues = [
        *_place(wrong[0]),
        *_nearby(wrong[0], boundaries),
        *([batch_context.value] if batch_context else []),
    ]
    size = model.vocabulary.size or float("inf")
    if all(spot.token_id in (0, model.vocabulary.unk_id) or not 0 <= spot.token_id < size for spot in wrong):
        return Cause((*clues, "Each wrong token is id 0, unk or outside the vocabulary."), Family.LOGITS)
    if batch_context in _OF_BATCH_CONTEXT:
        return Cause(tuple(clues), _OF_BATCH_CONTEXT[batch_context])
    everywhere = [spot for _, own in spots for spot in own]
    common = _common_trait(wrong, everywhere, list(_traits(wrong, model, boundaries)))
    return Cause((*clues, *common.clues), common.family)


def _spots(output: ObservedOutput) -> Iterator[_Spot]:
    """Up to the first wrong token, with it."""
    request, token_ids = output.request, output.output.token_ids or ()
    steps = output.output.steps or ()
    places = [
        (offset, step, before)
        for step, before in zip(steps, ((0, 0), *steps), strict=False)
        for offset in range(step[1] + 1)
    ]
    end = None if output.first_wrong is None else output.first_wrong + 1
    for position, token_id in enumerate(token_ids[:end]):
        yield _Spot(request, position, token_id, *(places[position] if position < len(places) else ()))


def _place(spot: _Spot) -> Iterator[str]:
    if spot.step is None:
        return
    drafted = spot.step[0]
    if spot.is_drafted:
        role = f"is the drafter's: number {spot.offset + 1} of a draft of {drafted}, and accepted"
    elif spot.is_bonus:
        role = f"is the bonus after a draft of {drafted} that was accepted whole"
    elif drafted:
        role = f"replaces number {spot.offset + 1} of a draft of {drafted}, which was rejected"
    else:
        role = "comes from a step with no draft"
    before = " The step before had a rejection." if spot.follows_rejection else ""
    yield f"Token {spot.position} {role}.{before}"


def _nearby(spot: _Spot, boundaries: Mapping[str, int]) -> Iterator[str]:
    reach = (spot.step[0] if spot.step else 0) + 1
    for name, length in boundaries.items():
        # Some multiple of a small block is always within a draft's reach.
        edge = round(spot.length / length) * length if name in _PERIODIC else length
        if edge and abs(spot.length - edge) <= (1 if name in _PERIODIC else reach):
            yield f"It follows {spot.length:,} tokens in all, near a boundary: the {name} ({length:,})."


def _traits(wrong: Sequence[_Spot], model: ModelInfo, boundaries: Mapping[str, int]) -> Iterator[_Trait]:
    yield _Trait("are the drafter's", Family.VERIFICATION, lambda spot: spot.is_drafted)
    yield _Trait("are a bonus", Family.VERIFICATION, lambda spot: spot.is_bonus)
    yield _Trait("come in the step after a rejection", Family.ROLLBACK, lambda spot: spot.follows_rejection)
    yield _Trait(
        "have a logits processor or min_tokens",
        Family.PROCESSORS,
        lambda spot: not decodes_from_raw_logits(spot.request, model),
    )
    for name, length in boundaries.items():
        if name not in _PERIODIC:
            yield _Trait(f"lie past the {name} ({length:,})", Family.OVERFLOW, partial(_lies_past, length))
    if chunk := boundaries.get("prefill chunk"):
        k = max((spot.step[0] for spot in wrong if spot.step), default=0)
        yield _Trait(
            "follow a prompt whose last prefill chunk is as short as a draft",
            Family.PREFILL,
            lambda spot: 0 < len(spot.request.prompt_ids) % chunk <= max(k, DEFAULT_K) + 1,
        )


def _lies_past(length: int, spot: _Spot) -> bool:
    return spot.length >= length


def _common_trait(wrong: Sequence[_Spot], everywhere: Sequence[_Spot], traits: Sequence[_Trait]) -> Cause:
    """The trait that the wrong tokens share against the longest odds."""
    # Cases that differ only in their stops meet one wrong token again and again.
    wrong = list({(spot.request.prompt_ids, spot.position): spot for spot in wrong}.values())
    found = []
    for trait in traits:
        hits, usual = sum(map(trait.holds, wrong)), sum(map(trait.holds, everywhere)) / len(everywhere)
        if hits >= _SHARE * len(wrong) and (chance := binomial_tail(hits, len(wrong), usual)) < _CHANCE:
            clue = f"{hits} of {len(wrong)} wrong tokens {trait.words}, against {usual:.0%} of all tokens."
            found.append((chance, Cause((clue,), trait.family)))
    return min(found, key=lambda pair: pair[0])[1] if found else Cause()
