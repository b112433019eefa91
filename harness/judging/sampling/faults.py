"""What can be held against single samples: a broken rule, an impossible token, a one-sided symptom."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from specparity.backends import Generation
from specparity.judging.chance import binomial_tail
from specparity.judging.pairs import Judgement
from specparity.judging.rules import find_breach
from specparity.judging.sampling.draws import Draw, counted, on_plain, on_speculative
from specparity.judging.symptom_rates import fail_one_sided_symptoms
from specparity.judging.verdicts import Outcome, Symptom, Verdict

# A logprob. All such tokens of a large vocabulary together are drawn once in a million.
_OUT_OF_REACH = -26.0


def own_faults(
    judgements: Mapping[Draw, Judgement], valid: Collection[Draw], rate: float, *, only_with_drafts: bool
) -> dict[Draw, Judgement]:
    """`valid` are the draws whose scores the control has not discredited.

    Unless ruled-out tokens come `only_with_drafts`, both sides may have the flaw, such as ignoring top-p.
    """
    found = dict(judgements)
    plain_rules = {_rule_broken_plainly(draw) for draw in found}
    for draw, judgement in judgements.items():
        # Another sample may be the first to show that the engine does not have this rule at all.
        if judgement.cause in plain_rules:
            found[draw] = replace(judgement, outcome=Outcome.INCONCLUSIVE)
    for draw in valid:
        if found[draw].outcome is not Outcome.FAIL and (only_with_drafts or _no_sampler_would(draw)):
            found[draw] = _by_tokens(draw, found[draw])
    pairs = [
        draw for draw in counted(list(found)) if _is_pair(draw) and found[draw].outcome is not Outcome.FAIL
    ]
    by_symptom = fail_one_sided_symptoms([(draw.pair, found[draw]) for draw in pairs], rate)
    return found | dict(zip(pairs, by_symptom, strict=True))


def ruled_out_p_value(draws: Sequence[Draw]) -> float:
    """Of the sides' giving tokens that their settings rule out at the same rate."""
    sides = on_speculative(counted(draws)), on_plain(counted(draws))
    own, plain = (sum(item.ruled_out_count for item in side) for side in sides)
    tokens, plain_tokens = (sum(item.length for item in side) for side in sides)
    return binomial_tail(own, own + plain, tokens / (tokens + plain_tokens)) if own and plain_tokens else 1.0


def _no_sampler_would(draw: Draw) -> bool:
    """Whether the token is out of reach even of one that ignores the request's settings."""
    if not (draw.on_speculative and draw.on_speculative.ruled_out):
        return False
    return draw.on_speculative.ruled_out[1].logprob / max(draw.pair.request.temperature, 1) < _OUT_OF_REACH


def leaning_symptom(judged: Sequence[tuple[Draw, Judgement]]) -> bool:
    """Whether a symptom has shown often enough to be worth counting in more samples."""
    shown = [judgement.symptoms for draw, judgement in judged if _is_pair(draw)]
    return any(
        4 * sum(symptom in symptoms for symptoms in shown) > len(shown)
        for symptom in Symptom
        if symptom is not Symptom.OTHER
    )


def _is_pair(draw: Draw) -> bool:
    return isinstance(draw.pair.plain, Generation) and isinstance(draw.pair.speculative, Generation)


def _rule_broken_plainly(draw: Draw) -> str | None:
    plain = draw.pair.plain
    breach = find_breach(draw.pair.request, plain, draw.pair.model) if isinstance(plain, Generation) else None
    return breach.rule if breach else None


def _by_tokens(draw: Draw, judgement: Judgement) -> Judgement:
    output = draw.pair.speculative
    if not (draw.on_speculative and draw.on_speculative.ruled_out and isinstance(output, Generation)):
        return judgement
    position, row = draw.on_speculative.ruled_out
    rank = sum(logprob > row.logprob for logprob in row.logprobs) + 1
    place = f"choice {rank}" if rank < len(row.logprobs) else f"choice {rank} or lower"
    return replace(
        judgement,
        verdict=Verdict.WRONG_TOKEN,
        outcome=Outcome.FAIL,
        message=f"Token {position} (id {(output.token_ids or ())[position]}) is the plain engine's {place}, "
        f"which it cannot draw at {draw.setting}, even allowing for rounding.",
        cause="cannot be drawn",
        symptoms=judgement.symptoms or (Symptom.OTHER,),
        first_wrong=position,
        pooled=not _no_sampler_would(draw),
    )
