"""Recognises OpenAI-style responses, and refuses those that hold no whole output."""

from typing import Any

from specparity.backends import Generation, UsageError
from specparity.backends.completions import Json, joined_parts, read_completion, rendered

_OBJECTS = ("text_completion", "chat.completion", "chat.completion.chunk", "response")
_ENVELOPE = {"id", "object", "created", "model", "choices", "usage", "system_fingerprint"}
_ERROR_KEYS = {"error", "error_type", "type", "code", "status", "request_id"}
# What FastAPI, which most engines serve with, answers to a wrong URL.
_ROUTING_ERRORS = ({"detail": "Not Found"}, {"detail": "Method Not Allowed"})
_MALFORMED = (
    "This looks like an OpenAI-style response, but a field is missing or has the wrong type. "
    "Save the server's reply unchanged, or only its text."
)
_CUT_OFF = "The stream ends before the output does. Save it again, and wait for its last chunk."


def is_response(document: object) -> bool:
    if not isinstance(document, dict):
        return False
    if document.get("object") in _OBJECTS or _is_error(document) or _is_event(document):
        return True
    choices = document.get("choices")
    if choices == []:
        return "usage" in document or "prompt_filter_results" in document
    if not isinstance(choices, list) or not isinstance(choices[0], dict):
        return False
    first = choices[0]
    if {"finish_reason", "token_ids"} & set(first) or isinstance(
        first.get("message", first.get("delta")), dict
    ):
        return True
    # A model that writes a quiz also lists "choices" with "text".
    return "text" in first and len(choices) == 1 and set(document) <= _ENVELOPE


def read_response(documents: list[Any], *, is_stream: bool, done: bool) -> Generation:
    """`is_stream`: they came as server-sent events. `done`: the stream's end marker followed them."""
    try:
        for document in documents:
            if _is_error(document) or document.get("error"):
                raise _server_error(document)
        if _is_event(documents[0]) or documents[0].get("object") == "response":
            return _responses_api(documents)
        is_stream = is_stream or len(documents) > 1 or documents[0].get("object") == "chat.completion.chunk"
        generation = read_completion(documents)
    except (ArithmeticError, AttributeError, LookupError, TypeError, RecursionError):
        raise UsageError(_MALFORMED) from None
    counters = generation.counters
    counts = (generation.completion_tokens, *((counters.drafted, counters.accepted) if counters else ()))
    if not all(count is None or type(count) is int for count in counts):
        raise UsageError(_MALFORMED)
    if is_stream and not done and generation.finish_reason is None:
        raise UsageError(_CUT_OFF)
    return generation


def _is_error(document: Json) -> bool:
    if document.get("object") == "error" or document in _ROUTING_ERRORS:
        return True
    error = document.get("error")
    if isinstance(error, dict):
        return "message" in error and set(document) <= _ERROR_KEYS
    return bool(error) and isinstance(error, str) and set(document) <= {"error", "error_type"}


def _is_event(document: Json) -> bool:
    kind = document.get("type")
    return isinstance(kind, str) and kind.startswith("response.")


def _server_error(document: Json) -> UsageError:
    error = document.get("error") or document
    message = (error.get("message") or error.get("detail")) if isinstance(error, dict) else error
    return UsageError(
        f"This is an error from the server, not an output: {str(message or 'no reason given')[:500]!r}. "
        "Fix the request, and save its response again."
    )


def _responses_api(documents: list[Json]) -> Generation:
    """A stream's last event repeats the whole response, so the deltas are not needed."""
    for document in documents:
        if document.get("type") == "error":
            raise _server_error(document)
    responses = [document.get("response", document) for document in documents]
    ended = [r for r in responses if "output" in r and r.get("status") not in ("queued", "in_progress")]
    if not ended:
        raise UsageError(_CUT_OFF)
    if len(ended) > 1:
        raise UsageError("The file holds several responses. Save one to a file.")
    response = ended[0]
    if response.get("status") in ("failed", "cancelled"):
        raise _server_error(response)

    def items(kind: str) -> list[Json]:
        return [item for item in response["output"] if item["type"] == kind]

    text = rendered(
        reasoning="".join(
            joined_parts(item.get("content") or item.get("summary")) for item in items("reasoning")
        ),
        content="".join(joined_parts(item["content"]) for item in items("message")),
        calls=[(item["name"], item["arguments"]) for item in items("function_call")],
    )
    ending = "stop"
    if response.get("status") == "incomplete":
        reason = str((response.get("incomplete_details") or {}).get("reason", "length"))
        ending = "length" if reason == "max_output_tokens" else reason
    return Generation(text=text, finish_reason=ending)
