"""Checks chat messages, and puts them in the form that chat templates take."""

from collections.abc import Mapping
from typing import Any

from specparity.cases.checks import FieldError, is_list, json_value, shown, wrong_value
from specparity.cases.keys import misspelt_key, near_miss

_EXAMPLE = '{"role": "user", "content": "Hello"}'
# Templates add roles and keys of their own, so only typos of these are refused.
_ROLES = ("system", "developer", "user", "assistant", "tool")
_KEYS = ("role", "content", "tool_calls", "tool_call_id")
_TEXT_PARTS = ("text", "input_text", "output_text")


def chat_messages(key: str, value: Any) -> tuple[dict[str, Any], ...]:
    if not is_list(value) or not value:
        raise wrong_value(key, "a list of one or more messages", value, f"Write it like [{_EXAMPLE}].")
    return tuple(_message(key, number, item) for number, item in enumerate(value, 1))


def _message(key: str, number: int, value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise FieldError(f"Message {number} is {shown(value)}. Write it like {_EXAMPLE}.", key)
    message: dict[str, Any] = json_value(key, value)
    if problem := _naming_problem(message) or _content_problem(message):
        raise FieldError(f"Message {number} {problem}", key)
    if isinstance(message.get("content"), list):
        # Most templates take only a string. vLLM joins the parts in the same way.
        message["content"] = "\n".join(part["text"] for part in message["content"])
    return message


def _naming_problem(message: dict[str, Any]) -> str | None:
    if typo := misspelt_key(message, _KEYS):
        return f"has {typo}"
    role = message.get("role")
    if not role or not isinstance(role, str):
        return f"has no 'role'. Write it like {_EXAMPLE}."
    if role not in _ROLES and (meant := near_miss(role, _ROLES)):
        return f"has the unknown role {shown(role)}. Did you mean {meant!r}?"
    return None


def _content_problem(message: dict[str, Any]) -> str | None:
    content = message.get("content")
    if content is None and not (message.get("tool_calls") or message.get("function_call")):
        return f"has no 'content'. Write it like {_EXAMPLE}."
    if not isinstance(content, str | list | None):
        return f"has {shown(content)} as its 'content'. Give text in quotes, or a list of text parts."
    for part in content if isinstance(content, list) else ():
        if isinstance(part, dict) and (typo := misspelt_key(part, ("type", "text"))):
            return f"has a part with {typo}"
    if isinstance(content, list) and not all(map(_is_text_part, content)):
        return 'has a part that is not text. Keep only parts like {"type": "text", "text": "..."}.'
    return None


def _is_text_part(part: object) -> bool:
    return (
        isinstance(part, dict)
        and part.get("type", "text") in _TEXT_PARTS
        and isinstance(part.get("text"), str)
    )
