"""Chooses a few of a model's layers, each kind among them, and rewrites the settings that list layers."""

from collections.abc import Mapping
from typing import Any

from .sizes import DEPTH, DEPTH_KEYS

# Lists of layer numbers. Any other list that is as long as the model has a value for each layer.
_MEMBERS = [
    "attn_layer_indices",
    "full_attn_idxs",
    "hybrid_layer_ids",
    "moe_layers",
    "mlp_only_layers",
    "cross_attention_layers",
    "index_layers",
    "ple_layer_ids",
]
_COUNTED_FROM_ONE = ("ple_layer_ids",)
# How many layers come before the first of another kind, and the list that may say the same.
_LEADING = {
    "first_k_dense_replace": "mlp_layer_types",
    "num_dense_layers": "mlp_layer_types",
    "num_dense_blocks": "mlp_layer_types",
    "moe_layer_start_index": "mlp_layer_types",
    "max_window_layers": "layer_types",
}
# For each layer, the number of another.
_REFERENCES = ("kv_source_layers",)
# Older releases spell kinds as a string, a character a layer.
_PATTERNS = ("hybrid_override_pattern",)
# A list with more values than this holds a scale for each layer, and not a kind.
_MOST_KINDS = 4


def select_layers(full: Mapping[str, Any], depth: int | None) -> dict[str, Any]:
    """The settings of a model of `depth` layers; with None, of as few as have every kind."""
    counts = {key: full[key] for key in DEPTH_KEYS if type(full.get(key)) is int}
    members = {
        key: [number - (key in _COUNTED_FROM_ONE) for number in full[key]]
        for key in _MEMBERS
        if isinstance(full.get(key), list)
    }
    total = next(iter(counts.values()), len(full.get("layers_block_type") or ()))
    lists = {
        key: value
        for key, value in full.items()
        if (isinstance(value, list) or (key in _PATTERNS and value)) and key not in members
        if len(value) == total and total > 2 and not key.endswith("_token_id")
    }
    own = {int(layer): value for layer, value in (full.get("per_layer_config") or {}).items()}
    columns = [
        *([repr(item) for item in value] for key, value in lists.items() if key not in _REFERENCES),
        *([repr(layer in value) for layer in range(total)] for value in members.values()),
        [repr(own.get(layer)) for layer in range(total)],
    ]
    kinds = list(zip(*(column for column in columns if len(set(column)) <= _MOST_KINDS), strict=True))
    kept = _choose(kinds or [()] * total, depth)
    sharing = _sharing_layers(full, kinds, total) if depth is None else []
    kept += sharing
    small: dict[str, Any] = dict.fromkeys(counts, len(kept))
    for key, value in lists.items():
        items = [value[layer] for layer in kept]
        if key in _REFERENCES:
            items = [kept.index(item) if item in kept else new for new, item in enumerate(items)]
        small[key] = "".join(items) if key in _PATTERNS else items
    for key, value in members.items():
        small[key] = [new + (key in _COUNTED_FROM_ONE) for new, layer in enumerate(kept) if layer in value]
    for key in filter(full.get, _LEADING):
        # One engine goes by the count and another by the list, so they must agree.
        small[key] = sum(layer < full[key] for layer in kept) if _LEADING[key] in lists else 1
    if own:
        small["per_layer_config"] = {new: own[layer] for new, layer in enumerate(kept) if layer in own}
    if full.get("num_kv_shared_layers"):
        small["num_kv_shared_layers"] = len(sharing)
    return small


def _choose(kinds: list[tuple[str, ...]], depth: int | None) -> list[int]:
    """The first layer of each kind, then the earliest of the others."""
    firsts = sorted(kinds.index(kind) for kind in set(kinds))
    depth = depth or max(DEPTH, len(firsts))
    order = [*firsts, *(layer for layer in range(len(kinds)) if layer not in firsts)]
    chosen = sorted(order[:depth])
    return (chosen * depth)[:depth] or [0] * depth


def _sharing_layers(full: Mapping[str, Any], kinds: list[tuple[str, ...]], total: int) -> list[int]:
    """One of each kind among the last layers, where those read the cache of earlier ones."""
    last = range(total - (full.get("num_kv_shared_layers") or 0), total)
    return sorted({kinds[layer]: layer for layer in last}.values())
