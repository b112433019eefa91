"""The arguments of `LLM`, which are the same on both sides."""

import copy
from collections.abc import Mapping
from typing import Any

from ..boundaries import context_of
from ..checkpoint import Checkpoint, stored_dtype
from ..errors import UsageError, did_you_mean
from ..surface import argument_names
from ..values import Setup
from ..vllm.settings import reason

VARIABLES = {"TRTLLM_NO_USAGE_STATS": "1"}
# The engine's default max_num_tokens, above which it takes no prompt without chunked prefill.
LONGEST_CONTEXT = 8192
# Past 128, the largest batch that has a CUDA graph. Its own 2,048 sets memory aside that no wave fills.
_DEFAULTS = {"max_batch_size": 160}
# Scoring holds a row of logits for each token of a prompt, for which the engine's 0.9 leaves no room.
_CACHE_DEFAULTS = {"free_gpu_memory_fraction": 0.6}
#: Of one prompt. They take about 10 bytes each, so 2 GiB: what 24 GB has left beside an 8B model.
MOST_LOGITS = 2**31 // 10
_SET_ELSEWHERE = {"model": "--model", "dtype": "--dtype", "speculative_config": "--spec"}
_COARSEST_FIRST = ("bfloat16", "float16", "float32", "float64")


def context_length(options: Mapping[str, Any], config: Mapping[str, Any]) -> int:
    length = options.get("max_seq_len")
    if length is None:
        return min(context_of(config) or LONGEST_CONTEXT, LONGEST_CONTEXT)
    if type(length) is not int or length < 2:
        raise UsageError(f"--engine max_seq_len takes a whole number from 2, not {length!r}.")
    return length


def engine_arguments(setup: Setup, context: int) -> dict[str, Any]:
    """As JSON-like data. `kv_cache_config` has yet to become the engine's class."""
    options = copy.deepcopy(dict(setup.options))
    cache = options.pop("kv_cache_config", {})
    if not isinstance(cache, Mapping):
        raise UsageError(f"--engine kv_cache_config takes a JSON object, not {cache!r}.")
    return {
        "model": setup.model,
        **({"dtype": setup.dtype} if setup.dtype else {}),
        **_DEFAULTS,
        "max_num_tokens": max(context, LONGEST_CONTEXT),
        **options,
        "max_seq_len": context,
        "kv_cache_config": _CACHE_DEFAULTS | dict(cache),
    }


def changed_defaults(arguments: Mapping[str, Any], setup: Setup, config: Mapping[str, Any]) -> dict[str, Any]:
    shortened = arguments["max_seq_len"] < (context_of(config) or 0)
    ours = _DEFAULTS | ({"max_seq_len": arguments["max_seq_len"]} if shortened else {})
    given = {**setup.options, **setup.options.get("kv_cache_config", {})}
    return {name: value for name, value in (ours | _CACHE_DEFAULTS).items() if name not in given}


def is_quantised(arguments: Mapping[str, Any], checkpoint: Checkpoint) -> bool:
    """NVIDIA's own checkpoints say so in a file beside the config."""
    weights = "quantization_config" in checkpoint.text_config() or checkpoint.read_json(
        "hf_quant_config.json"
    )
    return bool(weights) or arguments["kv_cache_config"].get("dtype", "auto") != "auto"


def known_arguments() -> set[str]:
    """Empty if the release does not list them, which leaves a wrong one for `LLM` to name."""
    from tensorrt_llm import llmapi

    return argument_names(llmapi.TorchLlmArgs) if hasattr(llmapi, "TorchLlmArgs") else set()


def check_options(options: Mapping[str, Any]) -> None:
    import tensorrt_llm

    known = known_arguments()
    for key in options:
        if key in _SET_ELSEWHERE:
            raise UsageError(f"--engine {key}: give it with {_SET_ELSEWHERE[key]}.")
        if known and key not in known:
            raise UsageError(
                f"--engine {key}: TensorRT-LLM {tensorrt_llm.__version__} has no such argument."
                + did_you_mean(key, known)
            )


def with_cache_config(arguments: Mapping[str, Any]) -> dict[str, Any]:
    from tensorrt_llm.llmapi import KvCacheConfig

    try:
        return {**arguments, "kv_cache_config": KvCacheConfig(**arguments["kv_cache_config"])}
    except (TypeError, ValueError) as error:
        raise UsageError(f"--engine kv_cache_config: {reason(error)}.") from error


def dtype_in_use(asked: str | None, config: Mapping[str, Any]) -> str:
    """The engine may keep the checkpoint's dtype without a word, so the noise is that of the coarser."""
    own = stored_dtype(config)
    candidates = (asked, own if own in _COARSEST_FIRST else _COARSEST_FIRST[0])
    return next(dtype for dtype in _COARSEST_FIRST if dtype in candidates)


def boundaries(llm: Any) -> dict[str, int]:
    arguments = llm.args
    lengths = {
        "block": getattr(arguments.kv_cache_config, "tokens_per_block", None),
        "prefill chunk": arguments.enable_chunked_prefill and arguments.max_num_tokens,
    }
    return {name: length for name, length in lengths.items() if length}
