"""Tells loops and stutters from the repeats that healthy text has."""

from collections.abc import Sequence

from specparity.judging.symptoms.tandems import Tandem
from specparity.judging.symptoms.units import Unit, is_content, word_count

# Rhetoric repeats up to three times ("no, no, no").
LOOP_COPIES = 4
# Data and markup repeat much more, but they come to an end: a row of zeros, nested closing tags.
_ENDLESS_DATA_COPIES = 8
_DATA_COPIES = 40
# A rule of dashes fits on a wide line; other marks never need as many as this.
_LONGEST_RULE = 160
_ENDLESS_MARKS = 12
# The fewest words that make a sentence or a statement.
_CLAUSE = 3

_RULE_MARKS = frozenset("-=_*#~+|:/─━═—–·╌┄\n")
_STRUCTURE_MARKS = frozenset('|{}[]<>()="\\')
_SENTENCE_ENDS = frozenset(".!?:。！？।؟")
_LITERALS = frozenset(["true", "false", "null", "none", "nan", "nil"])
_LINKS = frozenset(["and", "by", "after", "upon", "or", "to", "of", "on", "x"])
INTENSIFIERS = frozenset(
    ["very", "really", "so", "much", "many", "far", "long", "way", "очень", "très", "muy"]
)
_DOUBLED_WORDS = (
    "had that is do her no yes bye ha ho la na blah knock tick chop hush night there now well go "
    "nous vous die der das sie dat"
)
_DOUBLED_IN_GOOD_PROSE = INTENSIFIERS | frozenset(_DOUBLED_WORDS.split())


def is_unnatural(tandem: Tandem, units: Sequence[Unit]) -> bool:
    if isinstance(tandem.motif[0], int):
        return _is_id_loop(tandem)
    motif = [str(unit) for unit in tandem.motif]
    words = [unit for unit in motif if unit[0].isalpha() and unit.lower() not in _LITERALS]
    if not any(map(is_content, motif)):
        return _is_mark_loop(tandem, units)
    if not words or not _STRUCTURE_MARKS.isdisjoint(motif):
        return _is_data_loop(tandem, words)
    if tandem.copies >= LOOP_COPIES:
        return tandem.endless or word_count(words) > 1 or not _is_chant(tandem, words[0])
    if len(words) == len(motif):
        return _is_stutter(tandem, words)
    if word_count(words) >= _CLAUSE:
        return tandem.copies >= LOOP_COPIES - 1 or _repeats_whole_sentences(tandem, units)
    return False


def _is_id_loop(tandem: Tandem) -> bool:
    # With no text to tell indentation and digits by, a single id must repeat for longer.
    if len(tandem.motif) == 1:
        return tandem.copies >= (LOOP_COPIES if tandem.endless else _ENDLESS_DATA_COPIES)
    return tandem.copies >= (LOOP_COPIES - 1 if len(tandem.motif) >= _CLAUSE else LOOP_COPIES)


def _is_mark_loop(tandem: Tandem, units: Sequence[Unit]) -> bool:
    if tandem.stop - tandem.start > _LONGEST_RULE * len(tandem.motif):
        return True
    if tandem.copies < _ENDLESS_MARKS or not tandem.endless:
        return False
    follows_a_word = tandem.start > 0 and is_content(units[tandem.start - 1])
    return not _RULE_MARKS.issuperset(tandem.motif) or (follows_a_word and tandem.motif[0] != "\n")


def _is_data_loop(tandem: Tandem, words: Sequence[str]) -> bool:
    if word_count(words) >= _CLAUSE:
        return tandem.copies >= (LOOP_COPIES if tandem.endless else LOOP_COPIES + 1)
    return tandem.copies >= (_ENDLESS_DATA_COPIES if tandem.endless else _DATA_COPIES)


def _is_chant(tandem: Tandem, word: str) -> bool:
    sung = word.lower() in _DOUBLED_IN_GOOD_PROSE or word_count([word]) < 1
    return sung and tandem.copies < _ENDLESS_DATA_COPIES


def _is_stutter(tandem: Tandem, words: Sequence[str]) -> bool:
    """Words said again with no punctuation between."""
    if word_count(words) < len(words):
        # Chinese, Japanese and Thai double a word for effect (慢慢, 一步一步).
        return word_count(words) >= 2 or (len(words) > 1 and tandem.copies >= LOOP_COPIES - 1)
    if len(words) == 1:
        # Names double (Bora Bora), and so do the letters of a grid or a formula.
        word = words[0]
        return word.islower() and word not in _DOUBLED_IN_GOOD_PROSE and (len(word) > 1 or word == "a")
    # "Again and again and again" ends on the word that it began with.
    return not (len(words) == 2 and words[1] in _LINKS and tandem.copies % 1)


def _repeats_whole_sentences(tandem: Tandem, units: Sequence[Unit]) -> bool:
    """Parallel sentences make a tandem by chance, but one that begins in the middle of a sentence."""
    # The last copy may lack its line break.
    last_start = tandem.stop - 2 * len(tandem.motif) + tandem.endless
    return any(
        start == 0 or units[start - 1] in _SENTENCE_ENDS or str(units[start - 1])[0] == "\n"
        for start in range(tandem.start, last_start + 1)
    )
