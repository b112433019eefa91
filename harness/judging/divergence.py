"""Where two outputs diverge."""

from collections.abc import Sequence


def first_divergence(plain: Sequence[object], speculative: Sequence[object]) -> int | None:
    """The first index that differs: the shorter one's length for a prefix, None if they are equal."""
    if plain == speculative:
        return None
    for index, (left, right) in enumerate(zip(plain, speculative, strict=False)):
        if left != right:
            return index
    return None if len(plain) == len(speculative) else min(len(plain), len(speculative))
