"""Whether prompt logprobs alone can pass a speculative output. Any doubt goes to plain decoding."""

from specparity.backends import Generation, ModelInfo, Request
from specparity.backends.values import stop_ids
from specparity.judging.noise import Noise, suits_prefill
from specparity.judging.oracle import usable
from specparity.judging.pairs import Judgement, Scores
from specparity.judging.responses import response_fault
from specparity.judging.rules import find_breach
from specparity.judging.verdicts import Outcome, Verdict


def can_screen(request: Request, model: ModelInfo) -> bool:
    """Engines differ on stop strings and on the end of the context, so only the plain side can rule there."""
    fits = len(request.prompt_ids) + request.max_tokens < (model.context_length or float("inf"))
    is_simple = not (request.stop or request.aborted_of) and request.logprobs is None
    return bool(request.prompt_ids) and fits and is_simple and suits_prefill(request, model)


def is_in_order(request: Request, output: Generation, model: ModelInfo) -> bool:
    """All that needs no scores: the rules, the ending and the text."""
    if not output.token_ids or output.pieces is None or output.text is None:
        return False
    if find_breach(request, output, model) or response_fault(None, output):
        return False
    stopped = output.token_ids[-1] in stop_ids(request, model.vocabulary)
    special = set(model.vocabulary.special_ids)
    pieces = [
        "" if id_ in special else piece for id_, piece in zip(output.token_ids, output.pieces, strict=True)
    ]
    # A stop id's text may be left out, and SentencePiece drops a leading space.
    texts = {"".join(pieces).removeprefix(" "), "".join(pieces[: len(pieces) - stopped]).removeprefix(" ")}
    return (
        output.finish_reason == ("stop" if stopped else "length") and output.text.removeprefix(" ") in texts
    )


def judge_screened(
    output: Generation, prefill: Scores | None, noise: Noise, *, strict: bool
) -> Judgement | None:
    """None for a doubt."""
    scores = usable(prefill)
    if not scores or len(scores) < len(output.token_ids or ()):
        return None
    if not all(score.exact and (not score.regret if strict else noise.explains(score)) for score in scores):
        return None
    return Judgement(
        verdict=Verdict.CONSISTENT,
        outcome=Outcome.PASS,
        message=f"Prompt logprobs agree with all {len(scores)} tokens.",
        regret=max(score.regret for score in scores),
        tolerance=noise.tolerance,
    )
