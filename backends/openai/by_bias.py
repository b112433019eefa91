"""Scores after the logits processors, which a server's logprobs leave out: by the bias that a token needs."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..standalone import through_first_other
from ..values import Choice, Request, TokenScore

# In nats. They are closest around the limits for rounding. OpenAI's API allows up to 100.
_BIASES = (0.001, 0.01, 0.05, 0.15, 0.3, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
_STRONGEST = 100.0


def follow_by_bias(
    decode: Callable[[Request], Sequence[int]], request: Request, token_ids: Sequence[int]
) -> list[TokenScore] | None:
    """Up to and including the first token that is not chosen. Each lists the best alone, at logprob 0."""
    request = replace(request, stream=False, logprobs=None, aborted_of=None)
    own = decode(request)
    count = through_first_other(own, token_ids)
    scores = [
        TokenScore(logprob=0.0, top=(Choice(token_id=id_, piece="", logprob=0.0),)) for id_ in own[:count]
    ]
    if not count or own[count - 1] == token_ids[count - 1]:
        return scores
    *shared, wanted = token_ids[:count]

    def choice_with(token_id: int, bias: float) -> int | None:
        """None if the bias has changed an earlier token."""
        biases = dict(request.options.get("logit_bias") or {})
        biases[str(token_id)] = max(min(biases.get(str(token_id), 0.0) + bias, _STRONGEST), -_STRONGEST)
        budget = max(count, request.min_tokens)
        said = decode(replace(request, max_tokens=budget, options={**request.options, "logit_bias": biases}))
        return said[count - 1] if len(said) >= count and list(said[: count - 1]) == shared else None

    too_little = 0.0
    for bias in _BIASES:
        if (chosen := choice_with(wanted, bias)) == wanted:
            return [*scores[:-1], replace(scores[-1], logprob=-too_little, exact=bias <= 1)]
        if chosen is not None:
            too_little = bias
    # A server that ignores the bias would make every tie look like a wrong token.
    if choice_with(own[0], -_STRONGEST) == own[count - 1]:
        return None
    return [*scores[:-1], replace(scores[-1], logprob=-too_little, exact=False)]
