"""Lets a model write, and records the hidden states that heads are fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import DynamicCache

from specparity.backends.checkpoint import Checkpoint

SEED = 2
# 64 rows of 64 steps give over twice as many samples as SmolLM2-135M's widest fit has inputs. On a CPU,
# a wide batch costs far less than a long one.
STEPS = 64
_ROWS_PER_PROMPT = 4
# Varied enough that rows differ, and near the greedy text that most cases ask for.
_TEMPERATURE, _TOP_K = 0.8, 20
_OPENINGS = (
    "The river that runs through the city",
    "def count_words(path):",
    "Steps to plant a tree:\n1.",
    "Once upon a time, a fox",
    "10, 11, 12, 13,",
    "In physics, energy is",
    '{"city": "Oslo", "people":',
    "I am writing to ask about",
)
_REQUESTS = (
    "List five ways to save water.",
    "Why is the sky blue?",
    "Write a Python function that sorts a list.",
    "Tell me a short story.",
    "What is 12 times 7? Explain.",
    "Describe how bread is made.",
    "Write an email to cancel a meeting.",
    "Who were the Romans?",
)


@dataclass(frozen=True)
class HiddenStates:
    """Each tensor is indexed by row, step and feature."""

    layer_inputs: Any
    """The inputs of the layers that were asked for, side by side."""
    before_norm: Any
    after_norm: Any
    chosen: Any
    """The embedding of the token that was sampled from this step's state."""


def record_trace(model: Any, checkpoint: Checkpoint, layers: Sequence[int] = ()) -> HiddenStates:
    """A layer id equal to the number of layers stands for the last layer's output."""
    stages = [*model.model.layers, model.model.norm]
    inputs: dict[Any, list[Any]] = {stages[index]: [] for index in (*layers, -1)}
    hooks = [
        stage.register_forward_pre_hook(lambda stage, given: inputs[stage].append(given[0][:, -1].clone()))
        for stage in inputs
    ]
    try:
        tokens = _sample(model, _prompts(checkpoint, model.config.max_position_embeddings // 2))
    finally:
        for hook in hooks:
            hook.remove()
    states = {stage: torch.stack(steps, dim=1) for stage, steps in inputs.items()}
    last = states[stages[-1]]
    return HiddenStates(
        layer_inputs=torch.cat([states[stages[index]] for index in layers], dim=-1) if layers else None,
        before_norm=last,
        after_norm=model.model.norm(last),
        chosen=model.get_input_embeddings()(tokens),
    )


def _prompts(checkpoint: Checkpoint, longest: int) -> list[list[int]]:
    chats = bool(checkpoint.tokenizer.chat_template)
    requests = [
        checkpoint.encode([{"role": "user", "content": text}] if chats else text) for text in _REQUESTS
    ]
    prompts = [*map(checkpoint.encode, _OPENINGS), *requests]
    return [prompt[-longest:] for prompt in prompts] * _ROWS_PER_PROMPT


def _sample(model: Any, prompts: list[list[int]]) -> Any:
    """Not `generate`, which would apply the checkpoint's own sampling defaults and stop rows at EOS."""
    width = max(map(len, prompts))
    ids = torch.tensor([[0] * (width - len(prompt)) + prompt for prompt in prompts])
    mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts])
    generator = torch.Generator().manual_seed(SEED)
    cache, tokens = DynamicCache(), []
    for _ in range(STEPS):
        positions = (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        # By position, since releases differ in the name of the cache's argument.
        output = model.model(ids, mask, positions, cache, use_cache=True)
        logits = model.lm_head(output.last_hidden_state[:, -1])
        best = logits.topk(min(_TOP_K, logits.shape[-1]))
        picks = torch.multinomial((best.values / _TEMPERATURE).softmax(dim=-1), 1, generator=generator)
        ids = best.indices.gather(1, picks)
        mask = torch.cat([mask, torch.ones_like(ids)], dim=1)
        tokens.append(ids)
    return torch.cat(tokens, dim=1)
