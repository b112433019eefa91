"""Reads what `generate` gives, which has the same shape in process and over HTTP."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import EngineError
from ..logprobs import read_distributions
from ..standalone import Logprobs
from ..values import Counters, Distribution, Failure, Generation, Request, per_position
from .api import SURFACE, field
from .standalone import ACCEPTED, DRAFTED, joined, listed_rows

_Chunk = Mapping[str, Any]
_BAD_REQUEST = 400


def read_output(request: Request, chunks: Sequence[_Chunk], resolved: Mapping[str, Any]) -> Generation:
    """A whole result is a stream of one chunk. Raises EngineError for a request that was not carried out."""
    meta = field(chunks[-1], "meta_info")
    ending = field(meta, "finish_reason") or {"type": None}
    kind = field(ending, "type")
    if kind == "abort":
        declined = ending.get("status_code") == _BAD_REQUEST
        message = f"SGLang aborts the request: {ending.get('message')}"
        raise EngineError(Failure(kind="refused" if declined else "crash", message=message))
    if kind == "length" and (budget := field(ending, "length")) < request.max_tokens:
        # A drafter takes memory, so this can happen on one side alone.
        message = f"SGLang lowers max_new_tokens to {budget}, to fit its context or its cache"
        raise EngineError(Failure(kind="refused", message=message))

    token_ids, text = joined(chunks, resolved)
    return Generation(
        token_ids=tuple(token_ids),
        text=text,
        finish_reason=kind,
        completion_tokens=field(meta, "completion_tokens"),
        counters=_counters(meta),
        logprobs=None
        if request.logprobs is None
        else _own_logprobs(chunks, resolved, token_ids, request.logprobs),
    )


def _own_logprobs(
    chunks: Sequence[_Chunk], resolved: Mapping[str, Any], token_ids: Sequence[int], count: int
) -> tuple[Distribution, ...]:
    """A list of the wrong length is the engine's fault and not a change of its API, so it is passed on."""
    parts = chunks if resolved.get("incremental_streaming_output") else chunks[-1:]
    names = ("output_token_logprobs", "output_top_logprobs")
    meta = {name: [entry for part in parts for entry in part["meta_info"].get(name) or ()] for name in names}
    padded = [*token_ids, *[-1] * len(meta[names[0]])]
    return tuple(read_distributions(listed_rows(meta, "output", padded), padded, max(count, 1)))


def _counters(meta: _Chunk) -> Counters | None:
    if "spec_verify_ct" not in meta:
        return None
    accepted = field(meta, *ACCEPTED)
    histogram = meta.get("spec_correct_drafts_histogram") or meta.get("spec_accept_histogram") or []
    by_place = per_position(histogram)
    return Counters(
        drafted=field(meta, *DRAFTED),
        accepted=accepted,
        drafts=meta["spec_verify_ct"],
        accepted_per_position=by_place if sum(by_place) == accepted else (),
    )


def logprob_rows(result: _Chunk, part: str, token_ids: Sequence[int], skip: int = 0) -> list[Logprobs]:
    """The listed logprobs, by id, at each of `token_ids`. `part` is "input" or "output"."""
    meta = field(result, "meta_info")
    own, best = (field(meta, f"{part}_{name}_logprobs")[skip:] for name in ("token", "top"))
    # It reports the vocabulary's last id as 0.
    in_line = all(entry[1] in (id_, 0) for entry, id_ in zip(own, token_ids, strict=False))
    if not (in_line and len(own) == len(best) == len(token_ids)):
        raise SURFACE.moved(f"its {part}_token_logprobs do not line up with the tokens")
    return listed_rows(meta, part, token_ids, skip)
