"""The verdict with no plain side: by the speculative server's own prompt logprobs."""

from dataclasses import replace

from specparity.backends import Generation, ModelInfo, Request
from specparity.judging import oracle
from specparity.judging.noise import Noise, decodes_from_raw_logits
from specparity.judging.pairs import Evidence, Judgement, no_baseline
from specparity.judging.responses import response_fault
from specparity.judging.rules import find_breach, find_text_breach
from specparity.judging.symptoms import find_symptoms
from specparity.judging.verdicts import NEVER_TEXT, Outcome, Symptom, Verdict

_GIVE_PLAIN = "Give --plain-url to compare."


def first_doubt(evidence: Evidence, noise: Noise) -> int | None:
    """The first token that no rounding could explain."""
    scores = oracle.usable(evidence.prefill_on_speculative)
    return next((position for position, score in enumerate(scores) if score.regret > noise.cap), None)


def judge_alone(
    request: Request, output: Generation, model: ModelInfo, evidence: Evidence, noise: Noise
) -> Judgement:
    judgement = _by_prefill(request, output, model, evidence, noise)
    breach = (
        find_text_breach(request, output) if output.token_ids is None else find_breach(request, output, model)
    )
    if breach and (judgement.first_wrong is None or breach.position <= judgement.first_wrong):
        return breach.judgement()
    return judgement if judgement.outcome is Outcome.FAIL else response_fault(None, output) or judgement


def _by_prefill(
    request: Request, output: Generation, model: ModelInfo, evidence: Evidence, noise: Noise
) -> Judgement:
    if not decodes_from_raw_logits(request, model):
        own = [name for name in ("temperature", "min_tokens") if getattr(request, name)]
        names = ", ".join([*own, *(key for key in request.options if key not in model.neutral_options)])
        return no_baseline(f"It was not judged: it sets {names}, which prompt logprobs ignore. {_GIVE_PLAIN}")
    scores, token_ids = oracle.usable(evidence.prefill_on_speculative), output.token_ids or ()
    if not scores:
        return no_baseline(
            f"{evidence.gap or 'The server gives no token ids or no prompt logprobs'}. {_GIVE_PLAIN}"
        )

    position = first_doubt(evidence, noise)
    if position is not None and evidence.undrafted_token in (None, token_ids[position]):
        return no_baseline(
            f"Prompt logprobs reject token {position}, but the server gives no other without drafting. "
            f"Something besides the model shapes its logits, so they are not valid. {_GIVE_PLAIN}"
        )
    if position is not None:
        judgement = oracle.wrong_token(position, token_ids[position], scores[position], noise.cap)
        return replace(
            judgement,
            first_divergence=position,
            symptoms=_symptoms(output, position, judgement),
            regrets=oracle.known_regrets(scores),
        )
    worst = max(scores, key=lambda score: score.regret)
    if not noise.explains(worst):
        return no_baseline(
            f"A token is {worst.regret:.3g} nats below the best, which may be rounding or a fault; with no "
            "plain side, rounding cannot be measured. Give the server's --dtype, or --plain-url."
        )
    # The token that fills the context cannot go into a prompt.
    if len(scores) < len(token_ids) - 1:
        return no_baseline(f"Only {len(scores)} of {len(token_ids)} tokens could be scored. {_GIVE_PLAIN}")
    message = f"The server's own prompt logprobs agree with {len(scores)} of {len(token_ids)} tokens."
    return Judgement(verdict=Verdict.CONSISTENT, outcome=Outcome.PASS, message=message, regret=worst.regret)


def _symptoms(output: Generation, position: int, judgement: Judgement) -> tuple[Symptom, ...]:
    """Against the one token that prompt logprobs favour. Nothing is known of how it would go on."""
    best = judgement.top_choices[0]
    expected = Generation(
        token_ids=(*(output.token_ids or ())[:position], best.token_id),
        pieces=output.pieces and (*output.pieces[:position], best.piece),
    )
    found = tuple(symptom for symptom in find_symptoms(expected, output) if symptom in NEVER_TEXT)
    return found or (Symptom.OTHER,)
