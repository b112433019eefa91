"""OpenAI-style replies, and the errors that any server sends in a reply's place."""

from specparity.backends import Generation, UsageError
from specparity.backends.completions import Json, joined_parts, read_completion, rendered

_OBJECTS = ("text_completion", "chat.completion", "chat.completion.chunk")
_ENVELOPE = {"id", "object", "created", "model", "choices", "usage", "system_fingerprint"}
_ERROR_KEYS = {"error", "error_type", "type", "code", "status", "request_id"}
# What FastAPI, which most engines serve with, answers to a wrong URL.
_ROUTING_ERRORS = ({"detail": "Not Found"}, {"detail": "Method Not Allowed"})
SEVERAL = "The file holds several responses. Save one to a file."
CUT_OFF = "The stream ends before the output does. Save it again, and wait for its last chunk."


def is_completion(document: Json) -> bool:
    if document.get("object") in _OBJECTS:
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


def read_choices(documents: list[Json]) -> list[Generation]:
    """One output for each choice."""
    chunks = [
        chunk | {"choices": [{"index": place} | choice for place, choice in enumerate(chunk["choices"])]}
        for chunk in documents
    ]
    indexes = sorted({choice["index"] for chunk in chunks for choice in chunk["choices"]})
    if len(indexes) < 2:
        return [read_completion(chunks)]
    # The usage is that of all choices together, so it is left out.
    return [
        read_completion(
            [{"choices": [c]} for chunk in chunks for c in chunk["choices"] if c["index"] == index]
        )
        for index in indexes
    ]


def is_responses_api(document: Json) -> bool:
    return document.get("object") == "response" or str(document.get("type")).startswith("response.")


def is_error(document: Json) -> bool:
    if document.get("object") == "error" or document in _ROUTING_ERRORS:
        return True
    if document.get("type") == "error" and document.keys() & {"sequence_number", "param"}:
        return True
    error = document.get("error")
    if isinstance(error, dict):
        return "message" in error and set(document) <= _ERROR_KEYS
    return bool(error) and isinstance(error, str) and set(document) <= {"error", "error_type"}


def server_error(document: Json) -> UsageError:
    error = document.get("error") or document
    message = (error.get("message") or error.get("detail")) if isinstance(error, dict) else error
    return UsageError(
        f"This is an error from the server, not an output: {str(message or 'no reason given')[:500]!r}. "
        "Fix the request, and save its response again."
    )


def read_responses_api(documents: list[Json]) -> list[Generation]:
    """A stream's last event repeats the whole response, so the deltas are not needed."""
    responses = [document.get("response", document) for document in documents]
    ended = [r for r in responses if "output" in r and r.get("status") not in ("queued", "in_progress")]
    if not ended:
        raise UsageError(CUT_OFF)
    if len(ended) > 1:
        raise UsageError(SEVERAL)
    response = ended[0]
    if response.get("status") in ("failed", "cancelled"):
        raise server_error(response)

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
    return [Generation(text=text, finish_reason=ending)]
