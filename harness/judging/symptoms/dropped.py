"""Dropped tokens: a piece of the plain output is missing, and the outputs then rejoin."""

from collections import Counter
from collections.abc import Callable, Sequence

from specparity.judging.symptoms.alignment import Edit, cut_out
from specparity.judging.symptoms.endings import truncates
from specparity.judging.symptoms.pair import Pair
from specparity.judging.symptoms.units import PLACEHOLDER, Unit, is_content, word_count

# Two rewordings share stock phrases of a few words. A whole clause is no accident.
_FIRM_REJOIN = 8
# Near the end there is no room for that, and a cut of a few words needs only one after it.
_SHORT_CUT = 4
# Fewer letters than this are an inflection or a spelling (walk/walked, color/colour).
_SHORTEST_WORD_PIECE = 3
# Longer stretches are not two or three drops close together, but a new text.
_LONGEST_PATCHY_STRETCH = 200


def drops_tokens(pair: Pair) -> bool:
    if truncates(pair):
        return False
    if _has_drop(pair.word_edits, lambda edit: _omits_text(pair, edit)):
        return True
    # Ids see cuts inside words. But a single last id that matches may be a mere full stop.
    id_edits = pair.id_edits
    if pair.has_text and sum(len(edit.rejoined) for edit in id_edits) < 2:
        return False
    return _has_drop(id_edits, _omits_units)


def _has_drop(edits: Sequence[Edit], omits: Callable[[Edit], bool]) -> bool:
    for index, edit in enumerate(edits):
        if not edit.rejoined:
            return _is_patchy_to_the_end(edit)
        if omits(edit) and _stays_joined(edits[index:], omits) and not _was_moved(edit, edits):
            return True
        if not omits(edit) and _is_rewording(edit):
            return False
    return False


def _omits_units(edit: Edit) -> bool:
    remaining = iter(edit.removed)
    return len(edit.added) < len(edit.removed) and all(unit in remaining for unit in edit.added)


def _omits_text(pair: Pair, edit: Edit) -> bool:
    removed, added = pair.texts_of(edit)
    if _omits_units(edit) and any(str(unit).strip() for unit in edit.removed):
        # Neither a token that only plain strays into, nor bold type, is content to be lost.
        return set(edit.removed) != {PLACEHOLDER} and removed.replace("**", "") != added
    span = cut_out(removed, added)
    if span is None:
        return False
    piece = removed[span[0] : span[1]]
    if piece.isspace():
        return not any(map(str.isspace, added))
    if piece.isalpha():
        return len(piece) >= _SHORTEST_WORD_PIECE and len(added.strip()) > _SHORTEST_WORD_PIECE
    # What is left of two words can spell a third by chance ("a whole new" and "anew"), if it is short.
    return not added.strip().isalpha() or len(added.strip()) > _SHORTEST_WORD_PIECE


def _is_rewording(edit: Edit) -> bool:
    """Whether the outputs have diverged here. Stray tokens and changed numbers do not count."""
    if not edit.removed or not edit.added or _rejoined_words(edit) >= _FIRM_REJOIN:
        return False
    return not edit.rejoined or any(isinstance(unit, int) or unit.isalpha() for unit in edit.added)


def _rejoined_words(edit: Edit) -> float:
    return word_count(edit.rejoined[:_LONGEST_PATCHY_STRETCH])


def _stays_joined(edits: Sequence[Edit], omits: Callable[[Edit], bool]) -> bool:
    shared = 0.0
    for edit in edits:
        if edit.rejoined and not omits(edit) and _is_rewording(edit):
            return False
        shared += _rejoined_words(edit) + (word_count(edit.added) if _omits_units(edit) else 0)
        if shared >= _FIRM_REJOIN:
            return True
    cut, last = word_count(edits[0].removed) - word_count(edits[0].added), edits[-1]
    if last.rejoined:
        return shared >= (1 if cut <= _SHORT_CUT else 2)
    if last.removed and last.added:
        return _is_patchy_to_the_end(last)
    # Under one token budget the speculative side gains at its end about what it lost.
    return shared >= 2 and word_count(last.added) <= 2 * cut + _SHORT_CUT


def _was_moved(edit: Edit, edits: Sequence[Edit]) -> bool:
    """Whether the missing words turn up elsewhere, give or take a conjunction or a list number."""
    missing = _content(edit.removed) - _content(edit.added)
    return bool(missing) and any(
        len(other.added) <= 2 * len(edit.removed) + 2
        and (missing - _content(other.added)).total() <= missing.total() // 4
        for other in edits
        if other is not edit and other.added
    )


def _content(units: Sequence[Unit]) -> Counter[Unit]:
    return Counter(unit.lower() if isinstance(unit, str) else unit for unit in units if is_content(unit))


def _is_patchy_to_the_end(edit: Edit) -> bool:
    """Whether drops come so close together that the outputs never match for long."""
    removed, added = edit.removed[:_LONGEST_PATCHY_STRETCH], edit.added
    kept: list[Unit] = []
    for unit in removed:
        if len(kept) < len(added) and unit == added[len(kept)]:
            kept.append(unit)
    # Half is what is left when every second token goes.
    return word_count(kept) >= max(_SHORT_CUT, word_count(removed) / 2) and (
        len(kept) == len(added) or kept[-1] == removed[-1] or len(removed) < len(edit.removed)
    )
