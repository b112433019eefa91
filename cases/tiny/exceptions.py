"""What general rules cannot tell from an architecture's config."""

from typing import Any

_GROUPED_HEADS = {"head_dim": 128, "num_key_value_heads": 8}
_INDEXER = {
    "indexer_n_heads": 16,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 256,
    "indexer_compress_ratio": 4,
}
_MROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [24, 20, 20]}

#: Where the defaults lack a setting or a kind of layer that the architecture needs.
STARTING_POINTS: dict[str, dict[str, Any]] = {
    "bamba": {"attn_layer_indices": [1, 3]},
    "cohere_compass_text": {"rope_parameters": {"full_attention": _MROPE}},
    "dbrx": {"attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0}},
    "deepseek_v2": {"num_experts_per_tok": 2, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1},
    "dots1": {"n_routed_experts": 4, "num_experts_per_tok": 2, "n_shared_experts": 1},
    "granitemoehybrid": {"num_hidden_layers": 4, "layer_types": ["mamba", "attention"] * 2},
    "hunyuan_v1_dense": _GROUPED_HEADS,
    "hunyuan_v1_moe": _GROUPED_HEADS | {"num_experts": 4, "moe_topk": 2},
    "lfm2": {"full_attn_idxs": [1, 3]},
    "lfm2_moe": {"num_hidden_layers": 4, "layer_types": ["conv", "full_attention"] * 2},
    "ministral": _GROUPED_HEADS,
    "nemotron": _GROUPED_HEADS,
    "qwen4_exp_text": _INDEXER | {"indexer_budget": 16},
    "xmod": {"default_language": "en_XX"},
}

_ZAMBA = {"attention_hidden_size": 128, "attention_head_dim": 64}
#: Where a common name means something else, or sizes are tied to one another.
SIZES: dict[str, dict[str, Any]] = {
    "dory": {
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "n_input_layers": 1,
        "n_recurrent_layers": 2,
        "n_output_layers": 1,
    },
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "hrm_text": {"num_layers_per_stack": 1, "H_cycles": 1, "L_cycles": 3},
    "inkling2_loop_text": {"loop_layer_index_start": 1, "loop_layer_index_end": 3},
    "mamba2": {"num_heads": 4},
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local"] * 4, "local_attn_chunk_length": 16},
    "zamba": _ZAMBA,
    "zamba2": _ZAMBA | {"mamba_headdim": 64},
}
