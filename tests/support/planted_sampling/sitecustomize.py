"""Plants a fault in real transformers' speculative sampling. PLANTED_SAMPLER names it."""

import os

import torch
from transformers.generation import utils

healthy = utils._speculative_sampling
# Enough to leave the best token alone with a chance.
SHARPENING = 1e4


def greedy(candidates, candidate_logits, length, logits, *arguments, **options):
    return healthy(candidates, candidate_logits, length, logits * SHARPENING, *arguments, **options)


def no_residual(candidates, candidate_logits, length, logits, *arguments, **options):
    """The token after a rejection is drawn from the target's distribution."""
    tokens, matches = healthy(candidates, candidate_logits, length, logits, *arguments, **options)
    tokens[:, -1:] = torch.multinomial(logits[:, matches].softmax(dim=-1), 1)
    return tokens, matches


utils._speculative_sampling = globals()[os.environ["PLANTED_SAMPLER"]]
