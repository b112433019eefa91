"""What the heads' checkpoints have in common."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file  # type: ignore[import-not-found, unused-ignore]

from specparity.backends.checkpoint import Checkpoint

from .llama_target import head_width


def one_layer_settings(checkpoint: Checkpoint) -> dict[str, Any]:
    """The target's config.json, for a head with one decoder layer."""
    settings = checkpoint.read_json("config.json")
    settings.pop("layer_types", None)
    return settings | {
        "num_hidden_layers": 1,
        "tie_word_embeddings": False,
        "attention_bias": False,
        "mlp_bias": False,
    }


def idle_layer(config: Any) -> dict[str, Any]:
    """A decoder layer that adds nothing to its input. Heads differ in their input norms, so it has none."""
    hidden, inner = config.hidden_size, config.intermediate_size
    queries, keys = _attention_widths(config)
    return {
        "self_attn.q_proj.weight": torch.zeros(queries, hidden),
        "self_attn.k_proj.weight": torch.zeros(keys, hidden),
        "self_attn.v_proj.weight": torch.zeros(keys, hidden),
        "self_attn.o_proj.weight": torch.zeros(hidden, queries),
        "post_attention_layernorm.weight": torch.ones(hidden),
        "mlp.gate_proj.weight": torch.zeros(inner, hidden),
        "mlp.up_proj.weight": torch.zeros(inner, hidden),
        "mlp.down_proj.weight": torch.zeros(hidden, inner),
    }


def attention_biases(config: Any) -> dict[str, Any]:
    queries, keys = _attention_widths(config)
    return {
        "self_attn.q_proj.bias": torch.zeros(queries),
        "self_attn.k_proj.bias": torch.zeros(keys),
        "self_attn.v_proj.bias": torch.zeros(keys),
    }


def _attention_widths(config: Any) -> tuple[int, int]:
    return config.num_attention_heads * head_width(config), config.num_key_value_heads * head_width(config)


def under(prefix: str, tensors: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def write_checkpoint(folder: Path, settings: Mapping[str, Any], tensors: Mapping[str, Any]) -> None:
    write_json(folder / "config.json", settings)
    compact = {name: _compact(tensor) for name, tensor in tensors.items()}
    save_file(compact, folder / "model.safetensors", metadata={"format": "pt"})


def write_json(path: Path, settings: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(settings, indent=1), encoding="utf-8")


def _compact(tensor: Any) -> Any:
    """Half the size where that loses nothing. Always a copy, since safetensors refuses tied weights."""
    halved = tensor.bfloat16()
    return (halved if torch.equal(halved.to(tensor.dtype), tensor) else tensor).contiguous().clone()
