"""Turns a sampled output into events with known chances, each aimed at a way in which speculation goes wrong.

What an event is at a position depends on the prefix alone, never on the token drawn there.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

import numpy as np

from specparity.backends import Distribution, ModelInfo, Request
from specparity.judging.noise import Noise
from specparity.judging.sampling.nucleus import LOWEST_TEMPERATURE, Floats, Mask, Nucleus

# Engines' n-gram drafters match up to between two and five tokens, and mostly agree on what follows.
_LONGEST_MATCH = 3
# A logit's rounding is as often up as down, so it shifts the odds over many tokens by far less than it
# can at one. This much is allowed however many tokens there are: in bfloat16, 0.1 nats.
_LASTING_SHARE_OF_NOISE = 1 / 3


class Event(Enum):
    BEST = "the likeliest token"
    FIRST_COPY = "the token that an n-gram draft copies from the first match"
    LAST_COPY = "the token that an n-gram draft copies from the latest match"
    DRAFTER = "a token that the drafter rates higher than the target does"
    UNTEMPERED = "a token that ignoring the temperature would favour"
    UPPER_HALF = "a token from the likelier half of the distribution"
    TAIL = "a token from the least likely tenth of the distribution"
    OUTSIDE_CORE = "a token at the edge of top-k or top-p, or far down the list"


@dataclass(frozen=True, kw_only=True)
class Observation:
    """The first four have a row for each Event and a column for each token."""

    happened: Mask
    #: The chance by prompt logprobs, and the least and the most that it can be on the real sampler.
    chance: Floats
    least: Floats
    most: Floats
    chance_not_greedy: Floats
    #: The first token that the sampler cannot have drawn, and the scores there.
    ruled_out: tuple[int, Distribution] | None
    ruled_out_count: int

    @property
    def length(self) -> int:
        return int(self.happened.shape[1])


def observe(
    request: Request,
    token_ids: Sequence[int],
    rows: Sequence[Distribution],
    drafter_rows: Sequence[Distribution],
    model: ModelInfo,
    noise: Noise,
) -> Observation | None:
    """`rows` are the plain engine's, for as many of the tokens as it could score."""
    rows = rows[: next((at for at, row in enumerate(rows) if not _is_usable(row)), len(token_ids))]
    if not rows:
        return None
    token_ids = token_ids[: len(rows)]
    nucleus = Nucleus(rows, request, model, noise)
    drawn = (nucleus.token_ids == np.array(token_ids)[:, None]) & nucleus.core
    in_core = drawn.any(axis=1)
    shares = _shares(nucleus.weights, nucleus.core)
    members = _members(nucleus, shares, _copies(request.prompt_ids, token_ids), drafter_rows)

    # Given that the token is from the core, the chances within it are exact.
    within = np.clip((members * shares).sum(axis=2), 0, 1) * in_core
    least, most = nucleus.chance_outside_core()
    slack = nucleus.blur[:, 0] * _LASTING_SHARE_OF_NOISE / nucleus.temperature
    if request.temperature < LOWEST_TEMPERATURE:
        slack = slack / LOWEST_TEMPERATURE**2
    wrong = np.flatnonzero(nucleus.ruled_out)
    return Observation(
        happened=np.vstack([(members & drawn).any(axis=2), ~in_core & ~nucleus.ruled_out]),
        chance=np.vstack([within, (least + most) / 2]),
        least=tilted(np.vstack([within, least]), -slack),
        most=tilted(np.vstack([within, most]), slack),
        chance_not_greedy=nucleus.chance_not_greedy(),
        ruled_out=(int(wrong[0]), rows[wrong[0]]) if len(wrong) else None,
        ruled_out_count=len(wrong),
    )


def tilted(chances: Floats, nats: Floats | float) -> Floats:
    """With the odds multiplied by exp(nats)."""
    from scipy.special import expit, logit

    return np.asarray(expit(logit(chances) + nats))


def _is_usable(row: Distribution) -> bool:
    return (
        bool(row.logprobs) and np.isfinite(row.logprobs[0]) and not np.isnan(row.logprob + sum(row.logprobs))
    )


def _members(
    nucleus: Nucleus, shares: Floats, copies: Sequence[tuple[int, int]], drafter_rows: Sequence[Distribution]
) -> Mask:
    """For each event within the core, each position and each listed token: whether the token is in it."""
    middles = shares.cumsum(axis=1) - shares / 2
    first_copy, last_copy = np.array(copies).T
    members = {
        Event.BEST: np.broadcast_to(np.arange(shares.shape[1]) == 0, shares.shape),
        Event.FIRST_COPY: nucleus.token_ids == first_copy[:, None],
        Event.LAST_COPY: nucleus.token_ids == last_copy[:, None],
        Event.DRAFTER: _shares(_drafter_weights(nucleus, drafter_rows), nucleus.core) > shares,
        Event.UNTEMPERED: _shares(nucleus.tempered(nucleus.logprobs, 1.0), nucleus.core) > shares,
        Event.UPPER_HALF: middles < 0.5,
        Event.TAIL: middles > 0.9,
    }
    return np.stack([members[event] for event in Event if event is not Event.OUTSIDE_CORE])


def _shares(weights: Floats, core: Mask) -> Floats:
    kept = weights * core
    return np.asarray(kept / np.maximum(kept.sum(axis=1, keepdims=True), np.finfo(float).tiny))


def _drafter_weights(nucleus: Nucleus, rows: Sequence[Distribution]) -> Floats:
    """Of the target's listed tokens. Zero where the drafter does not list one, or gave no row."""
    logprobs = np.full(nucleus.logprobs.shape, -np.inf)
    for target, token_ids, row in zip(logprobs, nucleus.token_ids.tolist(), rows, strict=False):
        listed = {
            id_: value - row.logprobs[0] for id_, value in zip(row.token_ids, row.logprobs, strict=True)
        }
        target[:] = [listed.get(token_id, -np.inf) for token_id in token_ids]
    return np.asarray(np.exp(logprobs / nucleus.temperature))


def _copies(prompt_ids: Sequence[int], token_ids: Sequence[int]) -> list[tuple[int, int]]:
    """At each token, what followed the first and the latest of the longest matches so far, or -1."""
    sequence = (*prompt_ids, *token_ids)
    followers: dict[tuple[int, ...], tuple[int, int]] = {}
    copies = []
    for end, token_id in enumerate(sequence):
        endings = [sequence[start:end] for start in range(max(end - _LONGEST_MATCH, 0), end)]
        copies.append(next((followers[ending] for ending in endings if ending in followers), (-1, -1)))
        for ending in endings:
            followers[ending] = (followers.get(ending, (token_id,))[0], token_id)
    return copies[len(prompt_ids) :]
