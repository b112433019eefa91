"""Unk and special tokens: by the vocabulary where there is one, else by their spelling."""

from collections import Counter
from collections.abc import Callable

from specparity.judging.symptoms.pair import Output, Pair
from specparity.judging.symptoms.spellings import is_unk
from specparity.judging.symptoms.units import PLACEHOLDER

# Reasoning and tool-calling models write these in ordinary output, but never out of turn.
_PAIRED_TAGS = ("think", "tool_call", "tool_response")


def shows_unk_token(pair: Pair) -> bool:
    speculative = pair.speculative
    if speculative.vocabulary is None:
        return _has_stray_spelling(pair, is_unk)
    unknown = {token for token in speculative.reserved_ids if speculative.is_unk_id(token)}
    return _has_stray_id(pair, unknown)


def shows_special_token(pair: Pair) -> bool:
    speculative = pair.speculative
    if speculative.vocabulary is None:
        return _has_stray_spelling(pair, lambda spelling: not is_unk(spelling)) or _has_stray_tag(pair)
    special = {token for token in speculative.reserved_ids if not speculative.is_unk_id(token)}
    return _has_stray_id(pair, special)


def _has_stray_id(pair: Pair, suspects: set[int]) -> bool:
    if not suspects:
        return False
    extra = (Counter(pair.speculative.body_ids) - Counter(pair.plain.body_ids)).keys() & suspects
    if not pair.has_ids:
        return bool(extra) and PLACEHOLDER not in pair.plain.text
    if extra - set(pair.plain.body_ids):
        return True
    # Plain uses these tokens too, so one more counts only where it breaks into the output.
    return any(edit.added and edit.added[0] in extra for edit in pair.id_edits)


def _has_stray_spelling(pair: Pair, wanted: Callable[[str], bool]) -> bool:
    if not pair.has_text:
        return False
    plain, speculative = pair.plain, pair.speculative
    # Text alone normally omits the closing EOS. Where plain's does, one that is spelt out has leaked.
    leaked = not (plain.closing_marker or plain.finish_reason == "length" or speculative.ids is not None)
    counts = _spellings(speculative, with_closing=leaked) - _spellings(plain, with_closing=False)
    extra = [spelling for spelling in counts if wanted(spelling)]
    mentioned = plain.spelt or ""
    if plain.closing_marker:
        mentioned = mentioned[: plain.closing_marker.start()]
    if any(spelling not in mentioned for spelling in extra):
        return True
    return bool(extra) and any(
        edit.added and edit.added[0] == PLACEHOLDER and PLACEHOLDER not in edit.removed
        for edit in pair.word_edits
    )


def _spellings(output: Output, *, with_closing: bool) -> Counter[str]:
    return Counter(
        marker.group() for marker in output.markers if with_closing or marker is not output.closing_marker
    )


def _has_stray_tag(pair: Pair) -> bool:
    if not pair.has_text:
        return False
    plain, speculative = pair.plain.text, pair.speculative.text
    for tag in _PAIRED_TAGS:
        opening, closing = f"<{tag}>", f"</{tag}>"
        unopened = speculative.count(closing) - speculative.count(opening)
        # A chat template may have opened the tag, and a length limit may keep plain from closing it.
        allowed = max(plain.count(closing) - plain.count(opening), pair.plain.finish_reason == "length")
        if unopened > allowed:
            return True
    return False
