"""Random weights that depend on their name and seed alone, not on the release or the processor."""

import math
import zlib
from pathlib import Path
from typing import Any

import numpy
import torch
import transformers

_EMBEDDINGS = ("embed_tokens.weight", "embeddings.weight", "wte.weight", "wpe.weight", "embed_in.weight")
_SHARPENED = ("lm_head.weight", "q_proj.weight", "q_b_proj.weight", "query.weight")
# Queries, keys and values in one matrix. Their scores grow by the square of its gain.
_FUSED = ("qkv_proj.weight", "query_key_value.weight", "Wqkv.weight")
# These undo the sharpening of the matrix before them.
_QUERY_NORMS = ("q_norm.weight", "q_layernorm.weight", "query_layernorm.weight")


def unit_noise(name: str, shape: tuple[int, ...], seed: int) -> Any:
    """Uniform, with mean 0 and variance 1. RandomState is the stream that numpy promises never to change."""
    uniform = numpy.random.RandomState([seed, zlib.crc32(name.encode())]).random_sample(shape)
    return torch.as_tensor((2 * uniform - 1) * math.sqrt(3))


def distribution(name: str, shape: tuple[int, ...]) -> tuple[float, float]:
    """A weight's mean and standard deviation.

    The usual initialisation gives flat logits that ignore the context, where every position is a
    near-tie and no cache fault shows. These give a model that has opinions.
    """
    if name.endswith("A_log"):
        # A recurrent state that decays slowly enough to matter.
        return -2.0, 0.5
    if name.endswith(_QUERY_NORMS):
        return 2.0, 0.1
    if len(shape) <= 1:
        return (0.0 if name.endswith("bias") else 1.0), 0.1
    if name.endswith(_EMBEDDINGS):
        return 0.0, 0.5
    gain = 3.0 if name.endswith(_SHARPENED) else math.sqrt(3) if name.endswith(_FUSED) else 1.0
    return 0.0, gain / math.sqrt(shape[-1])


def randomise(model: Any, seed: int) -> None:
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            shape = tuple(parameter.shape)
            mean, deviation = distribution(name, shape)
            parameter.copy_(mean + deviation * unit_noise(name, shape, seed))


def save(model: Any, config: Any, folder: Path) -> None:
    """`config` is what it was made from. Some models keep only its text part, which does not load alone."""
    model.save_pretrained(folder)
    if (
        type(model.config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        and config.model_type != model.config.model_type
    ):
        config.save_pretrained(folder)
