"""Decides by the plain engine's scores whether outputs that diverge could both be right."""

import math
from dataclasses import replace

from specparity.backends import Generation, TokenScore
from specparity.judging.divergence import first_divergence
from specparity.judging.noise import Noise, decodes_from_raw_logits
from specparity.judging.pairs import Evidence, Judgement, OutputPair, Scores, no_baseline
from specparity.judging.verdicts import Outcome, Verdict

#: Marks a near-tie of which only the start could be scored.
UNSCORED_TAIL = "unscored tail"
#: Marks a difference that has no scores because the plain engine, asked for them, went another way at a tie.
LOST_AT_A_TIE = "lost at a tie"


def prefill_acquits(pair: OutputPair, evidence: Evidence, noise: Noise) -> bool:
    """If not, the slower scores of the decoding loop are worth having: no alarm rests on a prefill alone."""
    scores = _trusted_prefill(pair, evidence, noise)
    return bool(scores) and all(map(noise.explains, scores))


def prefill_doubt(pair: OutputPair, evidence: Evidence, noise: Noise) -> int | None:
    """The first token after the sides diverge that valid prompt logprobs reject."""
    assert isinstance(pair.plain, Generation)
    assert isinstance(pair.speculative, Generation)
    start = first_divergence(pair.plain.token_ids or (), pair.speculative.token_ids or ()) or 0
    scores = _trusted_prefill(pair, evidence, noise)
    return next((at for at in range(start, len(scores)) if not noise.explains(scores[at])), None)


def judge_tokens(
    pair: OutputPair,
    plain_ids: tuple[int, ...],
    speculative_ids: tuple[int, ...],
    divergence: int,
    evidence: Evidence,
    noise: Noise,
) -> Judgement:
    own = usable(evidence.own)
    prefill = _trusted_prefill(pair, evidence, noise)
    scores = own + prefill[len(own) :]
    if own and not own[-1].exact and len(own) <= len(prefill):
        scores = own[:-1] + prefill[len(own) - 1 :]
    # In low precision it may be the plain token that was an outlier, which is nothing against the other.
    is_rounding = not noise.is_precise and len(scores) > divergence and noise.explains(scores[divergence])
    if not is_rounding and (doubt := _self_disagreement(own, plain_ids, divergence, noise)) is not None:
        return no_baseline(
            f"The plain engine disagrees with itself: asked again, it rejects its own token {doubt}. "
            "Without a steady plain output, speculation cannot be judged. Check for a default temperature."
        )
    if len(scores) <= divergence:
        if own and not evidence.gap and noise.explains(own[-1]):
            why = (
                f"asked for its logprobs, the plain engine went another way at a tie, at token {len(own) - 1}"
            )
            return replace(unscored(why), cause=LOST_AT_A_TIE)
        return unscored(evidence.gap or "the plain engine gave no logprobs that hold for this request")

    for position in range(divergence, len(scores)):
        score = scores[position]
        if not noise.explains(score):
            wrong = wrong_token(position, speculative_ids[position], score, noise.allowed(score))
            return replace(wrong, regrets=known_regrets(scores))
        if not score.exact:
            return unscored("the token is not among those that the plain engine lists")
    worst = max(scores[divergence:], key=lambda score: score.regret)
    tie = Judgement(
        verdict=Verdict.NEAR_TIE,
        outcome=Outcome.PASS,
        message=f"The outputs diverge at a near-tie, at token {divergence}. No speculative token is over "
        f"{worst.regret:.3g} nats below the best, and rounding explains {noise.allowed(worst):.3g}.",
        regret=worst.regret,
        top_choices=scores[divergence].top,
        regrets=known_regrets(scores),
        tolerance=noise.allowed(worst),
    )
    if len(scores) >= len(speculative_ids):
        return tie
    if evidence.gap:
        return unscored(evidence.gap)
    return replace(
        tie,
        message=f"{tie.message} Tokens from {len(scores)} on have no logprobs, and were not checked.",
        cause=UNSCORED_TAIL,
    )


def unscored(reason: str) -> Judgement:
    message = f"The outputs differ, and it may be rounding or a fault: {reason}."
    return Judgement(verdict=Verdict.DIFFERS, outcome=Outcome.INCONCLUSIVE, message=message)


def wrong_token(position: int, token_id: int, score: TokenScore, allowed: float) -> Judgement:
    possible = math.isfinite(score.regret)
    why = (
        f"scores {'' if score.exact else 'at least '}{score.regret:.3g} nats below the best; "
        f"rounding explains {allowed:.3g}"
        if possible
        else "is one that the plain engine cannot emit there"
    )
    return Judgement(
        verdict=Verdict.WRONG_TOKEN,
        outcome=Outcome.FAIL,
        message=f"Token {position} (id {token_id}) {why}.",
        first_wrong=position,
        regret=score.regret if possible and score.exact else None,
        top_choices=score.top,
        tolerance=allowed,
    )


def known_regrets(scores: Scores) -> tuple[float | None, ...]:
    """Nearly all are zero, and share one object."""
    return tuple(
        score.regret or 0.0 if score.exact and math.isfinite(score.regret) else None for score in scores
    )


def _trusted_prefill(pair: OutputPair, evidence: Evidence, noise: Noise) -> Scores:
    on_plain = usable(evidence.prefill_on_plain)
    valid = (
        decodes_from_raw_logits(pair.request, pair.model)
        and bool(on_plain)
        and noise.trusts_prefill(on_plain)
    )
    return usable(evidence.prefill_on_speculative) if valid else ()


def usable(scores: Scores | None) -> Scores:
    """NaN compares as within any limit or beyond it, by accident, so such scores count as none."""
    broken = scores is None or any(not score.top or math.isnan(score.regret) for score in scores)
    return () if broken or scores is None else scores


def _self_disagreement(own: Scores, plain_ids: tuple[int, ...], divergence: int, noise: Noise) -> int | None:
    """Up to the divergence, `own` is a second plain run, and must agree with the first."""
    for position, score in enumerate(own[: divergence + 1]):
        listed = {choice.token_id: choice.logprob for choice in score.top}
        # A token that is not listed is at best as good as the last one that is.
        logprob = listed.get(plain_ids[position], score.top[-1].logprob)
        if score.top[0].logprob - logprob > noise.allowed(score):
            return position
    return None
