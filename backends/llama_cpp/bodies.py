"""Turns a request into the body of a POST to /completion."""

import json
from collections.abc import Collection
from typing import Any

from ..errors import UsageError, did_you_mean
from ..values import Request

#: Options that go to the chat template, and not to /completion.
TEMPLATE_OPTIONS = ("chat_template_kwargs", "tools")
NEUTRAL_OPTIONS = (*TEMPLATE_OPTIONS, "n_probs", "cache_prompt", "id_slot", "backend_sampling")
#: llama.cpp truncates by default, and a GGUF file can bring sampling defaults of its own.
NEUTRAL_SAMPLING = {
    "top_k": 0,
    "top_p": 1.0,
    "min_p": 0.0,
    "xtc_probability": 0.0,
    "repeat_penalty": 1.0,
    "mirostat": 0,
    "samplers": ["penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature"],
}
# Some builds run even a raw completion through a chat parser, which answers HTTP 500 to a stray byte. A
# harmless tie could lead one side alone to such a byte, so they get a parser that reads nothing.
_NO_PARSER = json.dumps({"parsers": [{"type": "epsilon"}], "rules": {}, "root": 0})
# The server has these, but does not list them among its settings.
_UNLISTED_OPTIONS = ("json_schema", "n_indent", "n_cache_reuse", "adaptive_target", "adaptive_decay")
_CASE_KEYS = (
    "n_predict",
    "max_tokens",
    "stop",
    "ignore_eos",
    "temperature",
    "top_k",
    "top_p",
    "seed",
    "stream",
)
# The largest value stands for a random seed.
_SEEDS = 2**32 - 1


def completion_body(request: Request) -> dict[str, Any]:
    chosen = {
        "top_k": None if request.top_k is None else max(request.top_k, 0),
        "top_p": request.top_p,
        "seed": None if request.seed is None else request.seed % _SEEDS,
    }
    return {
        "prompt": list(request.prompt_ids),
        "n_predict": request.max_tokens,
        "stop": list(request.stop),
        "ignore_eos": request.ignore_eos,
        "temperature": request.temperature,
        "return_tokens": True,
        "chat_parser": _NO_PARSER,
        **NEUTRAL_SAMPLING,
        **{key: value for key, value in chosen.items() if value is not None},
        **{key: value for key, value in request.options.items() if key not in TEMPLATE_OPTIONS},
    }


def check_options(request: Request, listed: Collection[str]) -> None:
    """The server ignores what it does not know, so a misspelt penalty would pass untested."""
    known = [key for key in (*listed, *NEUTRAL_OPTIONS, *_UNLISTED_OPTIONS) if "speculative" not in key]
    for key in request.options:
        if key in _CASE_KEYS:
            raise UsageError(
                f"The option {key} is set by a key of the case itself. Move it out of `options`."
            )
        if key not in known:
            raise UsageError(f"llama-server has no request option {key!r}.{did_you_mean(key, known)}")
