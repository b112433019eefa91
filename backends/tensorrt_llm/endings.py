"""Gives an output the protocol's ending, where the engine's differs by design and on both sides."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

from ..checkpoint import Checkpoint
from ..values import Generation, Request, Vocabulary, stop_ids


def read_output(request: Request, output: Any, checkpoint: Checkpoint, vocabulary: Vocabulary) -> Generation:
    token_ids = tuple(output.token_ids)
    at_eos = output.finish_reason == "stop" and output.stop_reason is None and not request.ignore_eos
    shows_why = set(token_ids) & set(stop_ids(request, vocabulary)) or any(
        stop in output.text for stop in request.stop
    )
    if at_eos and not shows_why:
        # The sampler written in C++ leaves the EOS out.
        token_ids += vocabulary.eos_ids[:1]
    pieces = checkpoint.pieces(request.prompt_ids, token_ids)
    whole = Generation(
        token_ids=token_ids, text=output.text, pieces=pieces, finish_reason=output.finish_reason
    )
    special = set(vocabulary.special_ids)
    visible = ["" if id_ in special else piece for id_, piece in zip(token_ids, pieces, strict=True)]
    if (match := _first_stop(request, visible)) is None:
        return whole
    length, stop = match
    spelling = tuple(checkpoint.tokenizer.encode(stop, add_special_tokens=False))
    if token_ids[:length][-len(spelling) :] == spelling:
        return whole
    # The engine looks for the stop's own tokens. Under another spelling it decodes on, and from 1.1 it
    # cuts the text afterwards.
    text = "".join(output.text.partition(stop)[:2])
    return Generation(token_ids=token_ids[:length], text=text, pieces=pieces[:length], finish_reason="stop")


def with_stream(whole: Generation, streamed: Mapping[str, Any], output: Any) -> Generation:
    """The joined chunks, unless `read_output` has changed what they must add up to."""
    if (whole.token_ids, whole.text) != (tuple(output.token_ids), output.text):
        return whole
    return replace(whole, streamed=Generation(token_ids=tuple(streamed["ids"]), text=streamed["text"]))


def _first_stop(request: Request, pieces: list[str]) -> tuple[int, str] | None:
    """How many tokens it takes to complete a stop string, and which."""
    text, ends = "".join(pieces), list(accumulate(map(len, pieces)))
    found = [(text.find(stop) + len(stop), stop) for stop in request.stop if stop in text]
    return min(((bisect_left(ends, end) + 1, stop) for end, stop in found), default=None)
