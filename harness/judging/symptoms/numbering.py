"""Numbering drift: numbers that are skipped, repeated, fused or go backwards."""

from specparity.judging.symptoms.counting import counting_drifts
from specparity.judging.symptoms.lists import lists_drift
from specparity.judging.symptoms.pair import Pair


def numbering_drifts(pair: Pair) -> bool:
    if not pair.has_text or pair.plain.text.startswith(pair.speculative.text):
        return False
    texts = pair.plain.text, pair.speculative.text
    return counting_drifts(*texts, pair.shared_characters) or lists_drift(*texts, pair.shared_characters)
