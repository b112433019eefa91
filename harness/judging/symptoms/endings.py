"""Overrun and truncation: one side goes on past the other's end."""

from specparity.judging.symptoms.pair import Output, Pair

# A blank line. More white space than that is output of its own.
_MOST_TRIMMED = 2
# Fewer ids missing before a last one that matches are more likely dropped than cut off.
_LONGEST_DROP_AT_THE_END = 4


def overruns(pair: Pair) -> bool:
    return _goes_on(pair, pair.speculative, pair.plain) or (
        _passes_an_eos(pair.speculative) and not _passes_an_eos(pair.plain)
    )


def truncates(pair: Pair) -> bool:
    return _goes_on(pair, pair.plain, pair.speculative)


def _passes_an_eos(output: Output) -> bool:
    return output.vocabulary is not None and not set(output.vocabulary.eos_ids).isdisjoint(output.body_ids)


def _goes_on(pair: Pair, longer: Output, shorter: Output) -> bool:
    if not pair.has_ids:
        return _extends_text(longer, shorter)
    if _extends(longer.body_ids, shorter.body_ids):
        return True
    longer_ids, shorter_ids = longer.ids or (), shorter.ids or ()
    if _extends(longer_ids, shorter_ids):
        # Only an EOS is extra. Some sources leave it out, so it counts only against a length limit.
        return shorter.finish_reason == "length"
    # The shorter one's last id may be a stop id, or an EOS that no vocabulary names.
    if shorter.body_ids != shorter_ids or not _extends(longer_ids[:-1], shorter_ids[:-1]):
        return False
    if pair.has_text:
        return shorter.finish_reason != "length" and _extends_text(longer, shorter)
    if shorter.finish_reason is not None:
        return shorter.finish_reason == "stop"
    end_alike = longer.vocabulary is None and shorter_ids[-1:] == longer_ids[-1:]
    return end_alike and len(longer_ids) - len(shorter_ids) > _LONGEST_DROP_AT_THE_END


def _extends(longer: tuple[int, ...], shorter: tuple[int, ...]) -> bool:
    return len(longer) > len(shorter) and longer[: len(shorter)] == shorter


def _extends_text(longer: Output, shorter: Output) -> bool:
    # Servers trim trailing space, and a cut inside a character leaves U+FFFD.
    stem = shorter.text[: max(len(shorter.text.rstrip()), len(shorter.text) - _MOST_TRIMMED)].rstrip("\ufffd")
    return longer.text.startswith(stem) and bool(longer.text[len(stem) :].strip().strip("\ufffd"))
