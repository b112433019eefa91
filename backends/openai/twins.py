"""Checks that two servers differ in speculation alone, as far as they can be asked."""

from statistics import fmean

from ..errors import EngineError, UsageError
from .server import OpenAIServer

_PROBE = (
    "Nobody in the harbour town could say when the clock had stopped. A visitor counted 147 steps to the "
    "tower, found a gull's nest among the gears, and decided that the birds had the better claim."
)
# Mean difference in nats over the probe. Rounding in bfloat16 gives a few hundredths; a sibling model
# of another size gives about 0.7.
_SAME_WEIGHTS_WITHIN = 0.15


def check_twins(plain: OpenAIServer, speculative: OpenAIServer) -> None:
    if plain.url == speculative.url and plain.name == speculative.name:
        raise UsageError(
            "--plain-url and --spec-url are the same server. With only one, give --spec-url alone."
        )
    if plain.shows_speculation():
        raise UsageError(
            f"The plain server at {plain.url} speculates, by its own counters. "
            "Are --plain-url and --spec-url swapped?"
        )
    distance = _distance(plain, speculative)
    # Names are aliases and paths are local, so they decide only where scores cannot.
    named_alike = _last_part(plain.weights) == _last_part(speculative.weights)
    if not named_alike if distance is None else distance > _SAME_WEIGHTS_WITHIN:
        evidence = "" if distance is None else " They tokenise or score the same text differently."
        raise UsageError(
            f"The servers do not serve the same model: {plain.url} has {plain.weights}, "
            f"and {speculative.url} has {speculative.weights}.{evidence} "
            "Launch both from the same weights, or name one with --model."
        )


def _last_part(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]


def _distance(plain: OpenAIServer, speculative: OpenAIServer) -> float | None:
    if plain.tokenizer is None or speculative.tokenizer is None:
        return None
    token_ids = plain.tokenizer.encode(_PROBE, {})
    if token_ids != speculative.tokenizer.encode(_PROBE, {}):
        return float("inf")
    try:
        left, right = (server.score(token_ids[:1], token_ids[1:]) for server in (plain, speculative))
    except EngineError:
        return None
    if not left or not right:
        return None
    return fmean(abs(one.logprob - other.logprob) for one, other in zip(left, right, strict=False))
