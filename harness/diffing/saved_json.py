"""Finds the documents in saved JSON, JSON Lines or server-sent events, and tells whose they are."""

import ast
import json
import re
from typing import Any

from specparity.backends import Generation, UsageError
from specparity.cases.files.text import split_lines, unfenced, with_unix_newlines
from specparity.diffing.saved_responses import is_response, read_response

_DECODER = json.JSONDecoder()
_SPACE = re.compile(r"\s*")
# As `curl -i` saves them.
_HTTP_HEADERS = re.compile(r"(?:HTTP/[\d.]+ \d{3}.*\n(?:.+\n)*\n)*")
_EVENT_START = re.compile(r"(?:data|event|id|retry)?:")
# Enough to know a response by, when the rest of it is missing.
_RESPONSE_START = re.compile(
    r"""(?:\[\s*)?\{\s*
      (?: "token_ids":\s*\[ | "error":\s*\{\s*"(?:message|code)"
        | [^{]*? (?: "id":\s*"(?:cmpl-|chatcmpl-|resp_) | "type":\s*"response\.
                   | "object":\s*"(?:text_completion|chat\.completion|response")
                   | "choices":\s*\[\s*\{\s*"(?:index|finish_reason|delta)" ))""",
    re.VERBOSE,
)


def read_saved_json(text: str) -> Generation | None:
    """None if the text is neither a server's response nor an output from one of our reports."""
    text = _HTTP_HEADERS.sub("", unfenced(with_unix_newlines(text)).lstrip(), count=1).strip()
    is_stream = bool(_EVENT_START.match(text))
    done = False
    if is_stream:
        text, done = _event_data(text)
    documents, complete = _documents(text)
    if len(documents) == 1 and isinstance(documents[0], list):
        documents = documents[0]

    known = bool(documents) and (is_response(documents[0]) or _is_reported_output(documents[0]))
    if not complete and (known or (not documents and _RESPONSE_START.match(text))):
        raise UsageError(
            "The response is cut off, or mixed with other output. Save it again, whole and on its own."
        )
    if not known:
        return None
    if is_response(documents[0]):
        return read_response(documents, is_stream=is_stream, done=done)
    if len(documents) > 1:
        raise UsageError(f"The file holds {len(documents)} outputs. Save one to a file.")
    return _reported_output(documents[0])


def line_of_response(text: str) -> int | None:
    """Where a response begins a line, as it does below the command in a paste from a terminal."""
    for brace in re.finditer(r"(?m)^(?:data: ?)?(?=\{)", text):
        if _RESPONSE_START.match(text, brace.end()):
            return len(split_lines(text[: brace.end()]))
    return None


def _event_data(text: str) -> tuple[str, bool]:
    """The payloads of an event stream, and whether its end marker came."""
    payloads = [line.removeprefix("data:").strip() for line in text.split("\n") if line.startswith("data:")]
    return "\n".join(payload for payload in payloads if payload != "[DONE]"), "[DONE]" in payloads


def _documents(text: str) -> tuple[list[Any], bool]:
    """The documents that the text starts with, and whether they are all of it."""
    documents: list[Any] = []
    position = 0
    try:
        if text.startswith("{'"):  # from `print(response.json())`
            return [ast.literal_eval(text)], True
        while (space := _SPACE.match(text, position)) and space.end() < len(text):
            document, position = _DECODER.raw_decode(text, space.end())
            documents.append(document)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return documents, False
    return documents, True


def _is_reported_output(document: object) -> bool:
    if not isinstance(document, dict) or "token_ids" not in document:
        return False
    ids, text = document["token_ids"], document.get("text")
    if ids is None:
        return isinstance(text, str)
    return isinstance(ids, list) and all(map(_looks_like_an_id, ids)) and isinstance(text, str | None)


def _looks_like_an_id(item: object) -> bool:
    return re.fullmatch(r"-?\d+(?:\.0)?", str(item)) is not None


def _reported_output(document: dict[str, Any]) -> Generation:
    ids, ending = document["token_ids"], document.get("finish_reason")
    if odd := [item for item in ids or () if type(item) is not int]:
        raise UsageError(
            f"token_ids holds {odd[0]!r}. Write each id in plain digits, with no quotes or point."
        )
    return Generation(
        token_ids=None if ids is None else tuple(ids),
        text=document.get("text"),
        finish_reason=ending if isinstance(ending, str) else None,
    )
