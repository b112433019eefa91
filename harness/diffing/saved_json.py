"""Finds the documents in saved JSON, JSON Lines, server-sent events or printed Python, and reads them."""

import ast
import json
import re
from dataclasses import dataclass
from typing import Any

from specparity.backends import Generation, UsageError
from specparity.cases.files.text import unfenced, with_unix_newlines
from specparity.diffing.openai_replies import CUT_OFF, is_error, server_error
from specparity.diffing.replies import FORMATS, ReplyFormat

_DECODER = json.JSONDecoder()
_SPACE = re.compile(r"\s*")
# A curl command as a terminal shows it, its progress meter, and the headers that `curl -i` saves.
_PREAMBLE = re.compile(
    r"(?:(?:.{0,80}[$>] )?curl(?:\.exe)? (?:'[^']*'|\\\n|[^'\n])*\n\s*)?"
    r"(?:% Total .*\n.*Dload .*\n(?:[ \d].*:.*\n)*\s*)?"
    r"(?:HTTP/[\d.]+ \d{3}.*\n(?:.+\n)*\n)*"
)
_EVENT_START = re.compile(r"(?:data|event|id|retry)?:")
_PYTHON_START = re.compile(r"(?:\[\s*)?(?:\{\s*'|[A-Z]\w+\(\s*\w+=)")
# Enough to know a reply by, when the rest of it is missing.
_REPLY_START = re.compile(
    r"""(?:\[\s*)?\{\s*
      (?: "token_ids":\s*\[ | "error":\s*\{\s*"(?:message|code)"
        | [^{]{0,99999}?
          (?: "id":\s*"(?:cmpl-|chatcmpl-|resp_|msg_) | "type":\s*"(?:response\.|message_start)
            | "object":\s*"(?:text_completion|chat\.completion|response")
            | "(?:meta_info|id_slot|tokens_predicted|done_reason)":
            | "choices":\s*\[\s*\{\s*"(?:index|finish_reason|delta)" ))""",
    re.VERBOSE,
)
# What a server puts around an output, and a model seldom puts in its own JSON.
_ENVELOPE_KEY = re.compile(
    r"(?i)(?:request|req|trace|response|completion|generation)_?id|(?:finish|stop|done)_?reason|usage(?:_?metadata)?"
    r"|\w*(?:latency|elapsed)\w*|timings|(?:completion|prompt|output|generated)_?(?:tokens|text|ids)|text_output"
)
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, RecursionError)


@dataclass(frozen=True)
class Documents:
    items: list[Any]
    #: Whether they are all of the text.
    complete: bool
    is_stream: bool
    #: Whether the stream's end marker came.
    done: bool
    #: Less what a terminal put before them.
    text: str

    @property
    def has_envelope(self) -> bool:
        """Whether they come from a server or a program, and not from the model."""
        objects = [item for item in _members(self.items) if isinstance(item, dict)]
        objects += [
            inner for item in objects for inner in _members([*item.values()]) if isinstance(inner, dict)
        ]
        return any(_ENVELOPE_KEY.fullmatch(str(key)) for item in objects for key in item) or any(
            "model" in item and item.keys() & {"created", "created_at", "timestamp"} for item in objects
        )


def find_documents(text: str) -> Documents:
    text = _PREAMBLE.sub("", unfenced(with_unix_newlines(text)).lstrip(), count=1).strip()
    is_stream, done = bool(_EVENT_START.match(text)), False
    if is_stream:
        payloads = [line[len("data:") :].strip() for line in text.split("\n") if line.startswith("data:")]
        text, done = "\n".join(payload for payload in payloads if payload != "[DONE]"), "[DONE]" in payloads
    items: list[Any] = []
    position = 0
    try:
        if _PYTHON_START.match(text):
            return Documents([_printed(line) for line in ast.parse(text).body], True, is_stream, done, text)
        while (space := _SPACE.match(text, position)) and space.end() < len(text):
            item, position = _DECODER.raw_decode(text, space.end())
            items.append(item)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return Documents(items, False, is_stream, done, text)
    return Documents(items, True, is_stream, done, text)


def read_reply(documents: Documents) -> tuple[str, list[Generation]] | None:
    """The format's name and the outputs. None if it is no reply that we know."""
    items = _members(documents.items)
    first = items[0] if items and isinstance(items[0], dict) else {}
    format = next((format for format in FORMATS if format.recognises(first)), None)
    if format or is_error(first):
        for item in items:
            if isinstance(item, dict) and (is_error(item) or item.get("error")):
                raise server_error(item)
    if not documents.complete and (format or (not items and _REPLY_START.match(documents.text))):
        raise UsageError(
            "The reply is not valid JSON: it is cut off, edited, or mixed with other output. Save it again."
        )
    if format is None:
        return None
    try:
        outputs, is_stream = _read(format, documents, items)
        if all(map(_is_well_typed, outputs)):
            return f"{format.name}, streamed" if is_stream else format.name, outputs
    except _MALFORMED:
        pass
    raise UsageError(
        f"This looks like a reply ({format.name}), but a field is missing or has the wrong type. "
        "Save the server's reply unchanged, or only its text."
    )


def has_yaml_envelope(text: str) -> bool:
    return any(map(_ENVELOPE_KEY.fullmatch, re.findall(r"(?m)^[ -]{0,4}(\w{1,40}):", text)))


def line_of_reply(text: str) -> int | None:
    """Where a reply begins a line, as it does amid other output in a paste from a terminal."""
    for brace in re.finditer(r"(?m)^(?:data: ?)?(?=\[?\{)", text):
        if _REPLY_START.match(text, brace.end()):
            return text.count("\n", 0, brace.end()) + 1
    return None


def _read(format: ReplyFormat, documents: Documents, items: list[Any]) -> tuple[list[Generation], bool]:
    first = items[0]
    is_chunk = first.get("object") == "chat.completion.chunk" or first.get("type") == "message_start"
    is_chunk = is_chunk or first.get("done") is False or first.get("stop") is False
    # A JSON list holds the replies to a batch, unless it holds the chunks of a stream.
    if items is not documents.items and not is_chunk and not {"choices", "type"} & first.keys():
        return [output for item in items for output in format.read([item])], False
    outputs, is_stream = format.read(items), documents.is_stream or is_chunk or len(items) > 1
    if is_stream and not documents.done and any(output.finish_reason is None for output in outputs):
        raise UsageError(CUT_OFF)
    return outputs, is_stream


def _members(items: list[Any]) -> list[Any]:
    if not any(isinstance(item, list) for item in items):
        return items
    return [member for item in items for member in (item if isinstance(item, list) else [item])]


def _is_well_typed(output: Generation) -> bool:
    counts = (output.counters.drafted, output.counters.accepted) if output.counters else ()
    return (
        (output.text, output.token_ids) != (None, None)
        and all(isinstance(text, str | None) for text in (output.text, output.finish_reason))
        and all(type(n) is int for n in (output.completion_tokens or 0, *counts, *(output.token_ids or ())))
    )


def _printed(node: ast.AST) -> Any:
    """A Python literal, in which an SDK's objects, such as ChatCompletion(id=...), stand for dicts."""
    match node:
        case ast.Expr(value):
            return _printed(value)
        case ast.Call(args=[], keywords=keywords):
            return {keyword.arg: _printed(keyword.value) for keyword in keywords}
        case ast.List(members):
            return list(map(_printed, members))
        case ast.expr():
            return ast.literal_eval(node)
    raise ValueError(node)
