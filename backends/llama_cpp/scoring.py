"""Scores given tokens on a server that has no logprobs for a prompt."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..values import LISTED_TOKENS, TOP_CHOICES, Choice, Distribution, Request, TokenScore
from .bodies import COLD, NEUTRAL_OPTIONS, STATEFUL_OPTIONS, completion_body

if TYPE_CHECKING:
    from .server import Server

#: Logprobs by token id.
Row = dict[int, float]

# Beyond any gap between two logits.
_FORCE = 1e4
# In every vocabulary, this token is whole characters or none.
_WHOLE_TOKEN = 0
# Four passes over the prompt for an output of the default length.
_STATE_INTERVAL = 16


def score(server: Server, request: Request, token_ids: Sequence[int]) -> list[TokenScore]:
    rows = _teacher_rows(server, request, token_ids, TOP_CHOICES)
    return [_score(server, row, token_id) for row, token_id in zip(rows, token_ids, strict=True)]


def distributions(server: Server, request: Request, token_ids: Sequence[int]) -> list[Distribution]:
    rows = _teacher_rows(server, request, token_ids, LISTED_TOKENS)
    return [
        Distribution.of_row(row, token_id, LISTED_TOKENS)
        for row, token_id in zip(rows, token_ids, strict=True)
    ]


def follow(server: Server, request: Request, token_ids: Sequence[int]) -> list[TokenScore]:
    """Decodes, and where the engine takes another token, starts again after the given one."""
    scores: list[TokenScore] = []
    while (done := len(scores)) < len(token_ids):
        for (emitted, row), token_id in zip(
            _decode(server, request, token_ids, done), token_ids[done:], strict=False
        ):
            if not row and emitted != token_id:
                return scores
            # The server lists nothing for half a character, but its choice was its best.
            scores.append(_score(server, row or {emitted: 0.0}, token_id))
            if emitted != token_id:
                break
        if len(scores) == done or not scores[-1].exact or request.options.keys() & set(STATEFUL_OPTIONS):
            break
    return scores


def _teacher_rows(server: Server, request: Request, token_ids: Sequence[int], count: int) -> list[Row]:
    """One request a position, with the earlier tokens computed in a batch, as when a draft is verified.

    Going forward on the prompt cache would repeat plain decoding bit for bit, and show no noise. So the
    last position comes first, and the others reuse its keys and values. A recurrent state cannot be
    wound back, and the server aborts if asked to, so that goes forward and starts afresh at intervals.
    """
    recurrent, positions = server.model.is_recurrent, range(len(token_ids))
    banned = server.eos_ids if request.ignore_eos else ()
    rows: dict[int, Row] = {}
    for position in positions if recurrent else reversed(positions):
        probe = Request(prompt_ids=(*request.prompt_ids, *token_ids[:position]), max_tokens=1)
        reuse = bool(position % _STATE_INTERVAL if recurrent else rows)
        body = completion_body(probe) | {"n_probs": count + len(banned), "id_slot": 0, "cache_prompt": reuse}
        rows[position] = _without(banned, _row_with(server, body, token_ids[position]))
    return [rows[position] for position in positions]


def _row_with(server: Server, body: dict[str, Any], token_id: int) -> Row:
    """A token that is forced gets its own raw logprob, unless it is half a character and gets nothing."""
    with server.fields_of("/completion"):
        reply = server.post(body | {"logit_bias": [[token_id, _FORCE]]})
        for entry in reply.get("completion_probabilities", ()):
            return _raw_row([*entry["top_logprobs"], entry])
        again = {"logit_bias": [[_WHOLE_TOKEN, _FORCE]], "cache_prompt": not server.model.is_recurrent}
        return _raw_row(server.post(body | again)["completion_probabilities"][0]["top_logprobs"])


def _decode(
    server: Server, request: Request, token_ids: Sequence[int], done: int
) -> Iterator[tuple[int, Row]]:
    """What the engine emits after `done` of the tokens, each with its row."""
    processed = bool(request.options.keys() - set(NEUTRAL_OPTIONS))
    rest = replace(
        request,
        prompt_ids=(*request.prompt_ids, *token_ids[:done]),
        max_tokens=len(token_ids) - done,
        stop=(),
        temperature=COLD if processed else 0.0,
        top_k=None,
        top_p=None,
        seed=0,
    )
    scored = {"n_probs": LISTED_TOKENS, "post_sampling_probs": processed, "backend_sampling": False}
    reuse = done > 0 and not server.model.is_recurrent
    reply = server.post(completion_body(rest) | scored | {"cache_prompt": reuse})
    with server.fields_of("/completion"):
        entries = list(reply.get("completion_probabilities", ()))
        for emitted in reply["tokens"]:
            if not entries or entries[0]["id"] != emitted:
                yield emitted, {}
            elif processed:
                yield emitted, _warmed(entries.pop(0)["top_probs"])
            else:
                row = _raw_row(entries.pop(0)["top_logprobs"])
                yield emitted, _without(server.eos_ids if request.ignore_eos else (), row)


def _raw_row(listed: Sequence[Mapping[str, Any]]) -> Row:
    # JSON has no NaN, so the server writes null.
    return {item["id"]: math.nan if item["logprob"] is None else item["logprob"] for item in listed}


def _warmed(listed: Sequence[Mapping[str, Any]]) -> Row:
    """Back at temperature 1. The gaps are exact; the level is not, since most tokens are missing."""
    return _normalised({item["id"]: COLD * math.log(item["prob"]) for item in listed if item["prob"]})


def _normalised(row: Row) -> Row:
    total = sum(map(math.exp, row.values()))
    return {token_id: logprob - math.log(total) for token_id, logprob in row.items()}


def _without(banned: Sequence[int], row: Row) -> Row:
    """`ignore_eos` does not ignore an EOS: it bans it, and the other tokens share its probability."""
    lost = sum(math.exp(row[token_id]) for token_id in banned if token_id in row)
    kept = {token_id: logprob for token_id, logprob in row.items() if token_id not in banned}
    # Where an EOS is all but certain, float32 has no digits left for the rest.
    rest = max(1 - lost, sum(map(math.exp, kept.values())), math.ulp(0)) if lost else 1.0
    return {token_id: logprob - math.log(rest) for token_id, logprob in kept.items()}


def _score(server: Server, row: Row, token_id: int) -> TokenScore:
    best = sorted(row, key=row.__getitem__, reverse=True)[:TOP_CHOICES]
    top = tuple(Choice(token_id=id_, piece=server.pieces((), [id_])[0], logprob=row[id_]) for id_ in best)
    return TokenScore(logprob=row.get(token_id, min(row.values())), top=top, exact=token_id in row)
