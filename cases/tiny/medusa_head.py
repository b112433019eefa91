"""Writes Medusa heads: for each draft position, the target's output head after one fitted matrix."""

from pathlib import Path

import torch

from specparity.backends import UsageError
from specparity.backends.checkpoint import Checkpoint

from .fitting import fit
from .head_files import write_checkpoint
from .llama_target import llama_config, load_target
from .trace import STEPS, record_trace

# The farthest head still has three quarters of the samples.
MOST_HEADS = STEPS // 4


def write_medusa_head(folder: Path, checkpoint: Checkpoint, k: int) -> None:
    if not 1 <= k <= MOST_HEADS:
        raise UsageError(f"A Medusa head can be built for k from 1 to {MOST_HEADS}, not {k}.")
    config = llama_config(checkpoint)
    model = load_target(checkpoint)
    states = record_trace(model, checkpoint).after_norm
    tensors = {}
    for index in range(k):
        ahead = fit(states[:, : -index - 1], states[:, index + 1 :])
        tensors[f"blocks.{index}.layers.0.weight"] = torch.zeros_like(ahead)
        # Each is as large as the embedding, and too crude to need float32.
        tensors[f"lm_heads.{index}.weight"] = (model.lm_head.weight @ ahead).bfloat16()
    settings = {
        "model_type": "medusa",
        "architectures": ["MedusaModel"],
        "hidden_size": config.hidden_size,
        "vocab_size": config.vocab_size,
        "num_heads": k,
        "num_hidden_layers": 1,
    }
    write_checkpoint(folder, settings, tensors)
