"""Writes an EAGLE head: one matrix, from a token and the state that chose it to the next state."""

from pathlib import Path

import torch

from specparity.backends.checkpoint import Checkpoint

from .fitting import fit
from .head_files import idle_layer, one_layer_settings, under, write_checkpoint
from .llama_target import llama_config, load_target
from .trace import record_trace


def write_eagle_head(folder: Path, checkpoint: Checkpoint, layout: str) -> None:
    config = llama_config(checkpoint)
    trace = record_trace(load_target(checkpoint), checkpoint)
    given = torch.cat([trace.chosen, trace.after_norm], dim=-1)
    # The engine lends it the target's embedding and output head.
    tensors = {
        "fc.weight": fit(given[:, :-1], trace.after_norm[:, 1:]),
        **under("layers.0", idle_layer(config)),
    }
    settings = one_layer_settings(checkpoint)
    if layout == "sglang":
        settings["architectures"] = ["LlamaForCausalLMEagle"]
        # SGLang always has this bias, and leaves it random if the checkpoint does not.
        tensors["fc.bias"] = torch.zeros(config.hidden_size)
    write_checkpoint(folder, settings, tensors)
