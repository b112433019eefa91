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
_IN_PLACE_OF_CONTENT = ("tool_calls", "function_call", "refusal", "reasoning", "reasoning_content")
_MEDIA_PARTS = ("image_url", "image_embeds", "input_audio", "audio_url", "audio_embeds", "video_url", "file")


def chat_messages(key: str, value: Any) -> tuple[dict[str, Any], ...]:
    if not is_list(value) or not value:
        raise wrong_value(key, "a list of one or more messages", value, f"Write it like [{_EXAMPLE}].")
    return tuple(_message(key, number, item) for number, item in enumerate(value, 1))


def _message(key: str, number: int, value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise FieldError(f"Message {number} is {shown(value)}. Write it like {_EXAMPLE}.", key)
    message: dict[str, Any] = json_value(key, value)
    if isinstance(parts := message.get("content"), list):
        message["content"] = list(map(_as_text_part, parts))
    if problem := _naming_problem(message) or _content_problem(message):
        raise FieldError(f"Message {number} {problem}", key)
    if isinstance(message.get("content"), list) and all(map(_is_text_part, message["content"])):
        # Most templates take only a string. vLLM joins the parts in the same way.
        message["content"] = "\n".join(part["text"] for part in message["content"])
    return message


def _as_text_part(part: Any) -> Any:
    """In the one form that the chat API takes."""
    if isinstance(part, dict) and part.get("type") == "refusal":
        return {"type": "text", "text": part.get("refusal")}
    return part | {"type": "text"} if _is_text_part(part) else part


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
    if content is None and not any(map(message.get, _IN_PLACE_OF_CONTENT)):
        return f"has no 'content'. Write it like {_EXAMPLE}."
    if not isinstance(content, str | list | None):
        return f"has {shown(content)} as its 'content'. Give text in quotes, or a list of text parts."
    for part in content if isinstance(content, list) else ():
        if isinstance(part, dict) and (typo := misspelt_key(part, ("type", "text"))):
            return f"has a part with {typo}"
    if isinstance(content, list) and not all(_is_text_part(p) or _is_media_part(p) for p in content):
        return (
            'has a part that is not text, an image or audio. Write it like {"type": "text", "text": "..."} '
            'or {"type": "image_url", "image_url": {"url": "..."}}.'
        )
    return None


def _is_media_part(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") in _MEDIA_PARTS and bool(part.get(part["type"]))


def _is_text_part(part: object) -> bool:
    return (
        isinstance(part, dict)
        and part.get("type", "text") in _TEXT_PARTS
        and isinstance(part.get("text"), str)
    )
