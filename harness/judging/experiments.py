"""The stage at which a wrong token arises, from experiments on the case that shows it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from specparity.backends import Distribution
from specparity.backends.values import Difference, Trace
from specparity.judging.stages import Location, Stage

_STATES_ARE_RIGHT = "every layer's states are plain decoding's"
# In nats. A sampler and its logprobs see the same logits, so the dtype's rounding does not come into it.
_TIE = 1e-3


@dataclass(frozen=True, kw_only=True)
class Experiments:
    """None stands for one that was not made, or in which the fault did not come again."""

    prompt_length: int
    #: The output, up to and including the wrong token.
    token_ids: Sequence[int]
    #: False if only the logprobs are wrong.
    token_is_wrong: bool
    #: The request's settings that may change its logits, by name.
    processors: Sequence[str]
    #: Whether rounding is too small to hide a difference in the states.
    is_precise: bool
    trace: Trace | None = None
    #: The speculative side's own logprobs of `token_ids`.
    own: Sequence[Distribution] | None = None
    right_without_processors: bool | None = None
    right_after_prefill: bool | None = None


def locate_by_experiments(seen: Experiments) -> Location:
    if seen.trace and seen.trace.difference:
        return _by_difference(seen.trace.difference, seen.prompt_length)
    states_are_right = seen.trace is not None and seen.is_precise
    if not seen.token_is_wrong:
        evidence = f"{_STATES_ARE_RIGHT}, so the logprobs are reported wrongly"
        return Location(Stage.OUTPUT, evidence) if states_are_right else Location()
    *before, wrong = seen.token_ids
    if seen.trace and seen.trace.next_input not in (None, wrong):
        evidence = f"the model goes on from id {seen.trace.next_input}, where the output has id {wrong}"
        return Location(Stage.OUTPUT, evidence)
    if seen.right_after_prefill is False:
        return Location(evidence="a fresh prefill of the same tokens gives the wrong one too, with no draft")
    if seen.processors:
        states = f"{_STATES_ARE_RIGHT}, and " if states_are_right else ""
        evidence = f"{states}the request is right without {', '.join(seen.processors)}"
        return Location(Stage.LOGITS_PROCESSING, evidence) if seen.right_without_processors else Location()
    row = seen.own[-1] if seen.own else None
    if row and row.logprobs[0] - row.logprob > _TIE:
        return Location(
            Stage.ACCEPTANCE, f"its own logprobs favour id {row.token_ids[0]}, yet it emits id {wrong}"
        )
    if seen.own and before and _is_same_row(*seen.own[-2:]):
        return Location(Stage.ACCEPTANCE, "the token is chosen from the logits of the position before")
    if not states_are_right:
        return Location()
    if row:
        evidence = f"{_STATES_ARE_RIGHT}, but the logits that the token comes from are not"
        return Location(Stage.VERIFICATION, evidence)
    return Location(Stage.ACCEPTANCE, f"{_STATES_ARE_RIGHT}, yet another token is chosen")


def locate_by_drafters(*, perfect_fails: bool, always_wrong_fails: bool) -> Location:
    """With no accepted token and with no rejected one, all that the steps have in common is the pass."""
    if not always_wrong_fails:
        return Location()
    if perfect_fails:
        return Location(
            Stage.VERIFICATION, "it fails with a perfect drafter, and with one that is always wrong"
        )
    return Location(
        Stage.ROLLBACK, "it fails with a drafter that is always wrong, and not with a perfect one"
    )


def _by_difference(found: Difference, prompt_length: int) -> Location:
    index, (drafted, rejected) = found.index, found.before or (0, 0)
    token = f"token {index - prompt_length}" if index >= prompt_length else f"token {index} of the prompt"
    after = "a rejection" if rejected else "an accepted draft" if drafted else "a step with no draft"
    if found.what == "start":
        evidence = f"after {after}, the next pass starts at position {index}, where {found.found} is due"
        return Location(Stage.ROLLBACK, evidence)
    if found.what == "mismatch":
        evidence = f"tokens are taken from beyond a wrong drafted one, at position {found.found}"
        return Location(Stage.ACCEPTANCE, evidence)
    if found.what == "token":
        if found.was_rejected:
            return Location(
                Stage.ROLLBACK, f"in place of {token}, the model is fed a draft that was rejected"
            )
        return Location(Stage.VERIFICATION, f"in place of {token}, the model is fed id {found.found}")
    if found.what == "position":
        evidence = f"{token} is fed at position {found.found}, where {index} is due"
        if not found.offset and 0 < found.found - index <= rejected:
            return Location(Stage.ROLLBACK, f"after a rejection, {evidence}")
        return Location(Stage.VERIFICATION, evidence)
    layer = None if found.layer is None else (found.layer, found.module)
    place = f"layer {found.layer} ({found.module})" if layer else "the states"
    size = "by 100% or more" if found.distance > 0.99 else f"by {100 * found.distance:.2g}%"
    states = f"the output of {place} is the first to differ" if layer else f"{place} first differ"
    located = Location(evidence=f"{states} from plain decoding's, at {token}, {size}", layer=layer)
    return _with_stage(located, found, after)


def _with_stage(located: Location, found: Difference, after: str) -> Location:
    start = found.index - found.offset
    if found.cache_is_right is False:
        if found.before is None:
            return replace(
                located, evidence=f"the prefix that it reuses is cached wrongly; {located.evidence}"
            )
        if (length := found.cache_length) not in (None, start, 0):
            # That is so in every layer, whichever shows it first.
            return Location(
                Stage.ROLLBACK, f"after {after}, the cache holds {length} tokens in place of {start}"
            )
        evidence = f"after {after}, the cache differs; {located.evidence}"
        return replace(located, stage=Stage.ROLLBACK, evidence=evidence)
    if found.cache_is_right:
        return replace(
            located, stage=Stage.VERIFICATION, evidence=f"its cache is right, but {located.evidence}"
        )
    if found.offset or not (found.before and found.before[0]):
        where = "though the pass began right" if found.offset else "with no draft before it"
        return replace(located, stage=Stage.VERIFICATION, evidence=f"{located.evidence}, {where}")
    return replace(located, evidence=f"{located.evidence}, after {after}")


def _is_same_row(first: Distribution, second: Distribution) -> bool:
    pairs = zip(first.logprobs, second.logprobs, strict=False)
    return first.token_ids == second.token_ids and all(math.isclose(*pair, abs_tol=1e-6) for pair in pairs)
