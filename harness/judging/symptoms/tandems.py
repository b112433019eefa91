"""Stretches of a sequence that repeat back to back."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from specparity.judging.symptoms.units import Unit

# A few paragraphs. It bounds the work.
LONGEST_PERIOD = 600


@dataclass(frozen=True)
class Tandem:
    start: int
    stop: int
    #: The first copy.
    motif: Sequence[Unit]
    #: Whether the output ends inside it.
    endless: bool

    @property
    def copies(self) -> float:
        return (self.stop - self.start) / len(self.motif)


def find_tandems(units: Sequence[Unit], start: int = 0) -> Iterator[Tandem]:
    """Every unit, and every four, propose the distance to their last occurrence as a period."""
    tail = units[start:]
    yield from _following(units, start, tail)
    yield from _following(units, start, zip(tail, tail[1:], tail[2:], tail[3:], strict=False))


def _following(units: Sequence[Unit], start: int, keys: Iterable[Hashable]) -> Iterator[Tandem]:
    last_seen: dict[Hashable, int] = {}
    followed_to: dict[int, int] = {}
    size = len(units)
    for index, key in enumerate(keys, start):
        period = index - last_seen.get(key, index)
        last_seen[key] = index
        if not 0 < period <= LONGEST_PERIOD or followed_to.get(period, 0) > index:
            continue
        first, stop = index, index + 1
        while stop < size and units[stop] == units[stop - period]:
            stop += 1
        while first > period and units[first - 1] == units[first - 1 - period]:
            first -= 1
        followed_to[period] = stop
        if stop - first >= period:
            # The length limit may have cut the last word short.
            cut_short = stop == size - 1 and str(units[stop - period]).startswith(str(units[stop]))
            yield Tandem(first - period, stop, units[first - period : first], stop == size or cut_short)
