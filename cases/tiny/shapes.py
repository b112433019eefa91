"""Shrinks an architecture's default config."""

from typing import Any

import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from specparity.backends.errors import UsageError, did_you_mean

from .tokenizer import BOS_ID, EOS_ID, PAD_ID, VOCABULARY_SIZE

# Each size, under the names that architectures give it. Heads are 32 wide because engines' attention
# kernels start there. The context holds the built-in prompts at a byte a token.
_SIZES = (
    (64, "hidden_size n_embd d_model"),
    (128, "intermediate_size n_inner ffn_dim ffn_hidden_size"),
    (4, "num_hidden_layers n_layer num_layers n_layers"),
    (2, "num_attention_heads n_head num_heads n_heads"),
    (1, "num_key_value_heads"),
    (32, "head_dim"),
    (64, "word_embed_proj_dim"),
    (16, "rotary_dim"),
    (1024, "max_position_embeddings n_positions max_seq_len original_max_position_embeddings"),
    (16, "sliding_window"),
    (4, "num_experts num_local_experts n_routed_experts"),
    (2, "num_experts_per_tok"),
    (1, "n_group topk_group first_k_dense_replace"),
    (32, "moe_intermediate_size shared_expert_intermediate_size"),
    (2, "attn_layer_period"),
    (1, "attn_layer_offset"),
    (False, "use_mamba_kernels"),
)
_ALWAYS = {
    "vocab_size": VOCABULARY_SIZE,
    "pad_token_id": PAD_ID,
    "bos_token_id": BOS_ID,
    "eos_token_id": EOS_ID,
    # With tied random embeddings a model mostly repeats its last token.
    "tie_word_embeddings": False,
    "is_decoder": True,
}


def tiny_config(architecture: str) -> Any:
    if architecture not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        raise UsageError(
            f"transformers {transformers.__version__} has no causal architecture {architecture!r}."
            f"{did_you_mean(architecture, MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)} "
            "After tiny: comes a config's model_type, such as llama, qwen2, mistral or gpt2."
        )
    defaults = transformers.AutoConfig.for_model(architecture).to_dict()
    sizes = {name: size for size, names in _SIZES for name in names.split() if defaults.get(name) is not None}
    return transformers.AutoConfig.for_model(architecture, **sizes, **_ALWAYS)
