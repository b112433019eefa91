"""Turns a request into the JSON that a server is sent, and a setup into the arguments of `vllm serve`."""

from collections.abc import Mapping
from typing import Any

from ..errors import UsageError
from ..http.flags import as_flags
from ..values import Request, Setup

# Sent in full, because a server fills what is left out from the checkpoint's generation_config.json.
_NEUTRAL = {"top_p": 1.0, "frequency_penalty": 0.0, "presence_penalty": 0.0}
#: Beyond OpenAI's API, so a strict server rejects them.
EXTENSIONS = {"return_token_ids": True, "repetition_penalty": 1.0, "top_k": -1, "min_p": 0.0}
#: Begins the engine version of that server.
TRTLLM_SERVE = "trtllm-serve"
_CASE_KEYS = ("min_tokens", "stop", "stop_token_ids", "ignore_eos", "top_p", "top_k")
_RESERVED = (
    *_CASE_KEYS,
    "max_tokens",
    "max_completion_tokens",
    "temperature",
    "seed",
    "n",
    "stream",
    "prompt",
    "messages",
)


def check_options(request: Request) -> None:
    for key in request.options:
        if key in _RESERVED:
            raise UsageError(f"{key!r} cannot be among the options. It is a key of the case itself.")
        if key in ("best_of", "echo", "model"):
            raise UsageError(f"{key!r} cannot be among the options: a case is one new output of one model.")


def make_body(
    request: Request, model: str, extensions: dict[str, Any], *, stream: bool
) -> tuple[str, dict[str, Any]]:
    """The endpoint and the body. Messages go to the chat endpoint, whose parsers are under test too."""
    is_chat = isinstance(request.prompt, tuple)
    body = {
        "model": model,
        "messages" if is_chat else "prompt": request.prompt
        if is_chat
        else request.prompt_ids or request.prompt,
        "max_tokens": request.aborted_of or request.max_tokens,
        "temperature": request.temperature,
        **_NEUTRAL,
        **extensions,
        **{key: getattr(request, key) for key in _CASE_KEYS if getattr(request, key)},
        **request.options,
    }
    if request.seed is not None:
        body["seed"] = request.seed
    if request.min_p:
        body["min_p"] = request.min_p
    if request.n > 1:
        body["n"] = request.n
    if request.logprobs is not None:
        body |= (
            {"logprobs": True, "top_logprobs": request.logprobs}
            if is_chat
            else {"logprobs": request.logprobs}
        )
        if extensions:
            body["return_tokens_as_token_ids"] = True
    if stream:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    return "/v1/chat/completions" if is_chat else "/v1/completions", body


def trtllm_body(request: Request, model: str, *, stream: bool, ids: bool) -> tuple[str, dict[str, Any]]:
    """`ids` asks for token ids in place of text, unless the case is about its text."""
    path, body = make_body(request, model, {"repetition_penalty": 1.0, "min_p": 0.0}, stream=stream)
    if not request.temperature:
        # The first releases sample whenever they are given a top_p.
        body |= {"top_k": 1, "top_p": None}
    if "messages" in body:
        return path, body
    if ids and not request.stop and not request.stream:
        return path, {"detokenize": False, "include_stop_str_in_output": True} | body
    # An <unk> must show in the text. An EOS that is passed over must not, or a tie with it would fail.
    return path, {"skip_special_tokens": request.ignore_eos} | body


def serve_arguments(setup: Setup) -> list[str]:
    options = {key: value for key, value in setup.options.items() if key != "concurrency"}
    dtype = ["--dtype", setup.dtype] if setup.dtype else []
    return [setup.model, *(setup.serve_arguments or ()), *as_flags(options), *dtype]


def speculation_flags(config: Mapping[str, Any] | None) -> list[str]:
    return [] if config is None else as_flags({"speculative_config": config})
