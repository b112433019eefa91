"""Writes an EAGLE-3 head.

Its first matrix estimates the target's last state from three of its layers. The sampled token reaches
the head only through attention, so an idle layer would repeat one guess at every draft position. This
layer attends to its own position instead, and its value and output matrices step the state forward.
"""

from pathlib import Path
from typing import Any

import torch

from specparity.backends.checkpoint import Checkpoint

from .fitting import fit, fit_narrow, normalise, whitening
from .head_files import idle_layer, one_layer_settings, under, write_checkpoint
from .llama_target import head_width, llama_config, load_target, unsuitable
from .trace import record_trace

# A position's query and key are the same whitened features, so it scores itself highest, or one much like
# it. At this scale the others are tens of nats behind. Biases would be exact, but SGLang drops them.
_SELF_ATTENTION_SCALE = 3.0


def auxiliary_layers(depth: int, layout: str = "vllm") -> list[int]:
    """The layers whose inputs the head reads. The default repeats a layer in a model of under seven."""
    default = [2, depth // 2, depth - 3]
    # SGLang cannot read the last layer's output.
    last = depth - 1 if layout == "sglang" else depth
    return default if default == sorted(set(default)) else list(range(last + 1))[-3:]


def write_eagle3_head(folder: Path, checkpoint: Checkpoint, layout: str) -> None:
    config = llama_config(checkpoint)
    if config.num_hidden_layers < 2:
        raise unsuitable(checkpoint, "EAGLE-3 reads three states, and a model of one layer has two")
    layers = auxiliary_layers(config.num_hidden_layers, layout)
    model = load_target(checkpoint)
    trace = record_trace(model, checkpoint, layers)
    true = normalise(trace.before_norm, config)
    combine = fit(trace.layer_inputs, true)
    estimated = trace.layer_inputs @ combine.T
    given = torch.cat([normalise(trace.chosen, config), normalise(estimated, config)], dim=-1)
    tensors = {
        "fc.weight": combine,
        **under("midlayer", _stepping_layer(config, given[:, :-1], true[:, 1:] - estimated[:, :-1])),
        "norm.weight": model.model.norm.weight,
        "lm_head.weight": model.lm_head.weight,
    }
    settings = one_layer_settings(checkpoint) | {"eagle_aux_hidden_state_layer_ids": layers}
    if layout == "sglang":
        settings["architectures"] = ["LlamaForCausalLMEagle3"]
        # It reads eagle_config, and names the layer that puts out a state. vLLM names the one that takes it.
        layers = [layer - 1 for layer in layers]
    settings |= {
        "draft_vocab_size": config.vocab_size,
        "eagle_config": {"eagle_aux_hidden_state_layer_ids": layers},
    }
    write_checkpoint(folder, settings, tensors)


def _stepping_layer(config: Any, given: Any, change: Any) -> dict[str, Any]:
    hidden, width, groups = config.hidden_size, head_width(config), config.num_key_value_heads
    value, output = fit_narrow(given, change, groups * width)
    # The query heads of a group all return the same value, so each gives its share of the output.
    sharers = config.num_attention_heads // groups
    shares = output.reshape(hidden, groups, width).repeat_interleave(sharers, dim=1) / sharers
    features = _SELF_ATTENTION_SCALE * whitening(given, width)
    return {
        **idle_layer(config),
        "input_layernorm.weight": torch.ones(hidden),
        "hidden_norm.weight": torch.ones(hidden),
        "self_attn.q_proj.weight": features.repeat(config.num_attention_heads, 1),
        "self_attn.k_proj.weight": features.repeat(groups, 1),
        "self_attn.v_proj.weight": value,
        "self_attn.o_proj.weight": shares.flatten(start_dim=1),
    }
