"""Writes a drafter with a chosen error rate: the target, with as much noise as that takes.

A perfect drafter never tests rollback, and a useless one never tests acceptance.
"""

import math
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, LogitsProcessorList

from specparity.backends import UsageError, boundaries
from specparity.backends.checkpoint import Checkpoint, as_ids

from .weights import save, unit_noise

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
    save(model, AutoConfig.from_pretrained(name, **checkpoint.load_options), folder)
    checkpoint.tokenizer.save_pretrained(folder)


def _calibrate(model: Any, checkpoint: Checkpoint, error_rate: float) -> None:
    ids, written = _greedy_samples(model, [checkpoint.encode(prompt) for prompt in _PROMPTS])

    def choices() -> Any:
        return model(input_ids=ids[:, :-1], use_cache=False).logits.argmax(dim=-1)[written[:, 1:]]

    own = choices()
    set_noise = _noise_dial(model)
    low, high = _NOISE_RANGE
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        set_noise(middle)
        low, high = (middle, high) if (choices() != own).float().mean() < error_rate else (low, middle)
    set_noise(math.sqrt(low * high))


def _greedy_samples(model: Any, prompts: list[list[int]]) -> tuple[Any, Any]:
    """Sequences that the target writes, and a mask of its own tokens in them.

    They are one batch with no padding, which not every architecture ignores: a longer prompt's last
    tokens are forced while the other rows have begun to write.
    """
    context = boundaries.context_of(model.config.get_text_config().to_dict()) or sys.maxsize
    prompts = [prompt[: max(context // 2, 1)] for prompt in prompts]
    shortest, longest = min(map(len, prompts)), max(map(len, prompts))

    def force_prompts(ids: Any, scores: Any) -> Any:
        for row, prompt in enumerate(prompts):
            if ids.shape[1] < len(prompt):
                scores[row, prompt[ids.shape[1]]] = math.inf
        return scores

    start = torch.tensor([prompt[:shortest] for prompt in prompts])
    ids = model.generate(
        start,
        attention_mask=torch.ones_like(start),
        max_new_tokens=max(min(longest + _TOKENS, context) - shortest, 1),
        do_sample=False,
        logits_processor=LogitsProcessorList([force_prompts]),
    )
    offsets = torch.arange(ids.shape[1]) - torch.tensor([[len(prompt)] for prompt in prompts])
    ends = torch.isin(ids, torch.tensor(as_ids(model.generation_config.eos_token_id))) & (offsets >= 0)
    after_the_end = ends.cumsum(dim=1) > ends.long()
    return ids, (offsets >= 0) & (offsets < _TOKENS) & ~after_the_end


def _noise_dial(model: Any) -> Callable[[float], None]:
    matrices = [
        (weight, weight.clone(), (unit_noise(name, tuple(weight.shape), SEED) * weight.std()).float())
        for name, weight in model.named_parameters()
        if weight.dim() > 1 and weight.numel() > 1
    ]

    def set_noise(scale: float) -> None:
        for weight, original, noise in matrices:
            weight.copy_(original + scale * noise)

    return set_noise
