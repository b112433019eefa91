"""What a request asks back besides one output: its other choices, a schema, and logprobs."""

import math
from dataclasses import replace

from specparity.backends import Distribution, Generation
from specparity.judging.noise import Noise, decodes_from_raw_logits
from specparity.judging.pairs import Judgement, OutputPair
from specparity.judging.replies import schema_fault
from specparity.judging.verdicts import Outcome, Verdict

# A logprob that a client reads is wrong if it is this far from the plain side's, in any dtype.
_FEWEST_NATS = 0.05
# Two logits on each side, each rounded a step and a half the wrong way.
_STEPS_OF_RESOLUTION = 6
# In half precision rounding makes rare leaps, while a misplaced row spoils a token in each step.
_SHARE, _SEVERAL = 0.25, 3


def judge_asked_back(
    pair: OutputPair, plain: Generation, speculative: Generation, noise: Noise
) -> Judgement | None:
    """Only what the plain side gets right counts."""
    request = pair.request
    if len(speculative.others) != len(plain.others) == request.n - 1:
        return _fault(
            Verdict.BAD_RESPONSE,
            "choices",
            f"It has {len(speculative.others) + 1} choices for n={request.n}.",
        )
    faults = [
        next(filter(None, (schema_fault(request, choice) for choice in (output, *output.others))), None)
        for output in (plain, speculative)
    ]
    if faults[1] and not faults[0] and plain.finish_reason != "length":
        return _fault(Verdict.BAD_RESPONSE, "schema", f"{faults[1]} The plain side's follows it.")
    streams = (
        plain.streamed
        and speculative.streamed
        and _judge_logprobs(pair, plain.streamed, speculative.streamed, noise)
    )
    in_stream = replace(streams, message=f"In the stream: {streams.message}") if streams else None
    return _judge_logprobs(pair, plain, speculative, noise) or in_stream


def _judge_logprobs(
    pair: OutputPair, plain: Generation, speculative: Generation, noise: Noise
) -> Judgement | None:
    request = pair.request
    if request.logprobs is None or not _has_a_row_for_each_token(plain):
        return None
    if not _has_a_row_for_each_token(speculative):
        rows, tokens = len(speculative.logprobs or ()), len(speculative.token_ids or ())
        return _fault(Verdict.BAD_RESPONSE, "logprobs", f"It has logprobs for {rows} of its {tokens} tokens.")
    # The plain side may list them after the processors, and the speculative side before.
    if plain.token_ids != speculative.token_ids or not decodes_from_raw_logits(request, pair.model):
        return None
    limit = max(noise.cap, _FEWEST_NATS)
    gaps = list(map(_gap, plain.logprobs or (), speculative.logprobs or ()))
    wrong = [position for position, gap in enumerate(gaps) if gap > limit]
    if len(wrong) < (1 if noise.cap < _FEWEST_NATS else max(_SEVERAL, _SHARE * len(gaps))):
        return None
    return _fault(
        Verdict.LOGPROB_DRIFT,
        "",
        f"The tokens are the plain side's, but the logprobs of {len(wrong)} of the {len(gaps)} are not: "
        f"at token {wrong[0]} they are {gaps[wrong[0]]:.3g} nats apart, and rounding explains {limit:.3g}.",
    )


def _has_a_row_for_each_token(output: Generation) -> bool:
    return output.token_ids is not None and len(output.logprobs or ()) == len(output.token_ids)


def _gap(plain: Distribution, speculative: Distribution) -> float:
    """Both by rank and by token: tied tokens may swap places, but each must keep its logprob."""
    listed = dict(zip(plain.token_ids, plain.logprobs, strict=True))
    last = min(plain.logprobs, default=0.0)
    pairs = [(plain.logprob, speculative.logprob), *zip(plain.logprobs, speculative.logprobs, strict=False)]
    pairs += [
        (listed.get(token_id, min(last, logprob)), logprob)
        for token_id, logprob in zip(speculative.token_ids, speculative.logprobs, strict=True)
    ]
    gaps = [abs(left - right) for left, right in pairs if left != right]
    gap = math.inf if any(map(math.isnan, gaps)) else max(gaps, default=0.0)
    return 0.0 if gap <= _STEPS_OF_RESOLUTION * plain.resolution else gap


def _fault(verdict: Verdict, cause: str, message: str) -> Judgement:
    return Judgement(verdict=verdict, outcome=Outcome.FAIL, message=message, cause=cause)
