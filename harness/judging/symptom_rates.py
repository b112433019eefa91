"""Judges unscored differences together, by whether a symptom takes sides."""

from collections.abc import Sequence
from dataclasses import replace

from specparity.backends import Generation
from specparity.judging.chance import binomial_tail
from specparity.judging.pairs import Judgement, OutputPair
from specparity.judging.rules import vocabulary_for_symptoms
from specparity.judging.symptoms import find_symptoms
from specparity.judging.verdicts import Outcome, Symptom

_TESTED = [symptom for symptom in Symptom if symptom is not Symptom.OTHER]


def fail_one_sided_symptoms(unscored: Sequence[tuple[OutputPair, Judgement]], rate: float) -> list[Judgement]:
    """If the sides differ by chance alone, each is as likely as the other to show a symptom."""
    judgements = [judgement for _, judgement in unscored]
    on_plain = [_plain_symptoms(pair) for pair, _ in unscored]
    for symptom in _TESTED:
        count = sum(symptom in judgement.symptoms for judgement in judgements)
        plain_count = sum(symptom in symptoms for symptoms in on_plain)
        if count > plain_count and binomial_tail(count, count + plain_count, 0.5) < rate / len(_TESTED):
            message = (
                f"The symptom {symptom} shows on the speculative side alone in {count} "
                f"outputs and on the plain side alone in {plain_count}, which chance does not explain."
            )
            judgements = [
                replace(judgement, outcome=Outcome.FAIL, message=message, cause=symptom.value, pooled=True)
                if symptom in judgement.symptoms
                else judgement
                for judgement in judgements
            ]
    return judgements


def _plain_symptoms(pair: OutputPair) -> tuple[Symptom, ...]:
    assert isinstance(pair.plain, Generation)
    assert isinstance(pair.speculative, Generation)
    return find_symptoms(pair.speculative, pair.plain, vocabulary_for_symptoms(pair.request, pair.model))
