"""Scales a random model's first and last matrices, so that a fault in its cache changes its choices.

Architectures multiply their embeddings and logits by constants of their own, which suit trained weights.
"""

import math
from typing import Any

import torch

from .tokenizer import BOS_ID, PAD_ID, READABLE, SPECIAL_TOKENS, UNK_ID, UNREADABLE_IDS, VOCABULARY_SIZE
from .weights import unit_noise

# The first makes the last token decide about one step in five in a Llama, so that n-gram drafts are
# sometimes right. The others are for models in which it then decides too many.
_LAST_TOKEN_GAINS = (4, 1, 1 / 4, 1 / 16, 1 / 64)
# The spread of a Llama tiny model's logits. Within a factor of two, it is left alone.
_LOGIT_SPREAD = 3.0
# 64 choices measure a share to about 0.06.
_ROWS, _LENGTH = 64, 12


def tune(model: Any, context: int, enough: float) -> float:
    """Returns the share of its choices that change when all but the last token do, and aims for `enough`."""
    embedding, head = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    # Stray bytes and special tokens are symptoms, so a healthy model should not emit them.
    silent = [PAD_ID, BOS_ID, UNK_ID, *UNREADABLE_IDS, *range(VOCABULARY_SIZE, len(head))]
    head[silent] = 0
    prompts = random_prompts(_ROWS, min(_LENGTH, context))
    others = torch.cat([prompts.roll(1, dims=0)[:, :-1], prompts[:, -1:]], dim=1)
    unscaled = embedding.clone()
    tried = []
    for gain in _LAST_TOKEN_GAINS:
        embedding.copy_(unscaled * gain)
        logits = model(input_ids=torch.cat([prompts, others]), use_cache=False).logits[:, -1]
        own, other = logits.argmax(dim=-1).chunk(2)
        spread = logits[:, len(SPECIAL_TOKENS) : UNREADABLE_IDS.start].std().item()
        tried.append(((own != other).float().mean().item(), gain, spread))
        if tried[-1][0] >= enough:
            break
    reliance, gain, spread = max(tried)
    embedding.copy_(unscaled * gain)
    if not 0 < spread < math.inf:
        raise ArithmeticError("its logits are not finite, or all the same")
    if head is not embedding:
        head.mul_(2 ** math.trunc(math.log2(_LOGIT_SPREAD / spread)))
    return float(reliance)


def random_prompts(rows: int, length: int) -> Any:
    uniform = unit_noise("prompts", (rows, length), 0) / math.sqrt(12) + 0.5
    return len(SPECIAL_TOKENS) + (uniform * len(READABLE)).long()
