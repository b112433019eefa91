"""The snippet for a parser's fault. It calls the parser as parsers.py does, and reads one part of a reply."""

from typing import Any

from ..parsing.snippet import body_of, parser_snippet
from ..parsing.standalone import Steps
from ..snippets import Snippet
from ..snippets.filling import fill
from ..standalone import FILLED_IN, Json

BODY = TOOL = REASONING = OPTIONS = STOP = PART = FILLED_IN


def _stream(tokenizer: Any) -> None:
    from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest
    from sglang.srt.function_call.function_call_parser import FunctionCallParser
    from sglang.srt.parser.reasoning_parser import ReasoningParser

    def stream(steps: Steps) -> Any:
        request = ChatCompletionRequest(messages=[{"role": "user", "content": "Hello"}], **BODY)
        if REASONING:
            reasoning = ReasoningParser(REASONING, True, True, request, tokenizer=tokenizer, **OPTIONS)
        if TOOL:
            parser = FunctionCallParser(request.tools, TOOL, tokenizer=tokenizer)
            stopped = {"type": "stop", "matched": tokenizer.eos_token_id}
        found: list[Any] = []
        for step in steps:
            text, last = "".join(step).removesuffix(STOP), step is steps[-1]
            if REASONING:
                parts = [reasoning.parse_stream_chunk(text)] + (
                    [reasoning.parse_stream_end()] if last else []
                )
                if PART == "reasoning":
                    found += [thought or "" for thought, _ in parts]
                else:
                    text = "".join(rest or "" for _, rest in parts)
            if TOOL and PART != "reasoning":
                reason = stopped if last else None
                for content, calls in parser.parse_stream_segments(text, finished=last, finish_reason=reason):
                    if PART == "calls":
                        found += [call.name for call in calls if call.name]
                    elif PART == "arguments":
                        found += [call.parameters.replace(" ", "") for call in calls if call.parameters]
                    else:
                        found.append(content)
            elif PART != "reasoning":
                found.append(text)
        return found if PART in ("calls", "error") else "".join(found).strip()


def snippet(request: Json, steps: Steps, part: str) -> Snippet:
    code = fill(
        _stream,
        BODY=body_of(request),
        TOOL=request["tool_parser"],
        REASONING=request["reasoning_parser"],
        OPTIONS={"tool_call_parser_active": True} if request["tool_parser"] else {},
        STOP=request["stop"],
        PART=part,
    )
    return parser_snippet(request, steps, code)
