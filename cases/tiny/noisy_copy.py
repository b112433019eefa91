"""Writes a drafter with a chosen error rate: the target, with as much noise as that takes.

A perfect drafter never tests rollback, and a useless one never tests acceptance.
"""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from specparity.backends import UsageError
from specparity.backends.checkpoint import Checkpoint

from .weights import unit_noise

SEED = 1
# Calibration holds the weights three times over, in float32.
MOST_PARAMETERS = 1_000_000_000
# 8 prompts of 32 tokens measure a rate to about 0.03.
_PROMPTS = (
    "The history of the printing press",
    "def merge(left, right):",
    "Here are five tips for cooking rice:",
    "Dear customer, thank you for",
    "1, 2, 3, 4, 5,",
    "A triangle has three",
    '{"name": "lamp", "price":',
    "When the rain stopped,",
)
_TOKENS = 32
# Relative to each matrix's own spread: from next to no errors up to pure noise.
_NOISE_RANGE = (1e-3, 4.0)
_BISECTIONS = 8


def write_noisy_copy(folder: Path, name: str, error_rate: float, options: Mapping[str, Any]) -> None:
    checkpoint = Checkpoint(name, options)
    model = AutoModelForCausalLM.from_pretrained(name, **checkpoint.load_options).eval()
    if model.num_parameters() > MOST_PARAMETERS or getattr(model, "is_quantized", False):
        raise UsageError(
            f"{name} is too large, or quantised, for a noisy copy. Give a drafter: draft:model=NAME_OR_DIR."
        )
    model = model.float()
    if error_rate > 0:
        with torch.no_grad():
            _calibrate(model, checkpoint, error_rate)
    model.generation_config = type(model.generation_config).from_model_config(model.config)
    model.save_pretrained(folder)
    checkpoint.tokenizer.save_pretrained(folder)


def _calibrate(model: Any, checkpoint: Checkpoint, error_rate: float) -> None:
    samples = [_greedy_sample(model, checkpoint.encode(prompt)) for prompt in _PROMPTS]
    set_noise = _noise_dial(model)
    low, high = _NOISE_RANGE
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        set_noise(middle)
        errors = torch.cat([_choices(model, ids, len(own)) != own for ids, own in samples])
        low, high = (middle, high) if errors.float().mean() < error_rate else (low, middle)
    set_noise(math.sqrt(low * high))


def _greedy_sample(model: Any, prompt_ids: list[int]) -> tuple[Any, Any]:
    """A sequence that the target writes, and its choices along the output."""
    context = getattr(model.config, "max_position_embeddings", None) or math.inf
    prompt = torch.tensor([prompt_ids[: int(min(len(prompt_ids), context / 2))]])
    length = int(min(_TOKENS, context - prompt.shape[1]))
    ids = model.generate(
        prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=length, do_sample=False
    )
    return ids, _choices(model, ids, ids.shape[1] - prompt.shape[1])


def _choices(model: Any, ids: Any, count: int) -> Any:
    return model(input_ids=ids[:, :-1], use_cache=False).logits[0, -count:].argmax(dim=-1)


def _noise_dial(model: Any) -> Callable[[float], None]:
    matrices = [
        (weight, weight.clone(), (unit_noise(name, tuple(weight.shape), SEED) * weight.std()).float())
        for name, weight in model.named_parameters()
        if weight.dim() > 1
    ]

    def set_noise(scale: float) -> None:
        for weight, original, noise in matrices:
            weight.copy_(original + scale * noise)

    return set_noise
