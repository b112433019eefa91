"""Ways to take parts out of a sequence while something still holds of it, in few tries."""

from collections.abc import Callable, Sequence
from typing import TypeVar

_Part = TypeVar("_Part")
#: It is given shorter sequences, best first, and returns the first of which the thing holds.
FirstThatHolds = Callable[[list[list[_Part]]], list[_Part] | None]

# Up to this length each single part is tried. A longer rest is mostly there for its length.
_EXHAUSTIVE = 32
_MOST_CHUNKS = 16


def shortest_end(parts: Sequence[_Part], first: FirstThatHolds[_Part], *, front: bool) -> list[_Part]:
    """The shortest end that will do. Short ones go first, since a model's faults are not monotonic."""

    def end(length: int) -> list[_Part]:
        return list(parts[:length] if front else parts[len(parts) - length :])

    lengths = [n for n in (1, 2, 3, *(2**power for power in range(2, 32))) if n < len(parts)]
    high = len(first([end(length) for length in lengths]) or parts)
    low = max((length for length in lengths if length < high), default=0)
    # Often nothing at all can go, and one try shows that.
    if high == len(parts) and (high - low < 2 or first([end(high - 1)]) is None):
        return list(parts)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if first([end(middle)]) is None else (low, middle)
    return end(high)


def without_chunks(parts: Sequence[_Part], first: FirstThatHolds[_Part]) -> list[_Part]:
    """Delta debugging: takes out halves, then quarters, and so on. It never takes out everything."""
    kept, size = list(parts), len(parts) // 2
    while size and (len(kept) <= _EXHAUSTIVE or len(kept) <= size * _MOST_CHUNKS):
        start = 0
        while start < len(kept) and size < len(kept):
            starts = range(start, len(kept), size)
            candidates = [kept[:place] + kept[place + size :] for place in starts]
            if (shorter := first(candidates)) is None:
                break
            kept, start = shorter, starts[candidates.index(shorter)]
        size = min((size + 1) // 2, len(kept) // 2) if size > 1 else 0
    return kept
