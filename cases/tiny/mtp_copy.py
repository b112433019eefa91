"""Writes `mtp:MODEL`: a Llama that carries an MTP head in its checkpoint.

vLLM looks for such a head only in certain architectures. MiMo is one, and with zeros for its attention
biases it computes what a Llama does.
"""

from pathlib import Path
from typing import Any

import torch

from specparity.backends.checkpoint import Checkpoint

from .fitting import fit, normalise
from .head_files import attention_biases, idle_layer, under, write_checkpoint, write_json
from .llama_target import head_width, llama_config, load_target, unsuitable
from .trace import HiddenStates, record_trace

# model_type stays llama. vLLM goes by `architectures`, while transformers picks the tokenizer's class by
# model_type, and with MiMo's usual qwen2 it would split text by Qwen's rules.
_AS_MIMO = {"architectures": ["MiMoForCausalLM"], "num_nextn_predict_layers": 1, "tie_word_embeddings": False}


def write_mtp_copy(folder: Path, checkpoint: Checkpoint) -> None:
    config = llama_config(checkpoint)
    if config.attention_bias or config.mlp_bias:
        raise unsuitable(checkpoint, "an MTP copy has no place for its layers' biases")
    if head_width(config) * config.num_attention_heads != config.hidden_size:
        raise unsuitable(checkpoint, "an MTP copy needs head_dim to be hidden_size / num_attention_heads")
    model = load_target(checkpoint)
    tensors = dict(model.state_dict())
    for index in range(config.num_hidden_layers):
        tensors |= under(f"model.layers.{index}", attention_biases(config))
    tensors |= under("model.mtp_layers.0", _mtp_layer(model, record_trace(model, checkpoint)))
    write_checkpoint(folder, checkpoint.read_json("config.json") | _AS_MIMO, tensors)
    checkpoint.tokenizer.save_pretrained(folder)
    if generation := checkpoint.read_json("generation_config.json"):
        write_json(folder / "generation_config.json", generation)


def _mtp_layer(model: Any, trace: HiddenStates) -> dict[str, Any]:
    config = model.config
    # The head is given the target's state before the final norm, and then its own after that norm.
    states = normalise(torch.cat([trace.before_norm, trace.after_norm]), config)
    given = torch.cat([states, normalise(trace.chosen, config).repeat(2, 1, 1)], dim=-1)
    wanted = normalise(trace.before_norm, config).repeat(2, 1, 1)
    return {
        **idle_layer(config),
        **attention_biases(config),
        **{
            f"{name}_layernorm.weight": torch.ones(config.hidden_size)
            for name in ("input", "token", "hidden")
        },
        "input_proj.weight": fit(given[:, :-1], wanted[:, 1:]),
        "final_layernorm.weight": model.model.norm.weight,
    }
