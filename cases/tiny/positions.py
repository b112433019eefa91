"""A tiny model's context, and the length past which its RoPE is stretched."""

from collections.abc import Mapping
from typing import Any

from specparity.backends import UsageError

from .sizes import CONTEXT, CONTEXT_KEYS

ORIGINAL_LENGTH = 32
# A larger one leaves neighbouring positions too alike for a fault of one position to show.
_FACTOR = 4
_ORIGINAL = "original_max_position_embeddings"
# With these, max_position_embeddings is the length before stretching.
_UNMULTIPLIED = ("dynamic", "linear")
_UNSCALED = ("rope_theta", "partial_rotary_factor", "mrope_section", "mrope_interleaved")


def position_settings(
    full: Mapping[str, Any], context: int | None, kind: str | None, head_width: int
) -> dict[str, Any]:
    """`kind` replaces the model's own way of stretching RoPE."""
    lengths = [key for key in CONTEXT_KEYS if full.get(key) is not None]
    if context and not lengths:
        raise UsageError(f"{full['model_type']} has no limit on its context. Leave out context=.")
    key = "rope_parameters" if "rope_parameters" in full else "rope_scaling"
    if kind and key not in full:
        raise UsageError(f"{full['model_type']} has no RoPE to scale. Leave out rope=, or try tiny:llama.")
    context = context or (ORIGINAL_LENGTH * _FACTOR if kind else CONTEXT)
    small: dict[str, Any] = dict.fromkeys(lengths, context)
    own = full.get(key) or {}
    if not own and not kind:
        return small
    if "head_dim" in full and full["head_dim"] is None and (kind or own.get("factor")):
        # Stretching reads it without the fallback that attention has.
        small["head_dim"] = head_width

    def stretch(rope: Mapping[str, Any]) -> dict[str, Any]:
        if kind:
            rope = {name: rope[name] for name in _UNSCALED if name in rope} | {"rope_type": kind}
        share = rope.get("partial_rotary_factor") or full.get("partial_rotary_factor") or 1
        return _stretched(rope, context, int(head_width * share) // 2)

    # Models with several kinds of layer have settings for each.
    if any(isinstance(part, Mapping) for part in own.values()):
        small[key] = {
            name: stretch(part) if isinstance(part, Mapping) else part for name, part in own.items()
        }
        parts = [part for part in small[key].values() if isinstance(part, Mapping)]
    else:
        small[key] = stretch(own)
        parts = [small[key]]
    for rope in parts:
        small |= _base_lengths(rope, full, context, nested=rope is not small[key])
    if key == "rope_scaling" and _ORIGINAL in full:
        small[key] = _old_longrope(small[key])
    return small


def _base_lengths(
    rope: Mapping[str, Any], full: Mapping[str, Any], context: int, *, nested: bool
) -> dict[str, int]:
    """Those of the config's own lengths that stand for the length before stretching."""
    if _kind(rope) == "dynamic" or (_kind(rope) == "linear" and not nested):
        return {"max_position_embeddings": round(context / rope["factor"])}
    return {_ORIGINAL: rope[_ORIGINAL]} if _ORIGINAL in rope and _ORIGINAL in full else {}


def _old_longrope(rope: dict[str, Any]) -> dict[str, Any]:
    """Before release 5, a config that has its own original length takes these three keys alone."""
    if _kind(rope) != "longrope":
        return rope
    return {"type": "longrope", "short_factor": rope["short_factor"], "long_factor": rope["long_factor"]}


def _kind(rope: Mapping[str, Any]) -> str:
    return str(rope.get("rope_type") or rope.get("type"))


def _stretched(given: Mapping[str, Any], context: int, frequencies: int) -> dict[str, Any]:
    rope, kind = dict(given), _kind(given)
    original = context // _FACTOR if kind == "linear" else min(ORIGINAL_LENGTH, context // _FACTOR)
    if kind in _UNMULTIPLIED:
        rope["factor"] = context / original
        rope.pop(_ORIGINAL, None)
    elif kind in ("yarn", "llama3", "longrope"):
        rope |= {"factor": context / original, _ORIGINAL: original}
    if kind == "llama3":
        rope = {"low_freq_factor": 1.0, "high_freq_factor": 4.0} | rope
    if kind == "longrope":
        rope["short_factor"] = [1.0] * frequencies
        rope["long_factor"] = [1 + (_FACTOR - 1) * (index + 1) / frequencies for index in range(frequencies)]
    if "max_position_embeddings" in rope:
        rope["max_position_embeddings"] = context
    if sections := len(rope.get("mrope_section") or ()):
        rope["mrope_section"] = [len(range(index, frequencies, sections)) for index in range(sections)]
    return rope
