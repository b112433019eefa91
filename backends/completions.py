"""Joins the chunks of a text or chat completion. A whole response is a stream of one chunk."""

import json
import re
from collections.abc import Iterable
from typing import Any

from .errors import UsageError
from .values import Counters, Generation, ParsedReply
from .vllm.counters import per_request_counters

Json = dict[str, Any]

_SPELT_ID = re.compile(r"token_id:(-?[0-9]{1,10})")


def read_completion(chunks: list[Json]) -> Generation:
    """Parsed reasoning and tool calls are rendered into the text, so that comparing it compares them."""
    choices = _choices(chunks)
    messages = [choice.get("message") or choice.get("delta") or {} for choice in choices]
    usage = chunks[-1].get("usage") or {}
    parsed = ParsedReply(
        reasoning="".join(part.get("reasoning_content") or part.get("reasoning") or "" for part in messages),
        content="".join(map(_content, choices, messages)),
        calls=tuple(_tool_calls(messages)),
        reasoning_tokens=(usage.get("completion_tokens_details") or {}).get("reasoning_tokens"),
        longest_chunk=max(len(choice.get("token_ids") or ()) for choice in choices),
    )
    text = rendered(parsed.reasoning, parsed.content, parsed.calls)
    tokens = [token for choice in choices for token in _logprob_tokens(choice)]
    ids = _listed_ids(choices, messages)
    if ids is None and tokens and all(map(_SPELT_ID.fullmatch, tokens)):
        ids = tuple(int(token.removeprefix("token_id:")) for token in tokens)
    has_text = any(choice.keys() & {"text", "message", "delta"} for choice in choices)
    if ids is None and not has_text:
        raise UsageError("The response has neither text nor token ids. Save the reply unchanged.")
    # Servers spell a token that is part of a character in ways that do not add up to the text.
    spelt_out = ids and text and len(tokens) == len(ids) and "".join(tokens).startswith(text)
    endings = [str(choice["finish_reason"]) for choice in choices if choice.get("finish_reason")]
    return Generation(
        token_ids=ids,
        text=text if has_text else None,
        pieces=tuple(tokens) if spelt_out else None,
        finish_reason=endings[-1] if endings else None,
        completion_tokens=usage.get("completion_tokens"),
        parsed=parsed if parsed.reasoning or parsed.calls else None,
        counters=_counters(chunks[-1]),
    )


def _choices(chunks: list[Json]) -> list[Json]:
    """The parts of the one output that the chunks hold."""
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    if not choices:
        raise UsageError("The response has no choices. Send the request again, and save the whole reply.")
    if any(len(chunk["choices"]) > 1 for chunk in chunks) or len({c.get("index", 0) for c in choices}) > 1:
        raise UsageError("The response has several choices. Ask with one prompt and n=1, or keep one choice.")
    ended = False
    for choice in choices:
        if ended and ("message" in choice or _content(choice, choice.get("delta") or {})):
            raise UsageError("The file holds several responses. Save one to a file.")
        ended = ended or "message" in choice or bool(choice.get("finish_reason"))
    return choices


def _content(choice: Json, message: Json) -> str:
    return joined_parts(choice.get("text") or message.get("content") or message.get("refusal"))


def joined_parts(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or part.get("refusal") or "" for part in content or ())


def _tool_calls(messages: list[Json]) -> Iterable[tuple[str, str]]:
    calls: dict[int, tuple[str, str]] = {}
    for message in messages:
        older_form = [{"function": message["function_call"]}] if message.get("function_call") else []
        for position, call in enumerate(message.get("tool_calls") or older_form):
            index = position if call.get("index") is None else call["index"]
            function = call.get("function") or {}
            name, arguments = calls.get(index, ("", ""))
            more = function.get("arguments")
            more = json.dumps(more, ensure_ascii=False) if isinstance(more, dict) else more or ""
            calls[index] = name or function.get("name") or "", arguments + more
    return calls.values()


def rendered(reasoning: str, content: str, calls: Iterable[tuple[str, str]]) -> str:
    """Call ids are random, so they are left out. The tags are not <think>, or a parser that stopped
    parsing would give the same text.
    """
    answer = content + "".join(f"<tool_call>{name}({arguments})</tool_call>" for name, arguments in calls)
    if not reasoning:
        return answer
    # Left open when nothing follows, so that an output that ends early stays a prefix of a longer one.
    return f"<reasoning>{reasoning}</reasoning>{answer}" if answer else f"<reasoning>{reasoning}"


def _listed_ids(choices: list[Json], messages: list[Json]) -> tuple[int, ...] | None:
    lists = [choice.get("token_ids") for choice in choices]
    if all(ids is None for ids in lists):
        return None
    if any(ids is None and _content(c, m) for ids, c, m in zip(lists, choices, messages, strict=True)):
        return None
    joined = tuple(token_id for ids in lists for token_id in ids or ())
    if not all(type(token_id) is int for token_id in joined):
        raise UsageError("The response's 'token_ids' are not all integers. Save the reply unchanged.")
    return joined


def _logprob_tokens(choice: Json) -> list[str]:
    logprobs = choice.get("logprobs") or {}
    return logprobs.get("tokens") or [entry["token"] for entry in logprobs.get("content") or ()]


def _counters(last_chunk: Json) -> Counters | None:
    match last_chunk:
        case {"metrics": {"speculative_decoding": {"num_draft_tokens": int()} as summary}}:
            return per_request_counters(summary)
        case {"timings": {"draft_n": int(drafted), "draft_n_accepted": int(accepted)}}:
            return Counters(drafted=drafted, accepted=accepted)
    return None
