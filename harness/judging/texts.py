"""The verdict where a server gives text and no token ids."""

from dataclasses import replace

from specparity.backends import Generation, Request
from specparity.judging.divergence import first_divergence
from specparity.judging.oracle import unscored
from specparity.judging.pairs import Judgement
from specparity.judging.responses import judge_same_tokens
from specparity.judging.rules import find_text_breach
from specparity.judging.symptoms import find_symptoms
from specparity.judging.verdicts import NEVER_TEXT, Outcome, Symptom

# Characters: enough to hold the longest spelling of a special token.
_ONE_TOKEN = 32


def judge_texts(request: Request, plain: Generation, speculative: Generation) -> Judgement:
    left, right = plain.text or "", speculative.text or ""
    divergence = first_divergence(left, right)
    if divergence is None:
        # One text can be spelt with different tokens, and so in different numbers of them.
        return judge_same_tokens(replace(plain, completion_tokens=None), speculative)
    symptoms = find_symptoms(
        replace(plain, token_ids=None, pieces=None), replace(speculative, token_ids=None, pieces=None)
    )
    # Even a prefix proves nothing here: a near-tie with the EOS, or in the last token, looks the same.
    judgement = unscored("the server gives no token ids")
    breach = find_text_breach(request, speculative)
    if breach and not find_text_breach(request, plain):
        judgement = breach.judgement()
    elif request.temperature == 0 and NEVER_TEXT & set(symptoms) & _symptoms_at(left, right, divergence):
        message = (
            "The outputs diverge at what looks like an unk, zero or special token. No scores could be had."
        )
        judgement = replace(judgement, outcome=Outcome.FAIL, message=message, cause="marked token")
    return replace(judgement, first_divergence=divergence, symptoms=symptoms)


def _symptoms_at(plain: str, speculative: str, divergence: int) -> set[Symptom]:
    """A single `!` is ordinary text, which a tie can bring."""
    start = speculative[: divergence + _ONE_TOKEN]
    symptoms = set(find_symptoms(Generation(text=plain), Generation(text=start)))
    return symptoms if "!!!" in start[max(divergence - 2, 0) :] else symptoms - {Symptom.ZERO_TOKEN}
