"""Turns a request into TensorRT-LLM's `SamplingParams`."""

from typing import Any

from ..errors import UsageError, did_you_mean
from ..surface import argument_names
from ..values import Request, Vocabulary
from .standalone import sampling_params

#: These shape the response and not the logits.
NEUTRAL_OPTIONS = ("logprobs", "return_perf_metrics", "skip_special_tokens", "spaces_between_special_tokens")
_CASE_KEYS = (
    "max_tokens", "min_tokens", "temperature", "top_k", "top_p", "seed", "stop", "stop_token_ids",
    "ignore_eos",
)  # fmt: skip
_OURS = ("n", "best_of", "use_beam_search", "end_id", "include_stop_str_in_output", "detokenize")


def sampling_fields(request: Request, vocabulary: Vocabulary) -> dict[str, Any]:
    """As JSON-like data. The first of the vocabulary's EOS ids is the tokenizer's, which the engine knows."""
    # Until 1.2, a request without top_p is greedy or ignores its temperature.
    sampled = {"top_k": max(request.top_k or 0, 0) or None, "top_p": request.top_p or 1.0}
    optional = {
        **(sampled | {"seed": request.seed} if request.temperature else {"top_k": 1}),
        "min_tokens": request.min_tokens or None,
        "stop": list(request.stop) or None,
        "stop_token_ids": [*request.stop_token_ids, *(() if request.ignore_eos else vocabulary.eos_ids[1:])]
        or None,
    }
    # This is what the engine makes of ignore_eos. Given no end_id, it would add the further EOS ids as stops.
    if request.ignore_eos:
        optional["end_id"] = -1
    return {
        "max_tokens": request.max_tokens,
        "temperature": request.temperature,
        # Under it, later releases drop every stop.
        "ignore_eos": request.ignore_eos and not (request.stop or request.stop_token_ids),
        # Otherwise a stop is cut from the token ids too.
        "include_stop_str_in_output": True,
        **{key: value for key, value in optional.items() if value is not None},
        **request.options,
    }


def checked_params(request: Request, vocabulary: Vocabulary, tokenizer: Any, **more: Any) -> Any:
    from tensorrt_llm import SamplingParams

    known = argument_names(SamplingParams)
    for key in request.options:
        if key in _CASE_KEYS or key in _OURS:
            why = "It is a key of the case itself" if key in _CASE_KEYS else "specparity sets it"
            raise UsageError(f"{key!r} cannot be among the options. {why}.")
        if key not in known:
            raise UsageError(f"SamplingParams has no option {key!r}.{did_you_mean(key, known)}")
    try:
        return sampling_params(sampling_fields(request, vocabulary) | more, tokenizer)
    except (TypeError, ValueError) as error:
        raise UsageError(f"TensorRT-LLM rejects the request: {error}") from error
