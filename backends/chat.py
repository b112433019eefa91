"""The options of a chat request, for the engines that run in process and have no chat API of their own."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from .errors import UsageError
from .values import Message, Request

Json = dict[str, Any]

_TEMPLATE_ARGUMENTS = (
    *("tools", "documents", "chat_template", "reasoning_effort"),
    *("add_generation_prompt", "continue_final_message"),
)
#: They shape the prompt, or what a server makes of the tokens, and leave the logits alone.
PROMPT_OPTIONS = (*_TEMPLATE_ARGUMENTS, "chat_template_kwargs", "parallel_tool_calls", "include_reasoning")
_GRAMMAR_OPTIONS = ("tool_choice", "response_format")


def has_media(prompt: str | Sequence[Message] | None) -> bool:
    """A case's text parts have been joined, so a list is left only where there is more than text."""
    return not isinstance(prompt, str) and any(isinstance(m.get("content"), list) for m in prompt or ())


def render(tokenizer: Any, messages: Sequence[Message], options: Mapping[str, Any]) -> str:
    """As vLLM's server calls the template."""
    arguments = {"add_generation_prompt": not options.get("continue_final_message")}
    if effort := options.get("reasoning_effort"):
        arguments["enable_thinking"] = effort != "none"
    arguments |= options.get("chat_template_kwargs") or {}
    arguments |= {key: options[key] for key in _TEMPLATE_ARGUMENTS if key in options}
    return str(tokenizer.apply_chat_template(list(map(_for_template, messages)), tokenize=False, **arguments))


def _for_template(message: Message) -> Json:
    """The API has a call's arguments as JSON text, and templates take an object."""
    copy = json.loads(json.dumps(message)) | {"content": message.get("content") or ""}
    for call in copy.get("tool_calls") or ():
        with contextlib.suppress(LookupError, TypeError, ValueError):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"] or "{}")
    if reasoning := copy.get("reasoning") or copy.get("reasoning_content"):
        copy |= {"reasoning": reasoning, "reasoning_content": reasoning}
    return dict(copy)


def decoding_options(request: Request, *, has_grammars: bool = False) -> Json:
    """Without those that went into the prompt, and with a grammar as vLLM's `structured_outputs`."""
    options = request.options
    # Token ids may be a chat that the template has made, as when a case is shrunk.
    for key in options.keys() & {*PROMPT_OPTIONS, "tool_choice"} if isinstance(request.prompt, str) else ():
        raise UsageError(f"{key!r} is for the chat template, and the case has no 'messages'. Give it some.")
    rest = {key: value for key, value in options.items() if key not in (*PROMPT_OPTIONS, *_GRAMMAR_OPTIONS)}
    try:
        grammar = _call_grammar(options) or _format_grammar(
            options.get("response_format") or {"type": "text"}
        )
    except (AttributeError, LookupError, TypeError):
        raise UsageError(
            "'tool_choice' or 'response_format' is not as in OpenAI's API, or names a tool that is not in "
            "'tools'. Correct it."
        ) from None
    if grammar and not has_grammars:
        raise UsageError(
            f"{'tool_choice' if forces_a_call(options) else 'response_format'!r} needs a grammar, and this "
            "engine has none. Run the case with --backend vllm or on a server, or leave the key out."
        )
    return rest | ({"structured_outputs": rest.get("structured_outputs", {}) | grammar} if grammar else {})


def forces_a_call(options: Mapping[str, Any]) -> bool:
    return options.get("tool_choice") not in (None, "none", "auto")


def tool_schemas(options: Mapping[str, Any]) -> dict[str, Json]:
    """Of each function's arguments, by its name."""
    functions = (tool["function"] for tool in options.get("tools") or () if "function" in tool)
    return {function["name"]: function.get("parameters") or {"type": "object"} for function in functions}


def _call_grammar(options: Mapping[str, Any]) -> Json | None:
    """The JSON that a server asks for where its parser has no grammar of its own."""
    if not forces_a_call(options):
        return None
    schemas = tool_schemas(options)
    if options["tool_choice"] != "required":
        return {"json": schemas[options["tool_choice"]["function"]["name"]]}
    calls = [
        {
            "type": "object",
            "properties": {"name": {"enum": [name]}, "parameters": schema},
            "required": ["name", "parameters"],
        }
        for name, schema in schemas.items()
    ]
    # A reference points to the root.
    shared = {key: value for schema in schemas.values() for key, value in schema.get("$defs", {}).items()}
    most = {"maxItems": 1} if options.get("parallel_tool_calls") is False else {}
    items = {"anyOf": calls} if calls[1:] else calls[0]
    return {"json": {"type": "array", "minItems": 1, **most, "items": items, "$defs": shared}}


def _format_grammar(wanted: Mapping[str, Any]) -> Json | None:
    if wanted["type"] == "json_schema":
        return {"json": wanted["json_schema"]["schema"]}
    by_type: dict[str, Json | None] = {
        "text": None,
        "json_object": {"json_object": True},
        "structural_tag": {"structural_tag": json.dumps(wanted)},
    }
    return by_type[wanted["type"]]
