"""The ways in which speculation can cut a reply into steps. The first step is the prefill's one token."""

from collections.abc import Iterable, Iterator
from itertools import cycle

from specparity.cases.transcripts.transcript import Cut

#: 15 drafted tokens and the bonus token. Drafters that propose a block, such as DFlash, go that far.
LONGEST_STEP = 16


def one_at_a_time(tokens: int) -> Cut:
    return (1,) * tokens


def cut_into(tokens: int, lengths: Iterable[int], first: int = 1) -> Cut:
    """After `first` steps of one token, the `lengths` over and over."""
    cut, left = [1] * min(first, tokens), tokens - first
    for length in cycle(lengths):
        if left <= 0:
            break
        cut.append(min(length, left))
        left -= length
    return tuple(cut)


def even_cuts(tokens: int, longest: int = LONGEST_STEP) -> list[Cut]:
    """Every run of up to `longest` tokens is a step in one of them. Those with short steps come first."""
    cuts = (cut_into(tokens, [size], first) for size in range(2, longest + 1) for first in range(1, size + 1))
    return list(dict.fromkeys(cuts))


def finer_cuts(cut: Cut) -> Iterator[Cut]:
    """Each has more steps, and the boldest come first."""
    long_steps = [(at, length) for at, length in enumerate(cut) if length > 1]
    for at, length in long_steps if long_steps[1:] else ():
        yield (*one_at_a_time(sum(cut[:at])), length, *one_at_a_time(sum(cut[at + 1 :])))
    for at, length in long_steps:
        for parts in (one_at_a_time(length), (1, length - 1), (length - 1, 1)):
            yield (*cut[:at], *parts, *cut[at + 1 :])
