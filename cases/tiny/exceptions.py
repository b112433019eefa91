"""What general rules cannot tell from an architecture's default config."""

from typing import Any

#: Where the defaults lack a setting or a kind of layer that the architecture's checkpoints all have.
STARTING_POINTS: dict[str, dict[str, Any]] = {
    "bamba": {"attn_layer_indices": [1, 3]},
    "lfm2": {"full_attn_idxs": [1, 3]},
    "lfm2_moe": {"num_hidden_layers": 4, "layer_types": ["conv", "full_attention"] * 2},
    "granitemoehybrid": {"num_hidden_layers": 4, "layer_types": ["mamba", "attention"] * 2},
    "deepseek_v2": {"num_experts_per_tok": 2, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1},
    "dots1": {"n_routed_experts": 4, "num_experts_per_tok": 2, "n_shared_experts": 1},
}

#: Where a common name means something else, or sizes are tied together. None leaves it to be derived.
SIZES: dict[str, dict[str, Any]] = {
    "mamba2": {"num_heads": 4},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
}
