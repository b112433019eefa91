"""Runs every detector on one pair of outputs."""

from dataclasses import replace

from specparity.backends.values import Generation, Vocabulary
from specparity.judging.symptoms.dropped import drops_tokens
from specparity.judging.symptoms.endings import overruns, truncates
from specparity.judging.symptoms.numbering import numbering_drifts
from specparity.judging.symptoms.pair import Output, Pair
from specparity.judging.symptoms.repetition import repeats
from specparity.judging.symptoms.scripts import switches_script
from specparity.judging.symptoms.special_tokens import shows_special_token, shows_unk_token
from specparity.judging.symptoms.units import PLACEHOLDER
from specparity.judging.symptoms.zero_token import shows_zero_token
from specparity.judging.verdicts import Symptom

_DETECTORS = {
    Symptom.UNK_TOKEN: shows_unk_token,
    Symptom.ZERO_TOKEN: shows_zero_token,
    Symptom.SPECIAL_TOKEN: shows_special_token,
    Symptom.REPETITION: repeats,
    Symptom.NUMBERING_DRIFT: numbering_drifts,
    Symptom.DROPPED_TOKENS: drops_tokens,
    Symptom.SCRIPT_SWITCH: switches_script,
    Symptom.OVERRUN: overruns,
    Symptom.TRUNCATION: truncates,
}


def find_symptoms(
    plain: Generation, speculative: Generation, vocabulary: Vocabulary | None = None
) -> tuple[Symptom, ...]:
    """What the speculative side shows and the plain side does not, in the order of `Symptom`.

    Empty if the outputs are the same, and `OTHER` alone if they differ and nothing fits.
    """
    if plain.token_ids is not None and plain.token_ids == speculative.token_ids:
        # The same ids can still be detokenised differently.
        plain, speculative = Generation(text=plain.text), Generation(text=speculative.text)
    elif (plain.pieces is None) != (speculative.pieces is None):
        plain, speculative = _beside_text(plain, vocabulary), _beside_text(speculative, vocabulary)
    pair = Pair(plain, speculative, vocabulary)
    if not pair.differs:
        return ()
    return tuple(symptom for symptom, detect in _DETECTORS.items() if detect(pair)) or (Symptom.OTHER,)


def _beside_text(generation: Generation, vocabulary: Vocabulary | None) -> Generation:
    """Pieces keep the stop string that text omits, so they are used only for a special token's sake."""
    if generation.text is None or PLACEHOLDER in Output(generation, vocabulary).text:
        return generation
    return replace(generation, pieces=None)
