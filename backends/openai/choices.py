"""Reads a reply that has several choices, or logprobs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..completions import Json, read_completion
from ..values import Distribution, Generation, Request

_ID = "token_id:"


def read_choices(chunks: list[Json], request: Request) -> Generation:
    indices = sorted({choice.get("index", 0) for chunk in chunks for choice in chunk["choices"]})
    if request.n == 1 or not indices:
        return _with_logprobs(chunks, request)
    # The usage is of all choices together.
    first, *others = (
        _with_logprobs(
            [{"choices": [c for c in chunk["choices"] if c.get("index", 0) == n]} for chunk in chunks],
            request,
        )
        for n in indices
    )
    return replace(first, others=tuple(others))


def _with_logprobs(chunks: list[Json], request: Request) -> Generation:
    output = read_completion(chunks)
    if request.logprobs is None:
        return output
    entries = [
        e for chunk in chunks for choice in chunk["choices"] for e in _entries(choice.get("logprobs") or {})
    ]
    if not all(token.startswith(_ID) for token, _ in entries):
        return output
    rows = (
        Distribution.of_row(
            {_id(name): value for name, value in row.items()}, _id(token), request.logprobs or 1
        )
        for token, row in entries
    )
    return replace(output, logprobs=tuple(rows))


def _entries(logprobs: Json) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each token, with its own logprob and the best ones. The two endpoints list them differently."""
    for entry in logprobs.get("content") or ():
        listed = (*(entry.get("top_logprobs") or ()), entry)
        yield entry["token"], {each["token"]: each["logprob"] for each in listed}
    columns = (logprobs.get(name) or () for name in ("tokens", "token_logprobs", "top_logprobs"))
    for token, own, top in zip(*columns, strict=False):
        if own is not None:
            yield token, {**(top or {}), token: own}


def _id(token: str) -> int:
    return int(token.removeprefix(_ID))
