"""The snippet for a parser's fault. It calls the parser as parsers.py does, and reads one part of a reply."""

from typing import Any

from ..parsing.snippet import body_of, parser_snippet
from ..parsing.standalone import Steps
from ..snippets import Snippet
from ..snippets.filling import Code, fill
from ..standalone import FILLED_IN, Json

BODY = PARSERS = OPTIONS = PROMPT = STOP = SPECIAL = PART = FIELD = FILLED_IN


def _stream(tokenizer: Any, vocab: Json) -> None:
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.parser.parser_manager import ParserManager

    def stream(steps: Steps) -> Any:
        request = ChatCompletionRequest(messages=[], stream=True, **BODY)
        parser_class = ParserManager.get_parser(**PARSERS)
        parser = parser_class(tokenizer, request.tools, **OPTIONS)
        request = parser.adjust_request(request)
        if SPECIAL:
            special = SPECIAL
            hidden = [STOP, *special] if request.skip_special_tokens else [STOP]
        prompt, deltas = [vocab[token] for token in PROMPT], []
        for step in steps:
            if SPECIAL:
                text = "".join(token for token in step if token not in hidden)
            else:
                text = "".join(step).removesuffix(STOP)
            ids = [vocab[token] for token in step]
            deltas.append(parser.parse_delta(text, ids, request, prompt, finished=step is steps[-1]))
        if PART in ("content", "reasoning"):
            return "".join(delta.FIELD or "" for delta in deltas if delta).strip()
        elif PART == "error":
            return [delta.model_dump(exclude_none=True) for delta in deltas if delta]
        else:
            calls = [call.function for delta in deltas if delta for call in delta.tool_calls]
            if PART == "calls":
                return [call.name for call in calls if call and call.name]
            else:
                return "".join(call.arguments or "" for call in calls if call).replace(" ", "")


def snippet(request: Json, steps: Steps, part: str) -> Snippet:
    tool, reasoning = request["tool_parser"], request["reasoning_parser"]
    parsers = {"tool_parser_name": tool, "enable_auto_tools": True} if tool else {}
    options = request["body"].get("chat_template_kwargs")
    code = fill(
        _stream,
        BODY=body_of(request),
        PARSERS=parsers | ({"reasoning_parser_name": reasoning} if reasoning else {}),
        OPTIONS={"chat_template_kwargs": options} if options else {},
        PROMPT=request["prompt"],
        STOP=request["stop"],
        SPECIAL=[token for token in request["special"] if any(token in step for step in steps)],
        PART=part,
        FIELD=Code("content" if part == "content" else "reasoning"),
    )
    return parser_snippet(request, steps, code)
