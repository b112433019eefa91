"""Builds a tiny model of each causal architecture, or of each name given, and measures what faults do to it.

python benchmarks/tiny_models.py [NAME...]
"""

import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from specparity import UsageError
from specparity.cases.tiny.random_model import write_tiny_model
from specparity.cases.tiny.tuning import random_prompts

ROWS, PROMPT, OUTPUT = 8, 12, 16


def measure(folder: Path) -> dict[str, float]:
    """The share of output tokens that change, when each is chosen again under a fault."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    prompts = random_prompts(ROWS, PROMPT)
    ids = model.generate(
        prompts, attention_mask=torch.ones_like(prompts), max_new_tokens=OUTPUT, eos_token_id=None
    )

    def choices(given: Any, **keywords: Any) -> Any:
        # Without a mask, a gap in the positions is taken for the start of another sequence.
        mask = torch.ones_like(given[:, :-1])
        logits = model(input_ids=given[:, :-1], attention_mask=mask, use_cache=False, **keywords).logits
        return logits[:, -OUTPUT:].argmax(dim=-1)

    def changed(other: Any) -> float:
        return float((own != other).float().mean())

    own = choices(ids)
    stale = torch.cat([ids[:, : PROMPT - 1], ids[:, :2], ids[:, PROMPT - 1 :]], dim=1)
    shares = {"no cache": changed(ids[:, PROMPT:]), "two stale tokens": changed(choices(stale))}
    positions = torch.arange(ids.shape[1] - 1).expand(ROWS, -1)
    try:
        shifted = choices(ids, position_ids=positions + (positions >= PROMPT - 1))
        shares["one position late"] = changed(shifted) - changed(choices(ids, position_ids=positions))
    except (TypeError, RuntimeError):
        # It takes no positions, or none with a gap.
        shares["one position late"] = 0
    return shares


def main(names: list[str]) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    rows = []
    for name in names:
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            try:
                write_tiny_model(Path(folder), name)
            except UsageError as error:
                print(f"{name}: refused: {error}", flush=True)
                continue
            rows.append(measure(Path(folder)))
        print(f"{name}:", ", ".join(f"{fault} {share:.2f}" for fault, share in rows[-1].items()), flush=True)
    print(f"transformers {transformers.__version__}: {len(rows)} of {len(names)} build and decode")
    for fault in rows[0] if rows else ():
        shares = [row[fault] for row in rows]
        print(f"{fault}: median {statistics.median(shares):.2f}, none in {shares.count(0)}")


if __name__ == "__main__":
    main(sys.argv[1:] or list(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES))
