"""Reads what `generate` gives, which has the same shape in process and over HTTP."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import EngineError
from ..standalone import Logprobs
from ..values import Counters, Failure, Generation, Request, per_position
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
    )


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
