"""Turns a setup and a spec into the arguments of `sglang.Engine`."""

import re
from collections.abc import Mapping
from typing import Any

from ..checkpoint import stored_dtype
from ..errors import RefusedError, UsageError
from ..http.flags import as_flags
from ..values import DEFAULT_K, Setup, Spec

_ALGORITHMS = {"ngram": "NGRAM", "draft": "STANDALONE", "eagle": "EAGLE", "eagle3": "EAGLE3", "mtp": "NEXTN"}
METHODS = tuple(_ALGORITHMS)
ALGORITHM = "speculative_algorithm"
#: Speculation changes these silently, so both sides are given them.
PINNED = ("max_running_requests", "enable_mixed_chunk", "disable_overlap_schedule")
_SIZES = ("speculative_num_steps", "speculative_eagle_topk", "speculative_num_draft_tokens")
_THRESHOLDS = ("speculative_accept_threshold_single", "speculative_accept_threshold_acc")
# What SGLang itself chooses when it speculates.
_RUNNING_REQUESTS = 48
# The first release in which speculation is known to overlap scheduling by default. On a CPU none does.
_OVERLAPS_FROM = (0, 5, 23)
# Left to itself, it fills most of the machine's memory with its cache.
_CPU_CACHE_TOKENS = 8192
#: The usual EAGLE heads name 2,048 positions, and without this SGLang starts only with a context that short.
FOR_DRAFTER = {"SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN": "1"}


def is_on_cpu(setup: Setup, variables: Mapping[str, str]) -> bool:
    return setup.options.get("device") == "cpu" or variables.get("SGLANG_USE_CPU_ENGINE") == "1"


def changed_defaults(setup: Setup, version: str, variables: Mapping[str, str]) -> dict[str, Any]:
    """Where both sides leave what a plain SGLang would do. The report names these."""
    release = tuple(map(int, re.findall(r"\d+", version)[:3]))
    on_cpu = is_on_cpu(setup, variables)
    changed: dict[str, Any] = {}
    if on_cpu or (0, 1) <= release < _OVERLAPS_FROM:
        changed["disable_overlap_schedule"] = True
    if on_cpu and "mem_fraction_static" not in setup.options:
        changed["max_total_tokens"] = _CPU_CACHE_TOKENS
    return {name: value for name, value in changed.items() if name not in setup.options}


def engine_arguments(setup: Setup, version: str, variables: Mapping[str, str]) -> dict[str, Any]:
    """What both sides get."""
    return {
        "model_path": setup.model,
        **({"dtype": setup.dtype} if setup.dtype else {}),
        "max_running_requests": _RUNNING_REQUESTS,
        "enable_mixed_chunk": False,
        "disable_overlap_schedule": False,
        **changed_defaults(setup, version, variables),
        **setup.options,
    }


def as_command(setup: Setup, arguments: Mapping[str, Any]) -> list[str]:
    """As the flags of `sglang serve`. Most of its switches have no form for "off"."""
    words = []
    for key, value in arguments.items():
        if isinstance(value, list):
            words += [*as_flags({key: True}), *map(str, value)]
        elif value is not False:
            words += as_flags({key: value})
    return [*words, *(setup.serve_arguments or ())]


def speculation_arguments(spec: Spec) -> dict[str, Any]:
    """A spec that gives SGLang's own length of a draft gets no sizes from us."""
    options = {key.lstrip("-").replace("-", "_"): value for key, value in spec.options.items()}
    sized = options.keys() & {"speculative_num_steps", "speculative_num_draft_tokens"}
    if sized and spec.k is not None:
        raise UsageError(f"k and {min(sized)} both set the length of a draft. Keep one.")
    ours: dict[str, Any] = {}
    if spec.method is not None:
        ours[ALGORITHM] = _ALGORITHMS.get(spec.method, spec.method.upper())
    if spec.model is not None:
        ours["speculative_draft_model_path"] = spec.model
    algorithm = str((ours | options).get(ALGORITHM) or "").upper()
    if not algorithm:
        raise UsageError(f"It names no method. Give one of {', '.join(METHODS)}, or {ALGORITHM}.")
    if k := spec.k or (DEFAULT_K if spec.method in METHODS and not sized else None):
        ours |= _chain(algorithm, k)
    arguments = ours | options
    if algorithm == "STANDALONE" and "speculative_draft_model_path" not in arguments:
        raise UsageError(
            "The draft method needs a drafter: draft:model=NAME_OR_DIR, "
            "or draft:error_rate=0.3 for a noisy copy of the target."
        )
    return arguments


def _chain(algorithm: str, k: int) -> dict[str, int]:
    """SGLang counts the slot of the bonus token among the draft tokens."""
    if algorithm == "NGRAM":
        return {"speculative_num_draft_tokens": k + 1, "speculative_ngram_max_bfs_breadth": 1}
    if algorithm in _ALGORITHMS.values():
        return dict(zip(_SIZES, (k, 1, k + 1), strict=True))
    return {"speculative_num_draft_tokens": k + 1}


def cast_dtype(config: Mapping[str, Any]) -> str:
    """What SGLang makes of dtype=auto, which it does not tell."""
    stored = stored_dtype(config) or "float32"
    lowered = "bfloat16" if str(config.get("model_type")).startswith("gemma") else "float16"
    return lowered if stored == "float32" else stored


def refuse_if_not_a_head(algorithm: str, drafter: Mapping[str, Any]) -> None:
    """`drafter` is its config. SGLang picks a class by `architectures`, whatever the algorithm."""
    is_eagle = algorithm.upper() in ("EAGLE", "EAGLE3")
    if is_eagle and drafter.get("architectures") == ["LlamaForCausalLM"]:
        raise RefusedError(
            "SGLang would load this head as a whole model, since its config.json says LlamaForCausalLM. "
            f"Give a head that was made for SGLang, as LlamaForCausalLM{algorithm.title()}."
        )


def refuse_if_lossy(resolved: Mapping[str, Any]) -> None:
    for name in _THRESHOLDS:
        if (value := resolved.get(name)) is not None and value < 1:
            raise RefusedError(f"With {name}={value}, SGLang changes the output by design.")
