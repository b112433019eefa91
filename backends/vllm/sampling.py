"""Turns a request into vLLM's `SamplingParams`."""

import inspect
from typing import Any

from ..chat import PROMPT_OPTIONS, decoding_options
from ..errors import UsageError, did_you_mean
from ..values import Request
from .standalone import sampling_params

#: These shape the prompt or the response, and not the logits.
NEUTRAL_OPTIONS = (
    *PROMPT_OPTIONS,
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
        "max_tokens": request.aborted_of or request.max_tokens,
        "temperature": request.temperature,
        **{key: list(value) if isinstance(value, tuple) else value for key, value in given.items()},
        **({} if request.seed is None else {"seed": request.seed}),
        **({"min_p": request.min_p} if request.min_p else {}),
        **({"n": request.n} if request.n > 1 else {}),
        **({} if request.logprobs is None else {"logprobs": request.logprobs}),
        **decoding_options(request, has_grammars=True),
    }


def stepping_fields(request: Request) -> dict[str, Any]:
    """What `LLM.generate` cannot do for it."""
    fields = {
        "stream": request.stream,
        "join_after": request.join_after,
        "abort_after": request.aborted_of and request.max_tokens,
        "preempt_after": request.preempt_after,
    }
    return {key: value for key, value in fields.items() if value}


def check_params(request: Request) -> None:
    import vllm

    known = inspect.signature(vllm.SamplingParams).parameters
    for key in decoding_options(request, has_grammars=True):
        if key in (*_UNLESS_UNSET, "max_tokens", "temperature", "seed", "n"):
            raise UsageError(f"{key!r} cannot be among the options. It is a key of the case itself.")
        if key not in known:
            raise UsageError(
                f"SamplingParams has no option {key!r} in vLLM {vllm.__version__}.{did_you_mean(key, known)}"
            )
    try:
        sampling_params(sampling_fields(request))
    except Exception as error:
        raise UsageError(f"vLLM rejects the request: {error}") from error
