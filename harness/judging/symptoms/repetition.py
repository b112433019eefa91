"""Repetition: loops, and replays of a few tokens, that the plain output lacks."""

import re
from collections.abc import Sequence

from specparity.judging.divergence import first_divergence
from specparity.judging.symptoms.alignment import Edit, cut_out
from specparity.judging.symptoms.loops import INTENSIFIERS, LOOP_COPIES, is_unnatural
from specparity.judging.symptoms.pair import Output, Pair
from specparity.judging.symptoms.tandems import LONGEST_PERIOD, Tandem, find_tandems
from specparity.judging.symptoms.units import PLACEHOLDER, Unit, Words, contains, is_content, word_count
from specparity.judging.symptoms.zero_token import shows_zero_token

# Longer than any real word or number, laughter included; blank lines and spaces get more room.
_LOOP_INSIDE_A_WORD = re.compile(r"([^\W\d_]{1,12}?)\1{7}|(\d{1,6}?)\2{23}|\n{16}|[ \t]{200}")
_LIST_NUMBER = re.compile(r"^([ \t]{0,12}(?:[A-Za-z]{1,12} )?)\d{1,6}(?=[.):、])", re.MULTILINE)
_STUTTERED_MARKS = frozenset(",;.，。、")
# One token of JSON or code is up to three of these, as in `{"` and `":"`.
_SYNTAX, _LONGEST_SYNTAX = frozenset('{}[]()":,'), 3
# A replay that is not back to back must be a phrase, from within a few draft blocks.
_SHORTEST_DISTANT_REPLAY = 3
_FURTHEST_REPLAY = 32
# Two letters double in ordinary words (banana, papa).
_SHORTEST_WORD_PIECE = 3


def repeats(pair: Pair) -> bool:
    if not pair.has_text:
        return pair.has_ids and _ids_repeat(pair)
    # These are symptoms of their own, however often they come.
    stray: set[Unit] = {PLACEHOLDER, "!"} if shows_zero_token(pair) else {PLACEHOLDER}
    if any(
        _is_replay(edit, pair.speculative.words.units, stray) or _doubles_part_of_a_word(pair, edit)
        for edit in pair.word_edits
    ):
        return True
    if _LOOP_INSIDE_A_WORD.search(pair.speculative.text) and not _LOOP_INSIDE_A_WORD.search(pair.plain.text):
        return True
    return _has_new_loop(_unnumbered(pair.plain, stray), _unnumbered(pair.speculative, stray))


def _ids_repeat(pair: Pair) -> bool:
    stray: set[Unit] = {0, *pair.plain.reserved_ids, *pair.speculative.reserved_ids}
    plain, speculative = pair.plain.body_ids, pair.speculative.body_ids
    if any(_is_replay(edit, speculative, stray) for edit in pair.id_edits):
        return True
    if pair.id_edits and _parts_by_going_back(plain, speculative, pair.id_edits[0].plain_start, stray):
        return True
    return _has_new_loop(_without(plain, stray), _without(speculative, stray))


def _without(units: Sequence[Unit], stray: set[Unit]) -> list[Unit]:
    return [unit for unit in units if unit not in stray]


def _unnumbered(output: Output, stray: set[Unit]) -> list[Unit]:
    """A list can loop on one item while its numbers go on."""
    text, numbered = _LIST_NUMBER.subn(r"\g<1>0", output.text)
    return _without((Words(text) if numbered else output.words).units, stray)


def _is_replay(edit: Edit, speculative: Sequence[Unit], stray: set[Unit]) -> bool:
    """Whether the speculative side says again what it has just said, and then goes on as plain does."""
    if edit.removed or not edit.rejoined:
        return False
    added = _without(edit.added, stray)
    reach = 2 * len(added) + _FURTHEST_REPLAY
    before = _without(speculative[max(edit.speculative_start - reach, 0) : edit.speculative_start], stray)
    motif = _shortest_motif(added)
    if not motif or before[-2 * len(motif) :] == 2 * motif:
        return False
    content = [unit for unit in motif if is_content(unit)]
    if not content and len(motif) <= _LONGEST_SYNTAX and _SYNTAX.issuperset(motif):
        return motif in (before[-len(motif) :], list(edit.rejoined[: len(motif)]))
    if not content:
        return len(added) == 1 and added[0] in _STUTTERED_MARKS and before[-1:] == added
    if len(content) == 1 and content[0] in INTENSIFIERS and len(motif) == len(added):
        return False
    if before[-len(motif) :] == motif or list(edit.rejoined[: len(motif)]) == motif:
        return True
    if all(isinstance(unit, int) for unit in motif) or word_count(motif) == len(motif):
        return word_count(motif) >= _SHORTEST_DISTANT_REPLAY and contains(before, motif)
    # A replayed line or sentence may bring a separator of its own.
    return word_count(motif) >= _SHORTEST_DISTANT_REPLAY and (
        [unit for unit in before if is_content(unit)][-len(content) :] == content
    )


def _shortest_motif(units: list[Unit]) -> list[Unit]:
    for period in range(1, min(len(units) // 2, _FURTHEST_REPLAY) + 1):
        if len(units) % period == 0 and units[period:] == units[:-period]:
            return units[:period]
    return units


def _doubles_part_of_a_word(pair: Pair, edit: Edit) -> bool:
    if not (edit.removed and edit.rejoined):
        return False
    removed, added = pair.texts_of(edit)
    span = cut_out(added, removed)
    if span is None:
        return False
    piece = added[span[0] : span[1]].strip()
    return (
        len(piece) >= _SHORTEST_WORD_PIECE
        and not piece.isdigit()
        and added[: span[0]].rstrip().endswith(piece)
    )


def _parts_by_going_back(
    plain: Sequence[int], speculative: Sequence[int], diverged_at: int, stray: set[Unit]
) -> bool:
    for period in range(2, min(diverged_at, _FURTHEST_REPLAY) + 1):
        motif = speculative[diverged_at - period : diverged_at]
        if speculative[diverged_at : diverged_at + period] == motif and stray.isdisjoint(motif):
            return not contains(plain, [*motif, *motif])
    return False


def _has_new_loop(plain: Sequence[Unit], speculative: Sequence[Unit]) -> bool:
    shared = first_divergence(plain, speculative)
    if shared is None:
        return False
    start = max(shared - 2 * LONGEST_PERIOD, 0)
    suspects = [
        tandem
        for tandem in find_tandems(speculative, start)
        if tandem.stop > shared and is_unnatural(tandem, speculative)
    ]
    if not suspects:
        return False
    refrains: dict[frozenset[Unit], float] = {}
    worst_in_plain = 0.0
    for tandem in find_tandems(plain):
        refrains[_theme(tandem)] = max(tandem.copies, refrains.get(_theme(tandem), 0))
        if tandem.stop >= shared and is_unnatural(tandem, plain):
            worst_in_plain = max(worst_in_plain, float("inf") if _is_endless_loop(tandem) else tandem.copies)
    return any(_outdoes(tandem, max(refrains.get(_theme(tandem), 0), worst_in_plain)) for tandem in suspects)


def _theme(tandem: Tandem) -> frozenset[Unit]:
    """The same for every rotation of a motif."""
    return frozenset(tandem.motif)


def _is_endless_loop(tandem: Tandem) -> bool:
    return tandem.endless and tandem.copies >= LOOP_COPIES


def _outdoes(tandem: Tandem, copies_in_plain: float) -> bool:
    """A refrain sung once or twice more is still a refrain."""
    return tandem.copies > 2 * copies_in_plain or (tandem.endless and tandem.copies > copies_in_plain + 2)
