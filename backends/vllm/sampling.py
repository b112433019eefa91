"""Turns a request into vLLM's `SamplingParams`."""

import inspect
from typing import Any

from ..errors import UsageError, did_you_mean
from ..values import Request
from .standalone import sampling_params

#: These shape the response and not the logits.
NEUTRAL_OPTIONS = (
    "include_stop_str_in_output",
    "logprobs",
    "skip_special_tokens",
    "spaces_between_special_tokens",
)
_UNLESS_UNSET = ("min_tokens", "stop", "stop_token_ids", "ignore_eos", "top_p", "top_k")


def sampling_fields(request: Request) -> dict[str, Any]:
    """What is left out has the same value in `SamplingParams`, which ignores a checkpoint's defaults."""
    given = {key: getattr(request, key) for key in _UNLESS_UNSET if getattr(request, key)}
    return {
        "max_tokens": request.max_tokens,
        "temperature": request.temperature,
        **{key: list(value) if isinstance(value, tuple) else value for key, value in given.items()},
        **({} if request.seed is None else {"seed": request.seed}),
        **request.options,
    }


def checked_params(request: Request, **overrides: Any) -> Any:
    import vllm

    known = inspect.signature(vllm.SamplingParams).parameters
    for key in request.options:
        if key in (*_UNLESS_UNSET, "max_tokens", "temperature", "seed", "n"):
            instead = "A case has one output" if key == "n" else "It is a key of the case itself"
            raise UsageError(f"{key!r} cannot be among the options. {instead}.")
        if key not in known:
            raise UsageError(
                f"SamplingParams has no option {key!r} in vLLM {vllm.__version__}.{did_you_mean(key, known)}"
            )
    try:
        return sampling_params(sampling_fields(request) | overrides)
    except Exception as error:
        raise UsageError(f"vLLM rejects the request: {error}") from error
