"""Writes `tiny:ARCH`."""

from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from specparity.backends import UsageError

from .shapes import tiny_config
from .tokenizer import BOS_ID, PAD_ID, UNK_ID, UNREADABLE_IDS, write_tokenizer
from .weights import randomise

SEED = 0
# Makes the last token decide about one step in five, so that n-gram drafts are sometimes right.
LAST_TOKEN_GAIN = 4
# Above this, a size that we do not know how to shrink has kept its default.
MOST_PARAMETERS = 20_000_000


def write_tiny_model(folder: Path, architecture: str) -> None:
    config = tiny_config(architecture)
    with torch.device("meta"):
        parameters = AutoModelForCausalLM.from_config(config).num_parameters()
    if parameters > MOST_PARAMETERS:
        raise UsageError(
            f"tiny:{architecture} would have {parameters:,} parameters: its config has sizes that specparity "
            "cannot shrink. Give a small checkpoint's folder instead."
        )
    model = AutoModelForCausalLM.from_config(config).float().eval()
    randomise(model, SEED)
    with torch.no_grad():
        model.get_input_embeddings().weight.mul_(LAST_TOKEN_GAIN)
        # Stray bytes and special tokens are symptoms, so a healthy model should not emit them.
        model.get_output_embeddings().weight[[PAD_ID, BOS_ID, UNK_ID, *UNREADABLE_IDS]] = 0
    # An architecture whose sizes do not fit together fails here, not later as the engine's fault.
    prompt = torch.tensor([[BOS_ID, 10, 11]])
    model.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=2, do_sample=False)
    model.save_pretrained(folder)
    write_tokenizer(folder)
