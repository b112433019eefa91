"""An assistant's message, apart from any model's way of writing it."""

from collections.abc import Iterable
from typing import Any

import msgspec

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


class ToolCall(msgspec.Struct, frozen=True):
    name: str
    arguments: dict[str, Any]


class AssistantMessage(msgspec.Struct, frozen=True, kw_only=True):
    reasoning: str = ""
    content: str = ""
    calls: tuple[ToolCall, ...] = ()


def json_type(value: object) -> str:
    return _TYPES.get(type(value), "null")


def tools_for(calls: Iterable[ToolCall]) -> list[dict[str, Any]]:
    """A request's `tools`, which allow these calls. Parsers of XML formats take the types from them."""
    arguments: dict[str, dict[str, Any]] = {}
    for call in calls:
        arguments.setdefault(call.name, {}).update(call.arguments)
    return [
        {"type": "function", "function": {"name": name, "parameters": _schema(values)}}
        for name, values in arguments.items()
    ]


def _schema(value: object) -> dict[str, Any]:
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: _schema(item) for key, item in value.items()}}
    if isinstance(value, list) and value:
        return {"type": "array", "items": _schema(value[0])}
    return {"type": json_type(value)}
