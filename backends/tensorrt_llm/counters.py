"""TensorRT-LLM's draft counters, in process and over HTTP."""

from typing import Any

from ..values import Counters

# With these a step may have a shorter draft, or none.
_THROTTLES = ("max_concurrency", "draft_len_schedule", "acceptance_window", "acceptance_rate_window_size")


def from_steps(tokens: int, steps: int, k: int) -> Counters:
    """Each step gives one token besides those that it accepts, and all but the prefill have k slots."""
    drafts = max(steps - 1, 0)
    return Counters(drafted=k * drafts, accepted=min(max(tokens - steps, 0), k * drafts), drafts=drafts)


def of_result(result: Any, decoding: Any) -> Counters | None:
    """`request_perf_metrics` is of no use: where it is not a copy of the totals, it stays at zero."""
    if hasattr(result, "spec_dec_totals"):
        accepted, drafted = result.spec_dec_totals or (0, 0)
        drafts, kept = (
            getattr(result, name, None) or [0] for name in ("per_pos_drafted", "per_pos_accepted")
        )
        # The lists have a fixed length, whatever k is.
        per_position = tuple(count for count, offered in zip(kept, drafts, strict=False) if offered)
        return Counters(
            drafted=drafted,
            accepted=accepted,
            drafts=drafts[0] if drafts[0] or not drafted else None,
            accepted_per_position=per_position if sum(per_position) == accepted else (),
        )
    steps = getattr(result, "decoding_iter", 0)
    k = decoding.max_draft_len or getattr(decoding, "num_nextn_predict_layers", None)
    if not steps or not k:
        return None
    counters = from_steps(len(result.outputs[0].token_ids), steps, k)
    throttled = any(getattr(decoding, name, None) for name in _THROTTLES)
    return None if throttled and not counters.accepted else counters
