"""The test: bet, token by token, that an event is more or less likely than the plain engine says.

Each bet is a likelihood ratio, and so is their average. On a correct sampler its expectation is at most 1
wherever outputs stop and however many more are drawn, so it reaches 1 / rate with a chance of at most rate
(Ville's inequality). Nothing here is asymptotic but the comparison with the control.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy.special import logsumexp

from specparity.judging.sampling.events import Event, Observation, tilted
from specparity.judging.sampling.nucleus import Floats

# The shifts in an event's log-odds that are bet on, up and down. The first takes some 10,000 tokens to
# see, and the last is all but certainty. One that lies between two loses at most a ninth of its evidence.
_TILTS = 0.125 * 2.0 ** np.arange(6)
# The shifts that the sensitivity is looked for among. The last is a greedy sampler.
_SHIFTS = np.geomspace(0.05, 20, 60)
# A shift counts as seen if it is caught nine times in ten: the normal quantile.
_NINE_IN_TEN = 1.28
# The share of the outputs that a rare fault is taken to touch.
_FEW = 0.1
_ROW = {event: row for row, event in enumerate(Event)}

Group = Sequence[Observation]


@dataclass(frozen=True, kw_only=True)
class Skew:
    """How the bets on some outputs came out, and the one that won most."""

    p_value: float
    event: Event
    #: 1 if the event is too common, -1 if it is too rare.
    direction: int
    #: The outputs that it was on: each is an index into the groups, and one into that group.
    outputs: tuple[tuple[int, int], ...]


def find_skew(groups: Sequence[Group]) -> Skew:
    """Half is staked on all outputs, a quarter on single settings, and a quarter on a few outputs."""
    places = [(group, index) for group, outputs in enumerate(groups) for index in range(len(outputs))]
    by_group = [np.stack([winnings(output) for output in group]) for group in groups]
    each = np.concatenate(by_group)
    few = np.logaddexp(math.log(1 - _FEW), math.log(_FEW) + each).sum(axis=0)
    alone = [won.sum(axis=0) - math.log(2 * len(groups)) for won in by_group]
    logs = np.stack([*alone, each.sum(axis=0), few - math.log(2)])
    evidence = float(logsumexp(logs)) - _dilution()
    bet, event, side, tilt = np.unravel_index(logs.argmax(), logs.shape)
    if bet < len(groups):
        places = [place for place in places if place[0] == bet]
    elif bet > len(groups):
        likely = each[:, event, side, tilt] > -math.log(_FEW)
        places = list(compress(places, likely)) or places
    return Skew(
        p_value=math.exp(-max(evidence, 0)),
        event=list(Event)[event],
        direction=-1 if side else 1,
        outputs=tuple(places),
    )


def winnings(observation: Observation) -> Floats:
    """The log of each bet's likelihood ratio: by event, up or down, and tilt."""
    happened = observation.happened.sum(axis=1, keepdims=True)
    up = happened * _TILTS - _price(observation.most, _TILTS).sum(axis=1)
    down = happened * -_TILTS - _price(observation.least, -_TILTS).sum(axis=1)
    return np.stack([up, down], axis=1)


def counts(group: Group, event: Event) -> tuple[int, float]:
    """How often the event happened, and how often it was due."""
    return int(_joined(group, "happened", event).sum()), float(_joined(group, "chance", event).sum())


def control_p_value(speculative: Group, plain: Group, skew: Skew) -> float:
    """Of the sides' being equally far from prompt logprobs, as they are if those are what is off."""
    from scipy.stats import ttest_ind_from_stats

    sides = [
        _joined(side, "happened", skew.event) - _joined(side, "chance", skew.event)
        for side in (speculative, plain)
    ]
    if min(map(len, sides)) < 2:
        return 1.0
    # A side whose every token is certain has no spread, which the test cannot divide by.
    moments = [
        figure for side in sides for figure in (skew.direction * side.mean(), side.std() + 1e-9, len(side))
    ]
    return float(ttest_ind_from_stats(*moments, equal_var=False, alternative="greater").pvalue)


def sensitivity(group: Group, rate: float) -> float | None:
    """The least rise in the likeliest token's share that would be caught. None if not even greedy would."""
    chance = _drafted(group, "chance")
    for shift in _SHIFTS:
        if _sure_winnings(group, shift) >= _threshold(rate):
            return float((tilted(chance, shift) - chance).mean())
    return None


def shortfall(group: Group, rate: float) -> float | None:
    """How many times as many such tokens it takes to catch a greedy sampler, if any number does."""
    won = _sure_winnings(group, _SHIFTS[-1])
    return _threshold(rate) / won if won > 0 else None


def _sure_winnings(group: Group, shift: float) -> float:
    chance = tilted(_drafted(group, "chance"), shift)
    count = chance.sum() - _NINE_IN_TEN * math.sqrt((chance * (1 - chance)).sum())
    return float((count * _TILTS - _price(_drafted(group, "most"), _TILTS).sum(axis=0)).max())


def _threshold(rate: float) -> float:
    return _dilution() - math.log(rate)


def _dilution() -> float:
    """The stake is split between all outputs and some, the events, up and down, and the tilts."""
    return math.log(2 * len(Event) * 2 * len(_TILTS))


def _price(chances: Floats, tilts: Floats) -> Floats:
    return np.log1p(chances[..., None] * np.expm1(tilts))


def _joined(group: Group, field: str, event: Event, start: int = 0) -> Floats:
    return np.concatenate([np.empty(0), *(getattr(item, field)[_ROW[event], start:] for item in group)])


def _drafted(group: Group, field: str) -> Floats:
    """Most engines take an output's first token from the prefill, where no draft reaches."""
    return _joined(group, field, Event.BEST, start=1)
