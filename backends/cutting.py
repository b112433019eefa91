"""Ends an output where an engine could not be told to."""

from .values import Generation


def cut(output: Generation, length: int, finish_reason: str) -> Generation:
    """The engine's own text covers the surplus too, so the text becomes that of the tokens kept."""
    pieces = (output.pieces or ())[:length]
    return Generation(
        token_ids=(output.token_ids or ())[:length],
        text="".join(pieces),
        pieces=pieces,
        finish_reason=finish_reason,
        counters=output.counters,
        logprobs=output.logprobs and output.logprobs[:length],
    )
