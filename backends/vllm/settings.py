"""vLLM's engine arguments, and what it resolves them to."""

import copy
import dataclasses
import inspect
import os
from collections.abc import Mapping
from typing import Any

from ..errors import RefusedError, UsageError, did_you_mean
from ..redaction import leaves
from ..values import Setup
from . import ascend, cpu

#: Not an argument of vLLM's: it stands for the variable that chooses the model runner.
RUNNER = "use_v2_model_runner"
PER_REQUEST = "per_request_spec_decode_metrics"
#: It changes only what `follow` is told, and raw logprobs would excuse an ignored penalty.
FOR_PLAIN = {"logprobs_mode": "processed_logprobs"}
ON_CPU: dict[str, Any] = {"dtype": "float32", "enforce_eager": True}
_SET_ELSEWHERE = {
    "model": "--model",
    "dtype": "--dtype",
    **dict.fromkeys(("speculative_config", "spec_method", "spec_model", "spec_tokens"), "--spec"),
}
# Where a resolved config holds the settings that speculation is known to change without being asked.
WATCHED = {
    RUNNER: None,
    "async_scheduling": "scheduler_config",
    "enable_chunked_prefill": "scheduler_config",
    "enable_prefix_caching": "cache_config",
    "max_model_len": "model_config",
}


def engine_fields() -> set[str]:
    from vllm import EngineArgs

    return {field.name for field in dataclasses.fields(EngineArgs)}


def given_arguments(setup: Setup) -> tuple[dict[str, Any], dict[str, str]]:
    """The setup as arguments of `LLM`, and as variables."""
    dtype = {"dtype": setup.dtype} if setup.dtype else {}
    arguments = {"model": setup.model, **setup.options, **dtype, "disable_log_stats": False}
    runner = arguments.pop(RUNNER, None)
    return arguments, {} if runner is None else {"VLLM_USE_V2_MODEL_RUNNER": str(int(bool(runner)))}


def engine_arguments(setup: Setup, *, on_cpu: bool) -> dict[str, Any]:
    """The arguments of `LLM` for both sides."""
    import vllm

    known = engine_fields() | set(inspect.signature(vllm.LLM.__init__).parameters) | {RUNNER}
    for key in setup.options:
        if key in _SET_ELSEWHERE:
            raise UsageError(f"--engine {key}: give it with {_SET_ELSEWHERE[key]}.")
        if key not in known:
            raise UsageError(
                f"--engine {key}: vLLM {vllm.__version__} has no such argument.{did_you_mean(key, known)}"
            )
    given, variables = given_arguments(setup)
    os.environ.update(variables)
    if isinstance(token := given.get("hf_token"), str):
        # vLLM gives the argument to some of its downloads only, and not to the drafter's.
        os.environ["HF_TOKEN"] = token
    arguments = (ON_CPU if on_cpu else {}) | given
    if on_cpu and "max_model_len" not in arguments:
        longest = model_config(arguments).max_model_len
        arguments |= {"max_model_len": cpu.LONGEST_CONTEXT} if longest > cpu.LONGEST_CONTEXT else {}
    return arguments


def _engine_args(arguments: Mapping[str, Any]) -> Any:
    from vllm import EngineArgs

    fields = engine_fields()
    return EngineArgs(**{key: copy.deepcopy(value) for key, value in arguments.items() if key in fields})


def model_config(arguments: Mapping[str, Any]) -> Any:
    try:
        return _engine_args(arguments).create_model_config()
    except (ValueError, TypeError, OSError, RuntimeError) as error:
        raise UsageError(
            f"vLLM cannot use {arguments['model']}: {reason(error)} Check --model, --dtype and --engine."
        ) from error


def resolve(arguments: Mapping[str, Any], speculation: Mapping[str, Any] | None) -> Any:
    """The config that `LLM` would make, without loading anything."""
    return _engine_args({**arguments, "speculative_config": speculation}).create_engine_config()


def as_served(arguments: Mapping[str, Any]) -> Any:
    """The config that `vllm serve` would make, whose batches are not those of `LLM`."""
    from vllm.usage.usage_lib import UsageContext

    return _engine_args(arguments).create_engine_config(UsageContext.OPENAI_API_SERVER)


def refuse_if_invalid(arguments: Mapping[str, Any], speculation: Mapping[str, Any]) -> None:
    """What vLLM rejects while it reads its config, and only with speculation, it has declined."""
    for name, value in leaves("", arguments.get("additional_config")):
        if name in ascend.LOSSY_SWITCHES and value:
            raise RefusedError(f"{name} changes the output by design, so there is no parity to check.")
    try:
        resolve(arguments, speculation)
    except (ValueError, NotImplementedError, ImportError) as error:
        if try_watched(arguments, None) is not None:
            raise RefusedError(f"vLLM declines the spec: {reason(error)}") from error


def watched(config: Any) -> dict[str, Any]:
    values = {
        name: getattr(getattr(config, part) if part else config, name, None) for name, part in WATCHED.items()
    }
    return {name: value for name, value in values.items() if value is not None}


def boundaries(config: Any) -> dict[str, int]:
    scheduler, speculation = config.scheduler_config, config.speculative_config
    drafter = speculation and speculation.draft_model_config
    lengths = {
        "block": config.cache_config.block_size,
        "prefill chunk": scheduler.enable_chunked_prefill and scheduler.max_num_batched_tokens,
        "drafter's context": drafter and drafter.max_model_len,
    }
    return {name: length for name, length in lengths.items() if length}


def cache_tokens(config: Any) -> int | None:
    cache = config.cache_config
    return (cache.num_gpu_blocks or 0) * cache.block_size or None


def try_watched(arguments: Mapping[str, Any], speculation: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """None if the config does not resolve, which the start will then report."""
    try:
        return watched(resolve(arguments, speculation))
    except Exception:
        return None


def reason(error: Exception) -> str:
    """pydantic's own text buries the reason under the whole input."""
    if callable(details := getattr(error, "errors", None)):
        return "; ".join(
            ": ".join([*map(str, detail["loc"]), detail["msg"].removeprefix("Value error, ")])
            for detail in details()
        )
    return " ".join(str(error).split())
