"""Writes `tiny:NAME`, and makes sure that it works: a broken tiny model would pass for the engine's fault."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoModelForCausalLM

from specparity.backends import boundaries
from specparity.backends.errors import UsageError

from .names import parse_name
from .shapes import HEADS, original, shrunk_config
from .sizes import CONTEXT
from .tokenizer import VOCABULARY_SIZE, write_tokenizer
from .tuning import random_prompts, tune
from .weights import randomise, save

SEED = 0
# Above this, a size that we do not know how to shrink has kept its default.
MOST_PARAMETERS = 20_000_000
# Below this, a fault in the cache would seldom change a token.
LEAST_RELIANCE = 0.1
ENOUGH_RELIANCE = 0.5
# Recorded outputs rest on these tiny models' weights, so they keep the first scale that is tried.
_UNTUNED = ("llama", "mistral", "jamba", "gpt2")
# Enough to decode across the end of a window.
_TRIAL_PROMPT, _TRIAL_LENGTH = 14, 19


def write_tiny_model(folder: Path, name: str, options: Mapping[str, Any] | None = None) -> None:
    recipe = parse_name(name)
    enough = 0 if name in _UNTUNED else ENOUGH_RELIANCE
    errors = []
    for heads in HEADS:
        try:
            _write(folder, shrunk_config(*original(recipe.source, options or {}), recipe, heads), enough)
        except (UsageError, OSError):
            raise
        except Exception as error:
            errors.append(error)
        else:
            write_tokenizer(folder)
            return
    advice = (
        "Check the settings after the comma"
        if recipe.overrides or recipe.rope
        else "Set sizes with ,KEY=VALUE"
    )
    reason = " ".join(str(errors[0].__cause__ or errors[0]).split())[:300]
    raise UsageError(
        f"transformers {transformers.__version__} cannot make a working tiny:{name} "
        f"({type(errors[0]).__name__}: {reason}). {advice}, or give a small checkpoint's folder."
    ) from errors[0]


@torch.no_grad()  # type: ignore[untyped-decorator,unused-ignore]
def _write(folder: Path, config: Any, enough: float) -> None:
    with torch.device("meta"):
        outline = AutoModelForCausalLM.from_config(config)
    if (size := outline.num_parameters()) > MOST_PARAMETERS:
        raise ValueError(f"it would have {size:,} parameters, and the limit is {MOST_PARAMETERS:,}")
    if config.get_text_config().vocab_size < VOCABULARY_SIZE:
        raise ValueError(f"its tokenizer needs a vocab_size of at least {VOCABULARY_SIZE}")
    # Some buffers are drawn at random.
    torch.manual_seed(SEED)
    model = AutoModelForCausalLM.from_config(config).float().eval()
    randomise(model, SEED)
    context = boundaries.context_of(config.to_dict()) or CONTEXT
    if tune(model, context, enough) < LEAST_RELIANCE:
        raise ValueError("its choices hardly depend on the context")
    save(model, config, folder)
    _try_out(folder, context)


def _try_out(folder: Path, context: int) -> None:
    model, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    if report["missing_keys"]:
        raise ValueError(f"it loads without {min(report['missing_keys'])}")
    length = min(_TRIAL_LENGTH, context)
    prompt = random_prompts(1, min(_TRIAL_PROMPT, length - 1))
    model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=length - prompt.shape[1],
        do_sample=False,
    )
