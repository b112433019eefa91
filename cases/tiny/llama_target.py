"""Loads a model that a head can be fitted to, and turns the others away before their weights are read."""

from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from specparity.backends import UsageError
from specparity.backends.checkpoint import Checkpoint

ARCHITECTURE = "LlamaForCausalLM"
# Enough for Llama 3.2 1B, which takes 5 GB in float32 and minutes of sampling on one core.
MOST_PARAMETERS = 1_500_000_000


def llama_config(checkpoint: Checkpoint) -> Any:
    settings = checkpoint.read_json("config.json")
    names = settings.get("architectures") or ["model of no stated architecture"]
    if names != [ARCHITECTURE]:
        raise unsuitable(checkpoint, f"it is a {names[0]}, not a {ARCHITECTURE}")
    if settings.get("quantization_config"):
        raise unsuitable(checkpoint, "it is quantised")
    config = AutoConfig.from_pretrained(checkpoint.name, **checkpoint.load_options)
    with torch.device("meta"):
        parameters = AutoModelForCausalLM.from_config(config).num_parameters()
    if parameters > MOST_PARAMETERS:
        raise unsuitable(
            checkpoint, f"it has {parameters:,} parameters, and the limit is {MOST_PARAMETERS:,}"
        )
    return config


def load_target(checkpoint: Checkpoint) -> Any:
    """In float32, which holds any checkpoint's weights exactly. Call `llama_config` first."""
    # Every supported release takes the old name of this option.
    options = checkpoint.load_options | {"torch_dtype": torch.float32}
    return AutoModelForCausalLM.from_pretrained(checkpoint.name, **options).eval().requires_grad_(False)


def head_width(config: Any) -> int:
    return int(getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads)


def unsuitable(checkpoint: Checkpoint, reason: str) -> UsageError:
    return UsageError(
        f"Cannot build a head for {checkpoint.name}: {reason}. Use a small unquantised Llama, such as "
        "tiny:llama, or a head that was trained for this model."
    )
