"""The lengths in a Hugging Face config at which a model's behaviour changes."""

from collections.abc import Mapping
from typing import Any

_NAMES = {
    "window": (
        "sliding_window",
        "window_size",
        "attention_window_size",
        "sliding_window_size",
        "keep_window_size",
    ),
    "attention chunk": ("attention_chunk_size",),
    "sparse attention budget": ("index_topk", "indexer_budget"),
    "attention scaling length": ("floor_scale", "log_scaling_n_floor"),
    "state chunk": ("mamba_chunk_size", "chunk_size"),
    "original length": ("original_max_position_embeddings",),
    "trained length": ("max_position_embeddings", "n_positions", "max_seq_len", "max_target_positions"),
}


def of_config(config: Mapping[str, Any]) -> dict[str, int]:
    """`config` is that of the text model, as a dict."""
    found: dict[str, int] = {}
    for source in (config, *_ropes(config)):
        for name, keys in _NAMES.items():
            for value in map(source.get, keys):
                if type(value) is int and value > 0:
                    found[name] = value
    if config.get("use_sliding_window") is False:
        found.pop("window", None)
    return found


def context_of(config: Mapping[str, Any]) -> int | None:
    """The most tokens that the model takes, or None if it has no limit."""
    lengths = of_config(config)
    if "trained length" not in lengths:
        return None
    # Scaled RoPE stretches a base length, which the config may or may not have multiplied out.
    base = lengths.get("original length", lengths["trained length"])
    whole, *nested = _ropes(config)
    # Settings for each kind of layer come multiplied out, but dynamic RoPE only begins at that length.
    stretched = [whole, *(rope for rope in nested if rope.get("rope_type") == "dynamic")]
    return max(lengths["trained length"], *(int(base * (rope.get("factor") or 1)) for rope in stretched))


def rope_type(config: Mapping[str, Any]) -> str:
    kinds = (rope.get("rope_type") or rope.get("type") for rope in _ropes(config))
    return next((kind for kind in kinds if isinstance(kind, str) and kind != "default"), "")


def _ropes(config: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """The model's RoPE settings, then those of each kind of layer."""
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    return [rope, *(part for part in rope.values() if isinstance(part, Mapping))]
