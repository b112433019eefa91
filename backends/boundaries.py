"""The lengths in a Hugging Face config at which a model's behaviour changes."""

from collections.abc import Mapping
from typing import Any

_NAMES = {
    "window": ("sliding_window", "window_size", "attention_window_size", "sliding_window_size"),
    "attention chunk": ("attention_chunk_size",),
    "state chunk": ("mamba_chunk_size", "chunk_size"),
    "original length": ("original_max_position_embeddings",),
    "trained length": ("max_position_embeddings", "n_positions", "max_seq_len"),
}


def of_config(config: Mapping[str, Any]) -> dict[str, int]:
    """`config` is that of the text model, as a dict."""
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    # Models with several kinds of layer have RoPE settings for each.
    nested = [part for part in rope.values() if isinstance(part, Mapping)]
    found: dict[str, int] = {}
    for source in (config, rope, *nested):
        for name, keys in _NAMES.items():
            for value in map(source.get, keys):
                if type(value) is int and value > 0:
                    found[name] = value
    if config.get("use_sliding_window") is False:
        found.pop("window", None)
    return found
