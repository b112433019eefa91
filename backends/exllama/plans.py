"""Turns a setup, a spec and a request into the plain data that `standalone` takes."""

import math
from collections.abc import Mapping
from typing import Any

from ..errors import UsageError, check_keys
from ..values import DEFAULT_K, ModelInfo, Request, Setup, Spec, stop_ids
from .options import SPARE_OPTION, count, spare_tokens

METHODS = ("ngram", "draft")
PAGE = 256
#: The cache is allocated whole, and a model's full context often does not fit.
LONGEST_DEFAULT_CONTEXT = 32768
GENERATOR_OPTIONS = ("max_batch_size", "max_chunk_size", "max_q_size", "paged", "max_sampling_threads")
CONFIG_OPTIONS = (
    *("max_input_len", "max_attention_size", "scale_pos_emb", "scale_alpha_value"),
    *("no_flash_attn", "no_xformers", "no_sdpa", "no_graphs"),
)
_LOADING_OPTIONS = ("max_seq_len", "cache_size", "cache_mode", "gpu_split", "tensor_parallel")
ENGINE_OPTIONS = (SPARE_OPTION, "revision", *_LOADING_OPTIONS, *GENERATOR_OPTIONS, *CONFIG_OPTIONS)
_SPEC_OPTIONS = {
    "ngram": ("num_draft_tokens", "max_ngram"),
    "draft": ("num_draft_tokens", "draft_cache_mode", "draft_gpu_split"),
}
_CACHES = {"FP16": "ExLlamaV2Cache", **{mode: f"ExLlamaV2Cache_{mode}" for mode in ("Q4", "Q6", "Q8")}}
#: TabbyAPI's names, so that one case suits both.
ALIASES = {f"{kind}_penalty": f"token_{kind}_penalty" for kind in ("repetition", "frequency", "presence")}
BIAS = "logit_bias"


def target_plan(setup: Setup, folder: str, context: int) -> dict[str, Any]:
    """`context` includes the spare tokens."""
    options = setup.options
    size = count(options, "cache_size", math.ceil(context / PAGE) * PAGE)
    if size % PAGE:
        raise UsageError(f"cache_size must be a multiple of {PAGE}, not {size}.")
    return {
        "folder": folder,
        "config": {"max_seq_len": context, **_picked(options, CONFIG_OPTIONS)},
        "cache": _cache_class(options.get("cache_mode", "FP16")),
        "cache_size": size,
        "gpu_split": _split(options.get("gpu_split")),
        "tensor_parallel": bool(options.get("tensor_parallel")),
    }


def drafter_plan(target: Mapping[str, Any], spec: Spec, folder: str) -> dict[str, Any]:
    """The generator demands the target's context and cache size, whatever the drafter was trained on."""
    return {
        "folder": folder,
        "config": {key: value for key, value in target["config"].items() if not key.startswith("scale_")},
        "cache": _cache_class(spec.options.get("draft_cache_mode", "FP16")),
        "cache_size": target["cache_size"],
        "gpu_split": _split(spec.options.get("draft_gpu_split")),
    }


def method_of(spec: Spec) -> str:
    return spec.method or ("ngram" if spec.model is None else "draft")


def generator_arguments(setup: Setup, spec: Spec | None) -> dict[str, Any]:
    arguments = _picked(setup.options, GENERATOR_OPTIONS)
    if spec is None:
        return arguments
    method = method_of(spec)
    check_keys(f"{method} option", spec.options, _SPEC_OPTIONS[method])
    if (method == "draft") != (spec.model is not None):
        raise UsageError(
            "The draft method needs a model, and ngram takes none. Use ngram or draft:model=DIR."
        )
    arguments["num_draft_tokens"] = count(spec.options, "num_draft_tokens", spec.k or DEFAULT_K)
    if "max_ngram" in spec.options:
        arguments["max_ngram"] = count(spec.options, "max_ngram", 0, least=2)
    return arguments | {"use_ngram_draft": method == "ngram"}


def job_plan(setup: Setup, model: ModelInfo, request: Request) -> dict[str, Any]:
    """The sampler's own defaults have a temperature, a top-k, a top-p and a penalty."""
    sampled = request.temperature > 0
    options = {ALIASES.get(key, key): value for key, value in request.options.items()}
    bias = options.pop(BIAS, {})
    return {
        "input_ids": list(request.prompt_ids),
        "settings": {
            "temperature": request.temperature if sampled else 1.0,
            "top_k": max(request.top_k or 0, 0) if sampled else 1,
            "top_p": (request.top_p or 1.0) if sampled else 0.0,
            "token_repetition_penalty": 1.0,
            **options,
        },
        "bias": [[int(token_id), float(amount)] for token_id, amount in bias.items()],
        "job": {
            "max_new_tokens": request.max_tokens + spare_tokens(setup.options),
            "min_new_tokens": request.min_tokens,
            "seed": request.seed,
            # An EOS stops nothing unless it is listed.
            "stop_conditions": [*stop_ids(request, model.vocabulary), *request.stop],
        },
    }


def _picked(options: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: options[name] for name in names if name in options}


def _cache_class(mode: object) -> str:
    check_keys("cache mode", [str(mode).upper()], _CACHES)
    return _CACHES[str(mode).upper()]


def _split(value: object) -> list[float] | None:
    if value is not None and not (
        isinstance(value, list) and all(type(part) in (int, float) for part in value)
    ):
        raise UsageError(f"A GPU split is a list of gigabytes, such as [20,24], not {value!r}.")
    return value
