"""The words that a judgement is made of."""

from collections.abc import Iterable
from enum import Enum


class _Word(str, Enum):
    def __str__(self) -> str:
        return str(self.value)


class Outcome(_Word):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"
    #: For one result or one spec; a whole run is never skipped.
    SKIPPED = "skipped"


class Verdict(_Word):
    IDENTICAL = "identical"
    NEAR_TIE = "near_tie"
    CONSISTENT = "consistent"
    WRONG_TOKEN = "wrong_token"
    OVERRUN = "overrun"
    TRUNCATED = "truncated"
    LOGPROB_DRIFT = "logprob_drift"
    BAD_RESPONSE = "bad_response"
    CRASH = "crash"
    HANG = "hang"
    DIFFERS = "differs"
    REFUSED = "refused"
    NO_BASELINE = "no_baseline"


class Symptom(_Word):
    UNK_TOKEN = "unk_token"
    ZERO_TOKEN = "zero_token"
    SPECIAL_TOKEN = "special_token"
    REPETITION = "repetition"
    NUMBERING_DRIFT = "numbering_drift"
    DROPPED_TOKENS = "dropped_tokens"
    SCRIPT_SWITCH = "script_switch"
    OVERRUN = "overrun"
    TRUNCATION = "truncation"
    OTHER = "other"


#: Rounding swaps one plausible word for another. It does not bring these.
NEVER_TEXT = frozenset({Symptom.UNK_TOKEN, Symptom.ZERO_TOKEN, Symptom.SPECIAL_TOKEN})


def named(symptoms: Iterable[str]) -> str:
    """For a reader, to whom `other` says nothing."""
    return ", ".join(symptom for symptom in symptoms if symptom != Symptom.OTHER)
