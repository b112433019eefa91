"""Turns a spec into vLLM's `speculative_config`."""

from typing import Any

from ..errors import UsageError
from ..values import DEFAULT_K, Spec

METHODS = ("ngram", "draft", "eagle", "eagle3", "mtp", "medusa", "suffix")
#: With these vLLM silently turns asynchronous scheduling off.
SYNCHRONOUS_METHODS = ("ngram", "suffix", "medusa", "mlp_speculator", "custom_class")
# vLLM's own default is a match of exactly five tokens, which short outputs seldom have.
_NGRAM_WINDOW = {"prompt_lookup_min": 1, "prompt_lookup_max": 3}


def speculative_config(spec: Spec) -> dict[str, Any]:
    """A config that has `num_speculative_tokens` is the user's own, and gets no defaults of ours."""
    config = {key.replace("-", "_"): value for key, value in spec.options.items()}
    native = "num_speculative_tokens" in config
    if native and spec.k is not None:
        raise UsageError("k and num_speculative_tokens are the same setting. Keep one.")
    if spec.method is not None:
        config["method"] = "draft_model" if spec.method == "draft" else spec.method
    if spec.model is not None:
        config["model"] = spec.model
    if not native and (spec.k is not None or spec.method in (*METHODS, "ngram_gpu", "draft_model")):
        config["num_speculative_tokens"] = spec.k or DEFAULT_K
    if not native and spec.method in ("ngram", "ngram_gpu") and not config.keys() & _NGRAM_WINDOW.keys():
        config |= _NGRAM_WINDOW
    if config.get("method") == "draft_model" and spec.model is None:
        raise UsageError(
            "The draft method needs a drafter: draft:model=NAME_OR_DIR, "
            "or draft:error_rate=0.3 for a noisy copy of the target."
        )
    return config
