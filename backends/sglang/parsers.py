"""Calls SGLang's parsers as its streaming chat endpoint does. A bundle's repro.py has a copy."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from ..parsing.standalone import MESSAGES, Steps, Stream, make_tokenizer, text_of
from ..standalone import Json


def parser_names() -> dict[str, list[str]]:
    from sglang.srt.function_call.function_call_parser import FunctionCallParser
    from sglang.srt.parser.reasoning_parser import ReasoningParser

    if not hasattr(FunctionCallParser, "parse_stream_segments"):
        raise RuntimeError("this release has no FunctionCallParser.parse_stream_segments")
    return {
        "tool": list(FunctionCallParser.ToolCallParserEnum),
        "reasoning": list(ReasoningParser.DetectorMap),
    }


def open_stream(request: Json, tokens: Sequence[str]) -> Stream:
    from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest
    from sglang.srt.function_call.function_call_parser import FunctionCallParser
    from sglang.srt.parser.reasoning_parser import ReasoningParser

    tokenizer = make_tokenizer(request, tokens)
    chat = ChatCompletionRequest(model="model", messages=MESSAGES, stream=True, **request["body"])
    tool_name, reasoning_name = request["tool_parser"], request["reasoning_parser"]
    stopped = {"type": "stop", "matched": tokenizer.eos_token_id}

    def make_parsers() -> tuple[Any, Any]:
        # A transcript for a reasoning parser is of a request that has reasoning on.
        reasoning = reasoning_name and ReasoningParser(
            reasoning_name, True, True, chat, tokenizer=tokenizer, tool_call_parser_active=bool(tool_name)
        )
        return reasoning, tool_name and FunctionCallParser(chat.tools, tool_name, tokenizer=tokenizer)

    def stream(steps: Steps) -> Iterator[Json]:
        reasoning, tools = make_parsers()
        for number, step in enumerate(steps, 1):
            # The server keeps special tokens for any request whose parsers read them.
            text, finished = text_of(step, request, skip_special_tokens=False), number == len(steps)
            if reasoning:
                parts = [
                    reasoning.parse_stream_chunk(text),
                    *([reasoning.parse_stream_end()] if finished else []),
                ]
                yield {"reasoning": "".join(thought or "" for thought, _ in parts)}
                text = "".join(rest or "" for _, rest in parts)
            if not tools:
                yield {"content": text}
                continue
            segments = tools.parse_stream_segments(
                text, finished=finished, finish_reason=stopped if finished else None
            )
            for content, calls in segments:
                yield {"content": content}
                yield from (_call_delta(call.tool_index, call.name, call.parameters) for call in calls)
        if tools:
            yield from _unsent_arguments(tools.detector)

    make_parsers()
    return stream


def _call_delta(index: int, name: str | None, arguments: str) -> Json:
    return {"tool_calls": [{"index": index, "function": {"name": name, "arguments": arguments}}]}


def _unsent_arguments(detector: Any) -> Iterator[Json]:
    """At the end of a stream, the server sends what the last call's arguments still lack."""
    calls, sent = getattr(detector, "prev_tool_call_arr", []), getattr(detector, "streamed_args_for_tool", [])
    last = len(calls) - 1
    if 0 <= last < len(sent) and last not in getattr(detector, "incomplete_tool_call_indices", ()):
        arguments = calls[last].get("arguments", {})
        whole = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        if whole.startswith(sent[last]) and whole != sent[last]:
            yield _call_delta(last, None, whole[len(sent[last]) :])
