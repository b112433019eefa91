"""Rewrites the body of an API request as a case. Whatever may change the reply is kept."""

import contextlib
import json
from typing import Any

from specparity.cases.checks import FieldError
from specparity.cases.files.located import LocatedDict
from specparity.cases.files.responses_api import translate_responses
from specparity.cases.keys import CASE_KEYS, PROMPT_KEYS, SYNONYMS, is_engine_option, mistake_in, near_miss

OPENAI_NAMES = {"custom_id": "id", "max_completion_tokens": "max_tokens"}
#: Ordinary in a request, and without effect on what is generated.
ENVELOPE = (
    *("model", "user", "store", "stream_options", "service_tier", "metadata", "safety_identifier"),
    *("prompt_cache_key", "request_id", "session_id", "priority", "return_token_ids", "keep_alive"),
    *("prompt_cache_retention", "return_tokens_as_token_ids"),
)
# Clients and logs spell these out. As options they would only keep a case from being scored.
_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(("frequency_penalty", "presence_penalty", "top_logprobs"), 0),
    **dict.fromkeys(("repetition_penalty", "length_penalty", "best_of"), 1),
    **dict.fromkeys(("echo", "use_beam_search", "include_stop_str_in_output"), False),
    **dict.fromkeys(("skip_special_tokens", "spaces_between_special_tokens"), True),
    **dict.fromkeys(("parallel_tool_calls", "include_reasoning"), True),
    "tool_choice": "auto",
    "response_format": {"type": "text"},
}


def lift(entry: LocatedDict, key: str) -> None:
    """Puts the keys of an inner object beside it."""
    if isinstance(inner := entry.get(key), LocatedDict):
        del entry[key]
        for name, value in inner.items():
            entry.add(name, value, inner.lines[name])


def rename(entry: LocatedDict, old: str, new: str, value: Any) -> None:
    if entry.get(new) not in (None, value):
        raise FieldError(f"The case has {old!r} and {new!r}. Keep only one.", old)
    del entry[old]
    entry[new], entry.lines[new] = value, entry.lines[old]


def is_responses_request(entry: LocatedDict) -> bool:
    """Datasets have an `input` too, beside an `instruction` or the answer."""
    if entry.get("input") is None or entry.keys() & {*PROMPT_KEYS, "instruction", "output"}:
        return False
    return isinstance(entry["input"], list) or bool(
        entry.keys() & {"model", "instructions", "max_output_tokens"}
    )


def is_logged(entry: LocatedDict) -> bool:
    """Every request names a model, and none has the keys that only our own cases have."""
    has_prompt = any(entry.get(key) is not None for key in ("prompt", "messages"))
    return "model" in entry and has_prompt and not entry.keys() & {"options", "wave", "schema"}


def translate_body(body: LocatedDict) -> None:
    """For what is known to have been sent to a server, where no key is a dataset's own."""
    lift(body, "extra_body")
    lift(body, "sampling_params")
    if "input" in body and "messages" not in body:
        translate_responses(body)
    names = SYNONYMS | ({} if "messages" in body else {"text": "prompt"})
    for old in [key for key in body if key in names]:
        rename(body, old, names[old], body[old])
    body.setdefault("model", "")
    known = (*CASE_KEYS, *ENVELOPE, *OPENAI_NAMES, "system")
    for key in [
        key
        for key in body
        if key not in known and not (is_engine_option(key) or mistake_in(key) or near_miss(key, known))
    ]:
        _move_to_options(body, key)


def translate_request(entry: LocatedDict) -> None:
    for old, new in OPENAI_NAMES.items():
        if entry.get(old) is not None:
            rename(entry, old, new, entry[old])
    # Engines write "no limit" and "any seed" so.
    for key in ("top_k", "max_tokens", "seed") if "model" in entry else ():
        if entry.get(key) == -1:
            del entry[key]
    if entry.get("logprobs") is True:
        entry["logprobs"] = entry.pop("top_logprobs", None) or 0
    if entry.get("logprobs") is False:
        del entry["logprobs"]
    _translate_tools(entry)
    for key in [key for key in entry if is_engine_option(key)]:
        _move_to_options(entry, key)


def _translate_tools(entry: LocatedDict) -> None:
    if entry.get("functions"):
        rename(entry, "functions", "tools", entry["functions"])
    if choice := entry.get("function_call"):
        named = {"type": "function", "function": choice} if isinstance(choice, dict) else choice
        rename(entry, "function_call", "tool_choice", named)
    # Datasets keep them as JSON text, since their schemas differ from row to row.
    if isinstance(entry.get("tools"), str):
        with contextlib.suppress(ValueError):
            entry["tools"] = json.loads(entry["tools"].strip() or "[]")
    if not isinstance(tools := entry.get("tools") or [], list) or not all(isinstance(t, dict) for t in tools):
        raise FieldError('\'tools\' must be a list like [{"type": "function", "function": {...}}].', "tools")
    if tools:
        entry["tools"] = [_as_function(tool) if "name" in tool else tool for tool in tools]
    elif entry.get("tool_choice") in ("none", "auto"):
        del entry["tool_choice"]


def _as_function(tool: dict[str, Any]) -> dict[str, Any]:
    """From the flat form of datasets, of the Responses API and of Anthropic's."""
    if tool.get("type", "function") != "function":
        return tool
    fields = {"parameters" if key == "input_schema" else key: value for key, value in tool.items()}
    return {"type": "function", "function": {key: value for key, value in fields.items() if key != "type"}}


def _move_to_options(entry: LocatedDict, key: str) -> None:
    options = entry.get("options") or {}
    if not isinstance(options, dict) or key in options:
        raise FieldError(f"The case has {key!r} beside 'options'. Keep it only under 'options'.", key)
    value = entry.pop(key)
    if value not in (None, "", [], {}, _DEFAULTS.get(key)):
        entry["options"] = options | {key: value}
