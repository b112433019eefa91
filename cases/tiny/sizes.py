"""A tiny model's sizes, under the names that architectures give them."""

from collections.abc import Mapping
from typing import Any

# It holds the built-in prompts at a byte a token.
CONTEXT = 1024
CONTEXT_KEYS = [
    "max_position_embeddings",
    "n_positions",
    "n_ctx",
    "max_seq_len",
    "max_target_positions",
    "context_length",
    "model_max_length",
    "original_max_position_embeddings",
]
DEPTH = 4
DEPTH_KEYS = [
    "num_hidden_layers",
    "n_layer",
    "num_layers",
    "n_layers",
    "decoder_layers",
    "num_decoder_layers",
]

_WIDTH = (
    "hidden_size n_embd d_model emb_dim embedding_dim embedding_size word_embed_proj_dim lru_width "
    "input_embedding_size output_embedding_size attention_hidden_size ple_embed_dim "
    "hidden_size_global pronunciation_embed_dim shape_embed_dim ext_pw_out_channel nemo_conv_channels "
    "depthwise_separable_out_channel"
)
_HEADS = (
    "num_attention_heads n_head num_heads n_heads attention_heads decoder_attention_heads "
    "encoder_attention_heads num_decoder_attention_heads num_encoder_attention_heads "
    "swa_num_attention_heads num_attention_heads_per_layer"
)
_KEY_VALUE_HEADS = "num_key_value_heads num_kv_heads kv_n_heads swa_num_key_value_heads num_query_groups"
_FIXED = (
    # Engines' attention kernels start at this width.
    (32, "head_dim swa_head_dim d_head dim_head kv_channels attention_head_size v_head_dim"),
    (32, "query_pre_attn_scalar"),
    (64, "global_head_dim"),
    (16, "rotary_dim"),
    (128, "intermediate_size n_inner ffn_dim ffn_hidden_size d_inner dff dim_ff feed_forward_size"),
    (128, "decoder_ffn_dim encoder_ffn_dim intermediate_size_mlp dense_intermediate_size block_ff_dim"),
    (128, "first_dense_intermediate_size mlp_only_intermediate_size prefix_dense_intermediate_size"),
    (DEPTH, "encoder_layers num_encoder_layers num_blocks"),
    # Windows and chunks
    (16, "sliding_window sliding_window_size window_size attention_window_size attention_chunk_size"),
    (
        16,
        "keep_window_size local_attention local_attention_window_len chunk_size mamba_chunk_size block_size",
    ),
    (32, "floor_scale log_scaling_n_floor rel_extent"),
    # Sparse attention
    (16, "index_topk indexer_budget"),
    (4, "index_block_size index_topk_blocks index_compression index_num_local_tokens index_num_sink_tokens"),
    # Experts
    (4, "num_experts num_local_experts n_routed_experts moe_num_experts"),
    (32, "moe_intermediate_size shared_expert_intermediate_size expert_ffn_hidden_size router_hidden_size"),
    (32, "shared_intermediate_size shared_experts_intermediate_size moe_shared_expert_intermediate_size"),
    (32, "moe_latent_size"),
    # Low-rank projections and inputs for each layer
    (32, "q_lora_rank o_lora_rank hc_lowrank adapter_rank laurel_rank hidden_size_per_layer_input"),
    (512, "ngram_vocab_size_base encoder_hash_byte_group_vocab shape_vocab_size"),
    # Recurrent layers
    (16, "mamba_d_state state_size ssm_state_size"),
    (4, "mamba_dt_rank time_step_rank mamba_n_heads mamba_num_heads"),
    (32, "mamba_d_head mamba_head_dim linear_head_dim linear_key_head_dim linear_value_head_dim"),
    (128, "mamba_d_ssm"),
    (2, "linear_num_heads linear_num_key_heads linear_num_value_heads"),
    # Kinds of layer that come round by a period
    (2, "attn_layer_period"),
    (1, "attn_layer_offset"),
)
_AT_MOST = (
    (2, "num_experts_per_tok num_experts_per_token moe_k moe_topk moe_top_k top_k_experts zero_expert_num"),
    (1, "n_group topk_group num_expert_group n_groups mamba_n_groups mamba_ngroups o_groups"),
    (2, "n_mamba_heads expand mamba_expand index_num_heads"),
    # An indexer's scores pass through a ReLU. With few heads many tie at 0, and rounding picks the tokens.
    (32, "index_n_heads indexer_n_heads"),
    (1, "n_layers_per_attn_res_block"),
    (DEPTH - 1, "moe_layer_end_index"),
    (DEPTH, "sliding_window_pattern _sliding_window_pattern full_attention_interval layer_group_size"),
)
# With latent attention these stay as they are: engines have kernels for the real sizes alone.
_LATENT = ("head_dim", "v_head_dim", "swa_head_dim")


def shrink(full: Mapping[str, Any], heads: int, key_value_heads: int) -> dict[str, Any]:
    """The small value of each size in `full`. What is absent, null or 0 is switched off, and stays so."""
    latent = full.get("kv_lora_rank")
    proportions = (
        (32 * heads, _WIDTH),
        (heads, _HEADS),
        (heads if latent else key_value_heads, _KEY_VALUE_HEADS),
    )
    small: dict[str, Any] = {}
    for size, names in (*proportions, *_FIXED):
        for name in names.split():
            value = full.get(name)
            if _is_size(value) and not (latent and name in _LATENT):
                small[name] = size
            elif isinstance(value, list) and all(type(item) is int for item in value):
                small[name] = [item and size for item in value]
    for size, names in _AT_MOST:
        small |= {name: min(size, full[name]) for name in names.split() if _is_size(full.get(name))}
    return small


def _is_size(value: object) -> bool:
    return type(value) is int and value > 0
