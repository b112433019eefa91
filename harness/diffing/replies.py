"""The replies of each server that `diff` reads. A new one is an entry in FORMATS."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from specparity.backends import Generation, UsageError
from specparity.backends.completions import Json, rendered
from specparity.diffing import openai_replies
from specparity.diffing.openai_replies import CUT_OFF, SEVERAL

# In OpenAI's words, so that replies of two APIs can be compared.
_ENDINGS = dict.fromkeys(("eos", "word", "end_turn", "stop_sequence", "eos_token"), "stop") | {
    "limit": "length",
    "max_tokens": "length",
    "tool_use": "tool_calls",
}


@dataclass(frozen=True)
class ReplyFormat:
    name: str
    #: Is shown the first document.
    recognises: Callable[[Json], object]
    #: Is given one whole reply, or the chunks of one stream.
    read: Callable[[list[Json]], list[Generation]]


def _by_index(read: Callable[[list[Json]], Generation]) -> Callable[[list[Json]], list[Generation]]:
    """For a stream that mixes the chunks of several outputs."""

    def read_all(chunks: list[Json]) -> list[Generation]:
        indexes = sorted({chunk.get("index") or 0 for chunk in chunks})
        return [read([chunk for chunk in chunks if (chunk.get("index") or 0) == index]) for index in indexes]

    return read_all


def _last(chunks: list[Json], has_ended: Callable[[Json], object]) -> Json:
    if any(map(has_ended, chunks[:-1])):
        raise UsageError(SEVERAL)
    if len(chunks) > 1 and not has_ended(chunks[-1]):
        raise UsageError(CUT_OFF)
    return chunks[-1]


def _ending(reason: str | None) -> str | None:
    return _ENDINGS.get(reason, reason) if reason and reason != "none" else None


def _whole(ids: list[int], count: int | None) -> tuple[int, ...] | None:
    """Servers list ids only on request, and a stream may leave out those of a character that is split."""
    return tuple(ids) if ids and count in (None, len(ids)) else None


def _llama_cpp(chunks: list[Json]) -> Generation:
    last = _last(chunks, lambda chunk: chunk.get("stop"))
    # Older releases have a flag for each.
    flagged = next((kind for kind in ("eos", "word", "limit") if last.get(f"stopped_{kind}")), None)
    count = last.get("tokens_predicted")
    return Generation(
        token_ids=_whole([token for chunk in chunks for token in chunk.get("tokens") or ()], count),
        text="".join(chunk["content"] for chunk in chunks),
        finish_reason=_ending(last.get("stop_type") or flagged or ("stop" if last.get("stop") else None)),
        completion_tokens=count,
    )


def _sglang(chunks: list[Json]) -> Generation:
    last = _last(chunks, lambda chunk: chunk["meta_info"].get("finish_reason"))
    meta = last["meta_info"]
    count, ending = meta.get("completion_tokens"), meta.get("finish_reason")
    # Each chunk has all the output so far, or only what is new: that depends on the release and a flag.
    texts = [chunk["text"] for chunk in chunks if chunk.get("text")]
    grows = len(set(texts)) > 1 and all(b.startswith(a) or a.startswith(b) for a, b in pairwise(texts))
    ids = last.get("output_ids") or [entry[1] for entry in meta.get("output_token_logprobs") or ()]
    if len(ids) < (count or 0):
        ids = [token for chunk in chunks for token in chunk.get("output_ids") or ()]
    return Generation(
        # Some releases put the prompt's last ids first.
        token_ids=_whole(ids[-(count or 0) :], count),
        text=(texts[-1] if grows else "".join(texts)) if "text" in last else None,
        finish_reason=ending["type"] if isinstance(ending, dict) else ending,
        completion_tokens=count,
    )


def _ollama(chunks: list[Json]) -> Generation:
    last = _last(chunks, lambda chunk: chunk.get("done"))
    parts = [chunk.get("message") or chunk for chunk in chunks]
    calls = [call["function"] for part in parts for call in part.get("tool_calls") or ()]
    text = rendered(
        reasoning="".join(part.get("thinking") or "" for part in parts),
        content="".join(part.get("content") or part.get("response") or "" for part in parts),
        calls=[(call["name"], json.dumps(call["arguments"], ensure_ascii=False)) for call in calls],
    )
    ending = last.get("done_reason") or ("stop" if last["done"] else None)
    return Generation(text=text, finish_reason=ending, completion_tokens=last.get("eval_count"))


def _anthropic(events: list[Json]) -> list[Generation]:
    starts = [
        event.get("message", event) for event in events if event["type"] in ("message", "message_start")
    ]
    if len(starts) != 1:
        raise UsageError(SEVERAL if starts else "The stream's first event is missing. Save it again, whole.")
    message = starts[0]
    blocks = dict(enumerate(map(dict, message.get("content") or ())))
    for event in events:
        if event["type"] == "content_block_start":
            blocks[event["index"]] = dict(event["content_block"])
        elif event["type"] == "content_block_delta":
            block = blocks[event["index"]]
            for key in event["delta"].keys() & {"text", "thinking", "partial_json"}:
                block[key] = (block.get(key) or "") + (event["delta"][key] or "")
        elif event["type"] == "message_delta":
            message = message | event["delta"] | {"usage": event.get("usage")}
    text = rendered(
        reasoning="".join(block.get("thinking") or "" for block in blocks.values()),
        content="".join(block.get("text") or "" for block in blocks.values()),
        calls=[
            (block["name"], block.get("partial_json") or json.dumps(block["input"], ensure_ascii=False))
            for block in blocks.values()
            if block["type"].endswith("tool_use")
        ],
    )
    count = (message.get("usage") or {}).get("output_tokens")
    return [Generation(text=text, finish_reason=_ending(message.get("stop_reason")), completion_tokens=count)]


def _is_anthropic(document: Json) -> bool:
    if document.get("type") == "message":
        return document.get("role") == "assistant" and isinstance(document.get("content"), list)
    return bool(re.fullmatch(r"(message|content_block)_(start|delta|stop)|ping", str(document.get("type"))))


def _reported(documents: list[Json]) -> list[Generation]:
    if len(documents) > 1:
        raise UsageError(
            f"The file holds {len(documents)} outputs. Save one to a file, or a JSON list of them."
        )
    ids, text, ending = (documents[0].get(key) for key in ("token_ids", "text", "finish_reason"))
    if odd := [item for item in ids or () if type(item) is not int]:
        raise UsageError(
            f"token_ids holds {odd[0]!r}. Write each id in plain digits, with no quotes or point."
        )
    ending = ending if isinstance(ending, str) else None
    return [Generation(token_ids=None if ids is None else tuple(ids), text=text, finish_reason=ending)]


def _is_reported(document: Json) -> bool:
    ids: Any = document.get("token_ids", False)
    if ids is None:
        return isinstance(document.get("text"), str)
    return isinstance(ids, list) and all(re.fullmatch(r"-?\d+(?:\.0)?", str(item)) for item in ids)


_LLAMA_CPP_KEYS = {"tokens_predicted", "stop_type", "id_slot", "slot_id", "timings", "generation_settings"}

FORMATS = (
    ReplyFormat("OpenAI-style completion", openai_replies.is_completion, openai_replies.read_choices),
    ReplyFormat("Responses API reply", openai_replies.is_responses_api, openai_replies.read_responses_api),
    ReplyFormat("Anthropic-style message", _is_anthropic, _anthropic),
    ReplyFormat(
        "SGLang /generate reply",
        lambda reply: "meta_info" in reply and reply.keys() & {"text", "output_ids"},
        _by_index(_sglang),
    ),
    ReplyFormat(
        "llama.cpp /completion reply",
        lambda reply: (
            "content" in reply and (reply.keys() & _LLAMA_CPP_KEYS or {"tokens", "stop"} <= set(reply))
        ),
        _by_index(_llama_cpp),
    ),
    ReplyFormat(
        "Ollama reply",
        lambda reply: {"done", "model"} <= set(reply) and reply.keys() & {"response", "message"},
        _by_index(_ollama),
    ),
    ReplyFormat("token_ids and text", _is_reported, _reported),
)
