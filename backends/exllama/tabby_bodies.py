"""Turns a request into the JSON that TabbyAPI is sent."""

from typing import Any

from ..values import Request

# Sent in full, because a sampler preset on the server fills in what is left out.
NEUTRAL = {
    "repetition_penalty": 1.0,
    "frequency_penalty": 0.0,
    "presence_penalty": 0.0,
    "min_p": 0.0,
    "xtc_probability": 0.0,
    "adaptive_target": 1.0,
    "temperature_last": False,
    # Or it would cut a repetition short, which is one of the things that we look for.
    "loop_detect_window": 0,
}
TEMPLATE_OPTIONS = ("chat_template_kwargs", "template_vars", "tools")
#: The fields that have an effect. The server takes more, and ignores them.
OPTIONS = (
    *NEUTRAL,
    *TEMPLATE_OPTIONS,
    *("logit_bias", "banned_tokens", "banned_strings", "penalty_range", "repetition_decay", "token_healing"),
    *("xtc_threshold", "adaptive_decay", "json_schema", "regex_pattern", "grammar_string", "add_bos_token"),
)


def make_body(request: Request, spare: int, *, stream: bool) -> tuple[str, dict[str, Any]]:
    """The endpoint and the body. It takes no ids, so `tokens` must yet be decoded into a `prompt`."""
    prompt: dict[str, Any] = {"tokens": list(request.prompt_ids), "add_bos_token": False}
    if request.prompt is not None:
        prompt = {"prompt" if isinstance(request.prompt, str) else "messages": request.prompt}
    return "/v1/chat/completions" if "messages" in prompt else "/v1/completions", {
        **prompt,
        "max_tokens": request.max_tokens + spare,
        "min_tokens": request.min_tokens,
        "stop": [*request.stop, *request.stop_token_ids],
        "ban_eos_token": request.ignore_eos,
        "temperature": request.temperature,
        "top_k": max(request.top_k or 0, 0) if request.temperature else 1,
        "top_p": request.top_p or 1.0,
        "stream": stream,
        # Without this, even a whole reply has no usage.
        "stream_options": {"include_usage": True},
        **NEUTRAL,
        **request.options,
    }
