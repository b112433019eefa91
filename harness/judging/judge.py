"""The verdict on one pair."""

import re
from dataclasses import replace
from itertools import pairwise

from specparity.backends import Failure, Generation
from specparity.backends.values import stop_ids
from specparity.judging import oracle
from specparity.judging.alone import judge_alone
from specparity.judging.asked_back import judge_asked_back
from specparity.judging.divergence import first_divergence
from specparity.judging.noise import Noise, decodes_from_raw_logits, measure_noise
from specparity.judging.pairs import Evidence, Judgement, OutputPair, no_baseline
from specparity.judging.responses import judge_same_tokens, response_fault
from specparity.judging.rules import (
    SPELT_AS_SPECIAL,
    SYMPTOM_OF,
    Breach,
    find_breach,
    may_end_in_stop_string,
    vocabulary_for_symptoms,
)
from specparity.judging.symptoms import find_symptoms
from specparity.judging.texts import judge_texts
from specparity.judging.verdicts import Outcome, Symptom, Verdict

#: A cause that the search asks about.
PLAIN_FAILS = "plain fails"
# Shapes, addresses and our own remarks, which vary while the cause stays the same.
_BRACKETED = re.compile(r"\s*\[[^\]]*\]")
_SAMPLED = Judgement(
    verdict=Verdict.DIFFERS,
    outcome=Outcome.INCONCLUSIVE,
    message="The case has a temperature, so its outputs differ by chance and cannot be compared.",
)


def needs_scores(pair: OutputPair) -> bool:
    """Whether the sides chose different tokens where both should have been greedy, or one stands alone."""
    plain, speculative = pair.plain, pair.speculative
    if isinstance(plain, Failure) or not isinstance(speculative, Generation):
        return False
    if plain is None:
        return bool(speculative.token_ids) and decodes_from_raw_logits(pair.request, pair.model)
    pairs = zip(plain.token_ids or (), speculative.token_ids or (), strict=False)
    return pair.request.temperature == 0 and any(left != right for left, right in pairs)


def needs_pool(pair: OutputPair) -> bool:
    """Whether it is a sample that breaks no rule, and so can only be judged along with others."""
    if pair.request.temperature == 0 or isinstance(pair.plain, Failure):
        return False
    return isinstance(pair.speculative, Generation) and judge_by_rules(pair).outcome is not Outcome.FAIL


def judge_by_rules(pair: OutputPair, gap: str = "", dtype: str = "") -> Judgement:
    """With no scores. `gap` says why there are none."""
    return judge(pair, Evidence(gap=gap), measure_noise(dtype, []))


def judge(pair: OutputPair, evidence: Evidence, noise: Noise, *, strict: bool = False) -> Judgement:
    plain, speculative = pair.plain, pair.speculative
    if isinstance(plain, Failure):
        judgement = no_baseline(f"The plain side fails ({plain.kind}): {plain.message}")
        return judgement if plain.kind == "unavailable" else replace(judgement, cause=PLAIN_FAILS)
    if speculative is None:
        return no_baseline("The speculative side was not asked.")
    if isinstance(speculative, Failure):
        return _failure(speculative, alone=plain is None, must_be_served=pair.must_be_served)
    if plain is None:
        return judge_alone(pair.request, speculative, pair.model, evidence, noise)

    if plain.token_ids is None or speculative.token_ids is None:
        judgement = judge_texts(pair.request, plain, speculative)
    elif (divergence := first_divergence(plain.token_ids, speculative.token_ids)) is None:
        judgement = judge_same_tokens(plain, speculative)
    else:
        breach = _breach_by_speculation_alone(pair, plain, speculative)
        judgement = _judge_difference(pair, plain, speculative, divergence, breach, evidence, noise)
        if strict and judgement.verdict is Verdict.NEAR_TIE:
            judgement = replace(judgement, outcome=Outcome.FAIL)
        symptoms = _symptoms(pair, plain, speculative, judgement, breach)
        judgement = replace(judgement, first_divergence=divergence, symptoms=symptoms)
    if judgement.outcome is Outcome.FAIL:
        return judgement
    return (
        response_fault(plain, speculative) or judge_asked_back(pair, plain, speculative, noise) or judgement
    )


def _failure(failure: Failure, *, alone: bool, must_be_served: bool) -> Judgement:
    if failure.kind == "unavailable":
        return no_baseline(f"The request could not be made: {failure.message}")
    if failure.kind == "refused" and (alone or not must_be_served or not failure.sent):
        return Judgement(verdict=Verdict.REFUSED, outcome=Outcome.SKIPPED, message=failure.message)
    return Judgement(
        verdict=Verdict(failure.kind),
        outcome=Outcome.FAIL,
        message=f"{'The' if alone else 'Only the'} speculative side fails: {failure.message}",
        cause=cause_of(failure),
    )


def cause_of(failure: Failure) -> str:
    return re.sub(r"\d+", "N", _BRACKETED.sub("", failure.message))


def _breach_by_speculation_alone(
    pair: OutputPair, plain: Generation, speculative: Generation
) -> Breach | None:
    """A rule that the plain side breaks too is not one that this engine has."""
    breach = find_breach(pair.request, speculative, pair.model)
    plain_breach = find_breach(pair.request, plain, pair.model)
    return None if breach and plain_breach and breach.rule == plain_breach.rule else breach


def _judge_difference(
    pair: OutputPair,
    plain: Generation,
    speculative: Generation,
    divergence: int,
    breach: Breach | None,
    evidence: Evidence,
    noise: Noise,
) -> Judgement:
    """Whichever fault comes first in the output gives the verdict."""
    plain_ids, speculative_ids = plain.token_ids or (), speculative.token_ids or ()
    if needs_scores(pair):
        judgement = oracle.judge_tokens(pair, plain_ids, speculative_ids, divergence, evidence, noise)
    elif pair.request.temperature == 0:
        judgement = _judge_prefix(pair, plain, len(speculative_ids))
    else:
        judgement = _SAMPLED

    if breach and (judgement.first_wrong is None or breach.position <= judgement.first_wrong):
        surplus_ids_only = breach.verdict is Verdict.OVERRUN and speculative.text == plain.text
        same_text = " The text is cut correctly; the surplus is in the token ids." if surplus_ids_only else ""
        return replace(breach.judgement(), message=breach.message + same_text)
    if judgement.cause == oracle.UNSCORED_TAIL:
        tail = range(len(judgement.regrets), len(speculative_ids))
        if any(_is_never_text(pair, plain, speculative, position) for position in tail):
            return oracle.unscored("after a tie comes an unk, zero or special token that could not be scored")
    is_unscored = judgement.verdict is Verdict.DIFFERS and pair.request.temperature == 0
    if is_unscored and _is_never_text(pair, plain, speculative, divergence):
        message = (
            f"The outputs diverge at id {speculative_ids[divergence]}, an unk, zero or special token. "
            "No scores could be had."
        )
        return replace(judgement, outcome=Outcome.FAIL, message=message, cause="marked token")
    return judgement


def _judge_prefix(pair: OutputPair, plain: Generation, length: int) -> Judgement:
    """One output goes on where the other, with the same tokens, has ended."""
    plain_length = len(plain.token_ids or ())
    plain_breach = find_breach(pair.request, plain, pair.model)
    if plain_breach and plain_breach.verdict is Verdict.OVERRUN and length < plain_length:
        return no_baseline(f"The plain side breaks a rule. {plain_breach.message}")
    at_string = length > plain_length and may_end_in_stop_string(pair.request, plain)
    return Judgement(
        verdict=Verdict.OVERRUN if length > plain_length else Verdict.TRUNCATED,
        outcome=Outcome.FAIL,
        message=f"It ends after {length} tokens, where the plain side ends after {plain_length}.",
        cause="stop_string" if at_string else "length",
    )


def _is_never_text(pair: OutputPair, plain: Generation, speculative: Generation, position: int) -> bool:
    """Rounding swaps one plausible token for another. It does not bring an unk or a special token.

    Id 0 is what an argmax over NaN gives, but many vocabularies use it for `!`, with other ids for `!!`.
    """
    vocabulary, token_ids = pair.model.vocabulary, speculative.token_ids or ()
    token_id = token_ids[position]
    if token_id in (*stop_ids(pair.request, vocabulary), *vocabulary.eos_ids):
        return False
    if token_ids[position : position + 2] == (0, 0):
        return (0, 0) not in pairwise(plain.token_ids or ())
    piece = (speculative.pieces or ())[position : position + 1]
    looks_special = token_id == 0 and any(not text or SPELT_AS_SPECIAL.fullmatch(text) for text in piece)
    is_special = looks_special or token_id in (vocabulary.unk_id, *vocabulary.special_ids)
    return is_special and token_id not in (plain.token_ids or ())


def _symptoms(
    pair: OutputPair, plain: Generation, speculative: Generation, judgement: Judgement, breach: Breach | None
) -> tuple[Symptom, ...]:
    if judgement.outcome is Outcome.PASS:
        return ()
    found = set(find_symptoms(plain, speculative, vocabulary_for_symptoms(pair.request, pair.model)))
    by_rule = {SYMPTOM_OF[breach.verdict]} if breach else set()
    if judgement.verdict in (Verdict.OVERRUN, Verdict.TRUNCATED):
        by_rule.add(SYMPTOM_OF[judgement.verdict])
    found = (found | by_rule) - {Symptom.OTHER} or found
    return tuple(symptom for symptom in Symptom if symptom in found)
