"""Where two sequences diverge, and where they rejoin. A full diff would be quadratic."""

from collections.abc import Sequence
from dataclasses import dataclass

from specparity.judging.symptoms.units import Unit

# Three units (", and the") match by chance in any two paragraphs; four seldom do.
_ANCHOR = 4
# Rows of a table share short stretches, so a pure cut has to be followed by twice that.
_CUT_ANCHOR = 2 * _ANCHOR
# These three bound the work, and lie far beyond what one faulty draft block leaves behind.
_LONGEST_CUT = 1000
_LOOKAHEAD = 64
_MOST_EDITS = 200


@dataclass(frozen=True)
class Edit:
    """A stretch where the speculative side has `added` in place of the plain side's `removed`."""

    plain_start: int
    speculative_start: int
    removed: Sequence[Unit]
    added: Sequence[Unit]
    #: What both have next. Empty if they do not meet again.
    rejoined: Sequence[Unit]

    @property
    def plain_stop(self) -> int:
        return self.plain_start + len(self.removed)

    @property
    def speculative_stop(self) -> int:
        return self.speculative_start + len(self.added)


def align(plain: Sequence[Unit], speculative: Sequence[Unit]) -> list[Edit]:
    edits: list[Edit] = []
    left = right = _match_length(plain, 0, speculative, 0, len(plain))
    while left < len(plain) or right < len(speculative):
        if len(edits) < _MOST_EDITS:
            next_left, next_right = _rejoin(plain, left, speculative, right)
        else:
            next_left, next_right = len(plain), len(speculative)
        shared = _match_length(plain, next_left, speculative, next_right, len(plain))
        removed, added = plain[left:next_left], speculative[right:next_right]
        edits.append(Edit(left, right, removed, added, plain[next_left : next_left + shared]))
        left, right = next_left + shared, next_right + shared
    return edits


def _match_length(one: Sequence[Unit], at: int, other: Sequence[Unit], other_at: int, limit: int) -> int:
    limit = min(limit, len(one) - at, len(other) - other_at)
    length = 0
    while length < limit and one[at + length] == other[other_at + length]:
        length += 1
    return length


def _rejoin(plain: Sequence[Unit], left: int, speculative: Sequence[Unit], right: int) -> tuple[int, int]:
    candidates = []
    if (after_removal := _after_cut(plain, left, speculative, right)) is not None:
        candidates.append((after_removal, right))
    if (after_insertion := _after_cut(speculative, right, plain, left)) is not None:
        candidates.append((left, after_insertion))
    candidates.append(_nearest_anchor(plain, left, speculative, right))
    return max(
        candidates,
        key=lambda at: (_match_length(plain, at[0], speculative, at[1], _LOOKAHEAD), -sum(at)),
    )


def _after_cut(longer: Sequence[Unit], at: int, shorter: Sequence[Unit], shorter_at: int) -> int | None:
    """Where `longer` takes up again what `shorter` says next."""
    if shorter_at == len(shorter):
        return None
    for resumed in range(at + 1, min(at + _LONGEST_CUT, len(longer))):
        if longer[resumed] == shorter[shorter_at]:
            length = _match_length(longer, resumed, shorter, shorter_at, _CUT_ANCHOR)
            # Under one token budget, a cut makes the two sides end at different places.
            to_an_end = length in (len(longer) - resumed, len(shorter) - shorter_at)
            if length == _CUT_ANCHOR or (to_an_end and length >= _ANCHOR // 2):
                return resumed
    return None


def _nearest_anchor(
    plain: Sequence[Unit], left: int, speculative: Sequence[Unit], right: int
) -> tuple[int, int]:
    """Looks ahead on both sides in step, so that it costs only as much as it skips."""
    in_plain: dict[tuple[Unit, ...], int] = {}
    in_speculative: dict[tuple[Unit, ...], int] = {}
    for step in range(max(len(plain) - left, len(speculative) - right)):
        plain_anchor = tuple(plain[left + step : left + step + _ANCHOR])
        speculative_anchor = tuple(speculative[right + step : right + step + _ANCHOR])
        in_plain.setdefault(plain_anchor, left + step)
        in_speculative.setdefault(speculative_anchor, right + step)
        for anchor in (plain_anchor, speculative_anchor):
            if anchor and anchor in in_plain and anchor in in_speculative:
                return in_plain[anchor], in_speculative[anchor]
    return len(plain), len(speculative)


def cut_out(longer: str, shorter: str) -> tuple[int, int] | None:
    """The span of `longer` without which it is `shorter`, if there is one."""
    start = _match_length(longer, 0, shorter, 0, len(shorter))
    stop = start + len(longer) - len(shorter)
    return (start, stop) if stop > start and longer[stop:] == shorter[start:] else None
