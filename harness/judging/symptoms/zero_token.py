"""Id 0, which an argmax over NaN or unset logits returns. In most byte-level vocabularies it is `!`."""

import re
from itertools import groupby

from specparity.judging.divergence import first_divergence
from specparity.judging.symptoms.alignment import Edit
from specparity.judging.symptoms.pair import Pair
from specparity.judging.symptoms.units import word_count

# Vocabularies have a token for "!!", so a healthy model does not write id 0 twice.
_SHORTEST_ID_RUN = 2
# In text, enthusiasm runs to three marks anywhere, and to about six at the end of a sentence.
_MOST_EMPHATIC = 3
_MOST_EMPHATIC_AT_AN_END = 6
# A draft block's worth of words, which a burst of id 0 may stand in for.
_MOST_WORDS_REPLACED = 8

_RUN = re.compile(r"!+")
_RUN_INSIDE_A_SENTENCE = re.compile(r"(?<=[^\W_])!{3,}(?=[,.;]| ?[a-z])| !{3,} (?=[a-z])")
_SENTENCE_END = re.compile(r"\s*(?:[.!?。！？\n]|$)")
_OPERATOR = re.compile(r".?!=|[\s(\[{&|=<#]!!?[\w(\[/-]|.!\[|\w!!?[(.]\w", re.DOTALL)


def shows_zero_token(pair: Pair) -> bool:
    plain, speculative = pair.plain, pair.speculative
    if speculative.ids is None:
        return _looks_like_zero(pair)
    if 0 not in speculative.body_ids:
        return False
    if not pair.has_ids:
        in_a_run = _longest_run(speculative.body_ids) >= _SHORTEST_ID_RUN and "!!" not in plain.text
        return in_a_run or 0 in speculative.reserved_ids or _looks_like_zero(pair)
    if 0 in speculative.reserved_ids and 0 not in plain.body_ids:
        return True
    if _longest_run(speculative.body_ids) >= max(_SHORTEST_ID_RUN, _longest_run(plain.body_ids) + 1):
        return True
    diverged_at = first_divergence(plain.body_ids, speculative.body_ids)
    if diverged_at is not None and speculative.body_ids[diverged_at : diverged_at + 1] == (0,):
        return True
    return any(set(edit.added) == {0} and edit.rejoined and not edit.removed for edit in pair.id_edits)


def _longest_run(ids: tuple[int, ...]) -> int:
    return max((len(list(run)) for token, run in groupby(ids) if token == 0), default=0)


def _looks_like_zero(pair: Pair) -> bool:
    plain, speculative = pair.plain.text, pair.speculative.text
    if speculative.count("!") <= plain.count("!"):
        return False
    longest_in_plain = max(map(len, _RUN.findall(plain)), default=0)
    if max(map(len, _RUN.findall(speculative))) > max(_MOST_EMPHATIC_AT_AN_END, 2 * longest_in_plain):
        return True
    if _RUN_INSIDE_A_SENTENCE.search(speculative) and not _RUN_INSIDE_A_SENTENCE.search(plain):
        return True
    diverged_at = pair.shared_characters
    run = _RUN.match(speculative, diverged_at)
    if run and len(run.group()) > _MOST_EMPHATIC and not _ends_a_sentence(plain, diverged_at):
        return True
    return any(_breaks_in(pair, edit) for edit in pair.word_edits)


def _ends_a_sentence(text: str, offset: int) -> bool:
    return text[:offset].endswith("!") or _SENTENCE_END.match(text, offset) is not None


def _breaks_in(pair: Pair, edit: Edit) -> bool:
    """Whether marks were put into text that otherwise matches, where no writer would put them."""
    if "!" not in edit.added or not edit.rejoined:
        return False
    removed, added = pair.texts_of(edit)
    words = pair.speculative.words
    start = words.start_of(edit.speculative_start + edit.added.index("!"))
    if words.text[start - 1 : start] == "!" or _OPERATOR.match(words.text, max(start - 1, 0)):
        return _splits_a_word(removed, added)
    if added.replace("!", "").split() == removed.split():
        ends_a_line = edit.added[-1] == "!" and str(edit.rejoined[0])[0] in "\n?"
        return not ends_a_line or edit.added.count("!") > _MOST_EMPHATIC
    replaces_words = 0 < word_count(edit.removed) <= _MOST_WORDS_REPLACED
    goes_on = str(edit.rejoined[0])
    return set(edit.added) == {"!"} and replaces_words and (goes_on.islower() or goes_on in ",.;")


def _splits_a_word(removed: str, added: str) -> bool:
    return removed.strip().isalpha() and added.replace("!", "") == removed
