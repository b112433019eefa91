"""Tells bugs with one symptom apart, by what their failing cases have that the passing ones lack."""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import fields
from typing import NamedTuple

from specparity.cases.case import Case

#: What a request has that a bare one lacks, such as "stop" or "options.guidance_scale".
Triggers = frozenset[str]

# Every case has these, or they only let it run on or choose its sample.
_NOT_SETTINGS = ("id", "origin", "wave", "prompt", "messages", "prompt_ids", "max_tokens", "ignore_eos")
_DEFAULTS = {f.name: f.default for f in fields(Case) if f.name not in (*_NOT_SETTINGS, "options")}
# In nats. A trigger is one of some ninety that chance could have favoured.
_COST_OF_A_TRIGGER = 4.5
# One bug strikes some kinds of case a few times as often as others. It takes more to be another bug.
_TIMES_AS_OFTEN = 8
_LISTS_KEPT, _MOST_BEHIND = 4, 3 * _COST_OF_A_TRIGGER


def settings_of(case: Case) -> Triggers:
    named = (name for name, default in _DEFAULTS.items() if getattr(case, name) != default)
    return frozenset((*named, *(f"options.{key}" for key in case.options)))


class Occurrence(NamedTuple):
    """One failing case."""

    triggers: Triggers
    #: Equal for cases that meet the very same failure, such as one wrong token after one prompt.
    event: Hashable


class _Share(NamedTuple):
    """The cases that have a trigger and none that comes before it in its list. None stands for the rest."""

    trigger: str | None
    failures: Counter[Triggers]
    passes: Counter[Triggers]

    @property
    def rate(self) -> float:
        return self.failures.total() / max(self.failures.total() + self.passes.total(), 1)

    def split(self, trigger: str) -> list["_Share"]:
        failures, passes = (
            Counter({key: count for key, count in cases.items() if trigger in key})
            for cases in (self.failures, self.passes)
        )
        return [
            _Share(trigger, failures, passes),
            _Share(None, self.failures - failures, self.passes - passes),
        ]


def blame(failing: Sequence[Occurrence], passing: Counter[Triggers]) -> list[str | None]:
    """For each failure, the trigger of its bug, or None. Failures that get one answer are one bug.

    The list of triggers is the one that describes which cases failed in the fewest nats.
    """
    # A wrong token that also comes without some setting is not that setting's doing.
    events: dict[Hashable, Triggers] = {}
    for triggers, event in failing:
        events[event] = events.get(event, triggers) & triggers
    shares = _cheapest(_Share(None, Counter(events.values()), passing))
    owners = _owners(shares)
    return [owners[next(s.trigger for s in shares if _has(events[e], s.trigger))] for _, e in failing]


def _cheapest(everything: _Share) -> list[_Share]:
    """A beam search: the best first trigger may be a broad one, which two narrow ones beat together."""
    best = [everything]
    beam = [best]
    while beam:
        longer = sorted((longer for shares in beam for longer in _extensions(shares)), key=_cost)
        best = min([best, *longer[:1]], key=_cost)
        beam = [shares for shares in longer[:_LISTS_KEPT] if _cost(shares) < _cost(best) + _MOST_BEHIND]
    return best


def _extensions(shares: list[_Share]) -> Iterator[list[_Share]]:
    *before, rest = shares
    for own, others in map(rest.split, sorted(set().union(*rest.failures))):
        if own.rate > others.rate:
            yield [*before, own, others]


def _cost(shares: Sequence[_Share]) -> float:
    """Each share has a rate of its own, and one with no failure costs nothing."""
    cost = _COST_OF_A_TRIGGER * (len(shares) - 1)
    for share in shares:
        if failures := share.failures.total():
            passes = share.passes.total()
            cost += math.lgamma(failures + passes + 2) - math.lgamma(failures + 1) - math.lgamma(passes + 1)
    return cost


def _owners(shares: Sequence[_Share]) -> dict[str | None, str | None]:
    """A share goes to a later one that would explain its failures well enough."""
    owners: dict[str | None, str | None] = {}
    for place, share in reversed(list(enumerate(shares))):
        explaining = (
            owners[later.trigger]
            for later in shares[place + 1 :]
            if share.rate < _TIMES_AS_OFTEN * later.rate
            if 2 * sum(_has(key, later.trigger) for key in share.failures.elements()) > share.failures.total()
        )
        owners[share.trigger] = next(explaining, share.trigger)
    return owners


def _has(triggers: Collection[str], trigger: str | None) -> bool:
    return trigger is None or trigger in triggers
