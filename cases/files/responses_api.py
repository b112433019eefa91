"""Rewrites a request to OpenAI's Responses API as the chat request that asks the same."""

from typing import Any

from specparity.backends.completions import joined_parts
from specparity.cases.checks import FieldError, shown, wrong_value
from specparity.cases.files.located import LocatedDict

_Json = dict[str, Any]
# They say how the reply is stored or delivered.
_WITHOUT_EFFECT = ("include", "background", "truncation", "max_tool_calls")
_STORED = ("previous_response_id", "conversation")


class UnsendableError(FieldError):
    """A request that is right, but that cannot be sent again by itself. The rest of its log can."""


def translate_responses(body: LocatedDict) -> None:
    for key in _STORED:
        if body.pop(key, None):
            raise UnsendableError(f"{key!r} refers to turns that only the server has", key)
    line = body.lines["input"]
    try:
        chat = {"messages": _messages(body.pop("input")), **_settings(body)}
    except (AttributeError, LookupError, TypeError) as error:
        raise FieldError(f"This is not a request of the Responses API: {error!r}.", "input") from None
    for key in _WITHOUT_EFFECT:
        body.pop(key, None)
    for key, value in chat.items():
        if value is not None:
            body[key], body.lines[key] = value, body.lines.get(key, line)


def _settings(body: LocatedDict) -> _Json:
    wanted = (body.pop("text", None) or {}).get("format")
    if wanted and wanted["type"] == "json_schema":
        wanted = {"type": "json_schema", "json_schema": {k: v for k, v in wanted.items() if k != "type"}}
    for tool in body.get("tools") or ():
        if tool.get("type", "function") != "function":
            raise UnsendableError(f"the tool {shown(tool['type'])} is not a function", "tools")
    if isinstance(choice := body.get("tool_choice"), dict) and "name" in choice:
        choice = {"type": "function", "function": {"name": choice["name"]}}
    return {
        "system": body.pop("instructions", None),
        "max_tokens": body.pop("max_output_tokens", None),
        "reasoning_effort": (body.pop("reasoning", None) or {}).get("effort"),
        "response_format": wanted,
        "tool_choice": choice,
        "logprobs": True if body.get("top_logprobs") else None,
    }


def _messages(items: object) -> list[_Json]:
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    if not isinstance(items, list):
        raise wrong_value(
            "input", "text or a list of items", items, "Write it as the Responses API takes it."
        )
    messages: list[_Json] = []
    for message in map(_message, items):
        last = messages[-1] if messages else {}
        # A turn's reasoning, text and calls are items of their own there, and one message here.
        if last.get("role") == message.get("role") == "assistant" and not (
            last["content"] and message["content"]
        ):
            calls = [*last.get("tool_calls", ()), *message.get("tool_calls", ())]
            last |= message | {"content": last["content"] or message["content"]}
            last |= {"tool_calls": calls} if calls else {}
        else:
            messages.append(message)
    return messages


def _message(item: _Json) -> _Json:
    match item.get("type", "message"):
        case "message":
            message = {key: value for key, value in item.items() if key not in ("type", "id", "status")}
            parts = message.get("content")
            return message | {"content": list(map(_part, parts)) if isinstance(parts, list) else parts}
        case "function_call":
            function = {"name": item["name"], "arguments": item["arguments"]}
            call = {"id": item["call_id"], "type": "function", "function": function}
            return {"role": "assistant", "content": "", "tool_calls": [call]}
        case "function_call_output":
            output = item["output"]
            content = list(map(_part, output)) if isinstance(output, list) else output
            return {"role": "tool", "tool_call_id": item["call_id"], "content": content}
        case "reasoning":
            text = joined_parts(item.get("content") or item.get("summary"))
            return {"role": "assistant", "content": "", "reasoning": text}
        case kind:
            raise UnsendableError(f"an item of the type {shown(kind)} has no form in a chat", "input")


def _part(part: _Json) -> _Json:
    if part.get("type") != "input_image":
        return part
    if not part.get("image_url"):
        raise UnsendableError("an image is a file that only the server has", "input")
    return {
        "type": "image_url",
        "image_url": {"url": part["image_url"], "detail": part.get("detail", "auto")},
    }
