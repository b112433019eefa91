"""Turns a request into vLLM's `SamplingParams`."""

import inspect
from typing import Any

from ..errors import UsageError, did_you_mean
from ..values import Request

#: These shape the response and not the logits.
NEUTRAL_OPTIONS = (
    "include_stop_str_in_output",
    "logprobs",
    "skip_special_tokens",
    "spaces_between_special_tokens",
)


def sampling_params(request: Request, **overrides: Any) -> Any:
    import vllm

    own = {
        "max_tokens": request.max_tokens,
        "min_tokens": request.min_tokens,
        "stop": list(request.stop),
        "stop_token_ids": list(request.stop_token_ids),
        "ignore_eos": request.ignore_eos,
        "temperature": request.temperature,
        "top_p": request.top_p or 1.0,
        "top_k": request.top_k or 0,
        "seed": request.seed,
        "n": 1,
    }
    known = inspect.signature(vllm.SamplingParams).parameters
    for key in request.options:
        if key in own:
            instead = "A case has one output" if key == "n" else "It is a key of the case itself"
            raise UsageError(f"{key!r} cannot be among the options. {instead}.")
        if key not in known:
            raise UsageError(
                f"SamplingParams has no option {key!r} in vLLM {vllm.__version__}.{did_you_mean(key, known)}"
            )
    try:
        options = {key: _from_json(key, value) for key, value in request.options.items()}
        return vllm.SamplingParams(**own | options | overrides)
    except Exception as error:
        raise UsageError(f"vLLM rejects the request: {error}") from error


def _from_json(key: str, value: Any) -> Any:
    """JSON has neither integer keys nor vLLM's classes."""
    from vllm import sampling_params as module

    if not isinstance(value, dict):
        return value
    if key == "logit_bias":
        return {int(token_id): float(bias) for token_id, bias in value.items()}
    kind = getattr(module, key.title().replace("_", "") + "Params", None)
    return kind(**value) if kind else value
