"""Turns a ShareGPT conversation into chat messages."""

import contextlib
import json
from typing import Any

from specparity.backends.errors import did_you_mean
from specparity.cases.checks import FieldError, shown, wrong_value
from specparity.cases.keys import misspelt_key

_EXAMPLE = '{"from": "human", "value": "Hello"}'
_ROLES = {
    **dict.fromkeys(("human", "user", "prompter"), "user"),
    **dict.fromkeys(("gpt", "assistant", "chatgpt", "bing", "bard", "bot", "model", "ai"), "assistant"),
    **dict.fromkeys(("function_call", "function-call"), "assistant"),
    **dict.fromkeys(("tool", "observation", "function", "function_response", "function-response"), "tool"),
    "system": "system",
    "developer": "developer",
}
_TOOL_KEYS = ("tool_calls", "tool_call_id")
# Chat templates show these too.
_OTHER_KEYS = ("name", "reasoning", "reasoning_content")


def messages_to_answer(key: str, turns: object) -> list[dict[str, Any]]:
    """The turns before the reference answer, or none if the user says nothing in them."""
    if not isinstance(turns, list):
        raise wrong_value(key, "a list of turns", turns, f"Write it like [{_EXAMPLE}].")
    messages = [_message(key, number, turn) for number, turn in enumerate(turns, 1)]
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    asks = any(message["role"] == "user" and str(message["content"]).strip() for message in messages)
    return messages if asks else []


def _message(key: str, number: int, turn: object) -> dict[str, Any]:
    speaker_key, text_key = (
        ("role", "content") if isinstance(turn, dict) and "role" in turn else ("from", "value")
    )
    says = isinstance(turn, dict) and (text_key in turn or "tool_calls" in turn)
    if not (isinstance(turn, dict) and says and isinstance(turn.get(speaker_key), str)):
        raise FieldError(
            f"Turn {number} lacks {speaker_key!r} or {text_key!r}. Write it like {_EXAMPLE}.", key
        )
    speaker = turn[speaker_key].strip().lower()
    if speaker not in _ROLES:
        advice = did_you_mean(speaker, _ROLES) or " Use 'human', 'gpt', 'system' or 'tool'."
        raise FieldError(f"Turn {number} is from {shown(speaker)}, an unknown speaker.{advice}", key)
    if typo := misspelt_key(turn, _TOOL_KEYS):
        raise FieldError(f"Turn {number} has {typo}", key)
    fields = {name: turn[name] for name in (*_TOOL_KEYS, *_OTHER_KEYS) if turn.get(name)}
    if isinstance(fields.get("tool_calls"), str):
        with contextlib.suppress(ValueError):
            fields["tool_calls"] = json.loads(fields["tool_calls"])
    content = turn.get(text_key)
    return {"role": _ROLES[speaker], "content": "" if content is None else content, **fields}
