"""What a client reads in a reply that parsers have split, and whether JSON in it follows its schema."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from specparity.backends import Generation, Request
from specparity.backends.chat import forces_a_call, tool_schemas
from specparity.backends.values import ParsedReply

# Every grammar enforces these. One that passes over a `format` or a `multipleOf` does so on both sides.
_ENFORCED = ("type", "required", "enum", "const", "additionalProperties")


def parts_of(output: Generation) -> dict[str, object]:
    """By name, the gravest first. The whitespace beside a marker means nothing to a client."""
    parsed = output.parsed or ParsedReply(content=output.text or "")
    return {
        "calls": [name for name, _ in parsed.calls],
        "arguments": [_normal(arguments) for _, arguments in parsed.calls],
        "reasoning": parsed.reasoning.strip(),
        "content": parsed.content.strip(),
        "finish reason": output.finish_reason,
        "usage": output.completion_tokens,
        "reasoning tokens": parsed.reasoning_tokens,
    }


def wrong_parts(expected: Generation, actual: Generation) -> list[str]:
    wanted, found = parts_of(expected), parts_of(actual)
    return [
        name for name in wanted if None not in (wanted[name], found[name]) and wanted[name] != found[name]
    ]


def _normal(arguments: str) -> str:
    with contextlib.suppress(ValueError, RecursionError):
        return json.dumps(json.loads(arguments or "{}"), ensure_ascii=False)
    return arguments


def schema_fault(request: Request, output: Generation) -> str | None:
    """Only where a grammar applies and the reply has come to its own end. Elsewhere a model may err."""
    if output.finish_reason not in ("stop", "tool_calls") or request.stop or request.stop_token_ids:
        return None
    # The request's own schemas may be malformed, or refer to other documents.
    with contextlib.suppress(Exception):
        for name, text, schema in _constrained(request.options, output):
            if problem := _problem(text, schema):
                return f"{name} {problem}"
    return None


def _constrained(options: Mapping[str, Any], output: Generation) -> Iterator[tuple[str, str, Any]]:
    parsed = output.parsed or ParsedReply(content=output.text or "")
    strict = [
        tool["function"]["name"] for tool in options.get("tools") or () if tool["function"].get("strict")
    ]
    for name, arguments in parsed.calls:
        if forces_a_call(options) or name in strict:
            yield f"The call of {name!r}", arguments or "{}", tool_schemas(options).get(name, False)
    wanted, given = options.get("response_format") or {}, options.get("structured_outputs") or {}
    schema = wanted.get("json_schema", {}).get("schema") or given.get("json")
    is_json = schema or wanted.get("type") == "json_object" or given.get("json_object")
    if is_json and parsed.content.strip() and not (parsed.calls or forces_a_call(options)):
        yield "The content", parsed.content, json.loads(schema) if isinstance(schema, str) else schema or {}


def _problem(text: str, schema: Any) -> str | None:
    try:
        value = json.loads(text, strict=False)
    except ValueError as error:
        return f"is not JSON ({error}): {text[:60]!r}."
    # It takes a while to import, and most runs have no schema.
    from jsonschema import Draft202012Validator
    from referencing import Registry

    # With an empty registry, no reference is fetched.
    for fault in Draft202012Validator(schema, registry=Registry()).iter_errors(value):
        if fault.validator in (*_ENFORCED, None):
            return f"breaks its schema at {fault.json_path}: {fault.message[:200]}."
    return None
