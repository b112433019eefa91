"""Which requests a comparison sends, in rounds that grow until one settles it.

The rounds are fixed beforehand and share the false-alarm rate, so it is valid to stop after any of them.
"""

import math
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from specparity.cases.selection import Selected

# Sampled requests in each round. The last gives over 100,000 drafted tokens at k=7, where the public
# report's drop took 60,000.
_ROUND_SIZES = (8, 48, 192, 768)
#: Repeats add nothing at temperature 0, so its last round has longer outputs instead.
LONGER_MAX_TOKENS = 256


class RequestKey(NamedTuple):
    """One request, the same for both arms."""

    case_id: str
    temperature: float
    repeat: int = 0
    longer: bool = False


@dataclass(frozen=True, kw_only=True)
class Plan:
    #: What the first round uses, and what the later ones do. They differ if the user chose no cases.
    first: Sequence[Selected]
    all: Sequence[Selected]
    temperatures: Sequence[float]
    repeats: int | None
    may_lengthen: bool

    def keeping(self, case_ids: Container[str]) -> "Plan":
        first, kept = ([item for item in part if item.case.id in case_ids] for part in (self.first, self.all))
        return replace(self, first=first or kept, all=kept)

    def rounds(self, temperature: float) -> list[tuple[RequestKey, ...]]:
        """Each is all that is judged in its round, so it may hold an earlier one's requests."""
        if not temperature:
            rounds = [_keys(self.first, 0.0), _keys(self.all, 0.0)]
            if self.may_lengthen:
                rounds.append(_keys(self.all, 0.0, longer=True))
        elif self.repeats:
            rounds = [_keys(self.all, temperature, self.repeats)]
        else:
            sizes = zip([self.first, *[self.all] * (len(_ROUND_SIZES) - 1)], _ROUND_SIZES, strict=True)
            rounds = [_keys(cases, temperature, math.ceil(size / len(cases))) for cases, size in sizes]
        return list(dict.fromkeys(rounds))

    def how_to_get(self, factor: float, keys: Sequence[RequestKey]) -> str:
        """The flags that give `factor` times the data of `keys`."""
        wanted = math.ceil(factor * len(keys))
        if keys[0].temperature:
            return f"Run it with --repeats {math.ceil(wanted / len(self.all))}."
        return f"Give about {wanted:,} prompts with --cases, or longer outputs with --max-tokens."


def default_temperatures(selected: Sequence[Selected]) -> list[float]:
    """Greedy, and the cases' own usual temperature or else 1."""
    own = Counter(item.case.temperature for item in selected if item.case.temperature)
    return [0.0, own.most_common(1)[0][0] if own else 1.0]


def _keys(
    cases: Sequence[Selected], temperature: float, repeats: int = 1, *, longer: bool = False
) -> tuple[RequestKey, ...]:
    return tuple(
        RequestKey(item.case.id, temperature, repeat, longer) for repeat in range(repeats) for item in cases
    )
