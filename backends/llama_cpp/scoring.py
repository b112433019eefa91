"""Scores given tokens with one request a position, since the server has no logprobs for a prompt."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from ..standalone import Logprobs
from ..values import LISTED_TOKENS, TOP_CHOICES, Choice, Distribution, Request, TokenScore
from .bodies import NEUTRAL_OPTIONS, completion_body
from .standalone import SCORED, STATEFUL_OPTIONS, cold_rows

if TYPE_CHECKING:
    from .server import LlamaServer

#: Positions in the order of their requests, each with whether it may use the prompt cache.
Steps = Mapping[int, bool]

# Beyond any gap between two logits.
_FORCE = 1e4
# In every vocabulary, this token is whole characters or none.
_WHOLE_TOKEN = 0
# Four passes over the prompt for an output of the default length.
_STATE_INTERVAL = 16
# Where half of the probability is on half characters, all of these miss once in 256 times.
_DRAWS = 8


def score(server: LlamaServer, request: Request, token_ids: Sequence[int]) -> list[TokenScore]:
    rows = _raw_rows(server, request, token_ids, _in_batches(server, len(token_ids)), TOP_CHOICES)
    return list(map(partial(_score, server), rows, token_ids))


def distributions(server: LlamaServer, request: Request, token_ids: Sequence[int]) -> list[Distribution]:
    rows = _raw_rows(server, request, token_ids, _in_batches(server, len(token_ids)), LISTED_TOKENS)
    return list(map(partial(Distribution.of_row, count=LISTED_TOKENS), rows, token_ids))


def follow(server: LlamaServer, request: Request, token_ids: Sequence[int]) -> list[TokenScore]:
    """Forward on the prompt cache, which repeats plain decoding bit for bit."""
    if not request.options.keys().isdisjoint(STATEFUL_OPTIONS):
        return list(_follow_cold(server, request, token_ids))
    steps = {position: position > 0 for position in range(len(token_ids))}
    if request.options.keys() <= set(NEUTRAL_OPTIONS):
        rows = _raw_rows(server, request, token_ids, steps, TOP_CHOICES)
    else:
        bodies = (_step(request, token_ids[:position], reuse) for position, reuse in steps.items())
        rows = list(takewhile(bool, (_processed_row(server, body) for body in bodies)))
    return list(map(partial(_score, server), rows, token_ids))


def _in_batches(server: LlamaServer, length: int) -> Steps:
    """So that the earlier tokens are computed together, as when a draft is verified, and the noise shows.

    The last position comes first, and the others reuse its keys and values. A recurrent state cannot be
    wound back, and the server aborts if asked to, so that goes forward and starts afresh at intervals.
    """
    if server.model.is_recurrent:
        return {position: position % _STATE_INTERVAL > 0 for position in range(length)}
    return {position: position < length - 1 for position in reversed(range(length))}


def _step(request: Request, before: Sequence[int], reuse: bool) -> dict[str, Any]:
    step = replace(request, prompt_ids=(*request.prompt_ids, *before), max_tokens=1, stop=())
    return completion_body(step) | {"id_slot": 0, "cache_prompt": reuse}


def _raw_rows(
    server: LlamaServer, request: Request, token_ids: Sequence[int], steps: Steps, count: int
) -> list[Logprobs]:
    bare = Request(prompt_ids=request.prompt_ids, max_tokens=1)
    banned = server.eos_ids if request.ignore_eos else ()
    rows = {}
    for position, reuse in steps.items():
        body = _step(bare, token_ids[:position], reuse) | {"n_probs": count + len(banned)}
        # A token that is forced gets its own raw logprob too.
        token_id = token_ids[position]
        entry = _entry(
            server, body, [{"logit_bias": [[forced, _FORCE]]} for forced in (token_id, _WHOLE_TOKEN)]
        )
        if entry is None:
            raise KeyError("completion_probabilities")
        own = [entry] if entry["id"] == token_id else []
        rows[position] = _without(banned, _raw_row([*entry["top_logprobs"], *own]))
    return [rows[position] for position in sorted(rows)]


def _processed_row(server: LlamaServer, body: Mapping[str, Any]) -> Logprobs:
    entry = _entry(server, {**body, **SCORED, "temperature": 1}, [{"seed": seed} for seed in range(_DRAWS)])
    return (
        {item["id"]: math.log(item["prob"]) for item in entry["top_probs"] if item["prob"]} if entry else {}
    )


def _entry(server: LlamaServer, body: Mapping[str, Any], attempts: Sequence[Mapping[str, Any]]) -> Any:
    """The server lists nothing when its token is half a character, so there is more than one attempt."""
    for attempt in attempts:
        if entries := server.post({**body, **attempt}).get("completion_probabilities"):
            return entries[0]
        body = {**body, "cache_prompt": not server.model.is_recurrent}
    return None


def _follow_cold(server: LlamaServer, request: Request, token_ids: Sequence[int]) -> Iterator[TokenScore]:
    """One decoding, as far as it agrees."""
    body = completion_body(replace(request, max_tokens=len(token_ids)))
    reply = server.post(body | SCORED | {"cache_prompt": False})
    for (row, most), token_id in zip(cold_rows(reply, token_ids), token_ids, strict=False):
        yield replace(_score(server, row, token_id), logprob=row.get(token_id, most))


def _raw_row(listed: Sequence[Mapping[str, Any]]) -> Logprobs:
    # JSON has no NaN, so the server writes null.
    return {item["id"]: math.nan if item["logprob"] is None else item["logprob"] for item in listed}


def _without(banned: Sequence[int], row: Logprobs) -> Logprobs:
    """`ignore_eos` does not ignore an EOS: it bans it, and the other tokens share its probability."""
    lost = sum(math.exp(row[token_id]) for token_id in banned if token_id in row)
    kept = {token_id: logprob for token_id, logprob in row.items() if token_id not in banned}
    # Where an EOS is all but certain, float32 has no digits left for the rest.
    rest = max(1 - lost, sum(map(math.exp, kept.values())), math.ulp(0)) if lost else 1.0
    return {token_id: logprob - math.log(rest) for token_id, logprob in kept.items()}


def _score(server: LlamaServer, row: Logprobs, token_id: int) -> TokenScore:
    best = sorted(row, key=row.__getitem__, reverse=True)[:TOP_CHOICES]
    top = tuple(Choice(token_id=id_, piece=server.pieces((), [id_])[0], logprob=row[id_]) for id_ in best)
    return TokenScore(logprob=row.get(token_id, min(row.values())), top=top, exact=token_id in row)
