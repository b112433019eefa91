"""Turns a request into the arguments of `generate`, which are also the JSON of POST /generate."""

import secrets
from collections.abc import Collection
from typing import Any

from ..errors import UsageError, did_you_mean
from ..values import Request

#: These shape the response and not the logits.
NEUTRAL_OPTIONS = ("no_stop_trim", "skip_special_tokens", "spaces_between_special_tokens", "stream_interval")
#: What every checked release takes. A server cannot be asked.
KNOWN_OPTIONS = (
    *NEUTRAL_OPTIONS,
    *("min_p", "frequency_penalty", "presence_penalty", "repetition_penalty", "logit_bias", "custom_params"),
    *("stop_regex", "json_schema", "regex", "ebnf", "structural_tag"),
)
REQUEST_KEYS = ("min_p", "logprobs")
_SEEDS = 2**31


def sampling_params(request: Request) -> dict[str, Any]:
    """In full, since a server fills in what is left out from its --preferred-sampling-params."""
    return {
        "max_new_tokens": request.max_tokens,
        "min_new_tokens": request.min_tokens,
        "stop": list(request.stop),
        "stop_token_ids": list(request.stop_token_ids),
        "ignore_eos": request.ignore_eos,
        "temperature": request.temperature,
        "top_p": request.top_p or 1.0,
        "top_k": max(request.top_k or 0, 0) or -1,
        "sampling_seed": None if request.seed is None else request.seed % _SEEDS,
        "n": 1,
        "min_p": request.min_p or 0.0,
        "frequency_penalty": 0.0,
        "presence_penalty": 0.0,
        "repetition_penalty": 1.0,
        **request.options,
    }


#: The keys that every request has.
SENT = tuple(sampling_params(Request(prompt_ids=(), max_tokens=1)))


def generate_body(request: Request, **more: Any) -> dict[str, Any]:
    params = sampling_params(request)
    if request.temperature and request.seed is None:
        # In deterministic mode, every request without a seed would draw the same sample.
        params["sampling_seed"] = secrets.randbelow(_SEEDS)
    if request.logprobs is not None:
        more = {"return_logprob": True, "top_logprobs_num": max(request.logprobs, 1), **more}
    return {"input_ids": list(request.prompt_ids), "sampling_params": params, **more}


def check_options(request: Request, known: Collection[str]) -> None:
    for key in request.options:
        if key in SENT and key not in KNOWN_OPTIONS:
            raise UsageError(f"{key!r} cannot be among the options: the case's own keys set it.")
        if key not in known:
            raise UsageError(f"SGLang has no sampling parameter {key!r}.{did_you_mean(key, known)}")
