"""A message as one setup's parsers get it: the request, the model's tokens, and the right reply."""

import json
from itertools import product
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from specparity.cases.transcripts.formats import TranscriptFormat, formats_for
from specparity.cases.transcripts.messages import AssistantMessage, ToolCall, tools_for

#: How many tokens each step has.
Cut = tuple[Annotated[int, msgspec.Meta(ge=1)], ...]
Token = Annotated[str, msgspec.Meta(min_length=1)]
# A request has tools whether or not the model calls one.
_UNUSED_TOOL = ToolCall("get_time", {})


class ParserSetup(msgspec.Struct, frozen=True):
    """The values of --tool-call-parser and --reasoning-parser."""

    tool_parser: str | None = None
    reasoning_parser: str | None = None

    def __str__(self) -> str:
        names = {"tool": self.tool_parser, "reasoning": self.reasoning_parser}
        return "+".join(f"{kind}/{name}" for kind, name in names.items() if name)


class ParserRequest(ParserSetup, frozen=True, kw_only=True):
    """All that a parser knows before the first token. The format's keys of these names say what they are."""

    body: dict[str, Any]
    prompt: tuple[Token, ...]
    markers: tuple[Token, ...]
    special: tuple[Token, ...]
    stop: Token
    ids: dict[Token, int]


class ReceivedCall(msgspec.Struct, frozen=True):
    name: str
    arguments: str


class ReceivedReply(msgspec.Struct, frozen=True, kw_only=True):
    """What a client has when a stream ends."""

    reasoning: str
    content: str
    calls: tuple[ReceivedCall, ...]
    error: str = ""

    def __str__(self) -> str:
        texts = {"reasoning": self.reasoning.strip(), "content": self.content.strip()}
        parts = [f'{name} "{text}"' for name, text in texts.items() if text]
        parts += [f"{call.name}({call.arguments})" for call in self.calls]
        return ", ".join([*parts, self.error] if self.error else parts) or "nothing"


class Transcript(msgspec.Struct, frozen=True, kw_only=True):
    request: ParserRequest
    #: The last is `request.stop`.
    tokens: tuple[Token, ...]
    right: ReceivedReply

    @property
    def setup(self) -> ParserSetup:
        return ParserSetup(self.request.tool_parser, self.request.reasoning_parser)


class CutTranscript(Transcript, frozen=True, kw_only=True):
    cut: Cut

    def __post_init__(self) -> None:
        if not self.cut or sum(self.cut) != len(self.tokens):
            raise ValueError("the steps of `cut` do not add up to the tokens")

    def steps(self) -> list[list[str]]:
        tokens = iter(self.tokens)
        return [[next(tokens) for _ in range(length)] for length in self.cut]


def make_transcript(setup: ParserSetup, form: TranscriptFormat, message: AssistantMessage) -> Transcript:
    body: dict[str, Any] = {"chat_template_kwargs": form.thinking} if message.reasoning else {}
    if setup.tool_parser:
        body |= {"tools": tools_for(message.calls or [_UNUSED_TOOL]), "tool_choice": "auto"}
    request = ParserRequest(
        setup.tool_parser,
        setup.reasoning_parser,
        body=body,
        prompt=tuple(form.tokens(form.prompt_for(message))),
        markers=form.markers,
        special=form.special,
        stop=form.stop,
        ids=form.ids,
    )
    calls = tuple(ReceivedCall(c.name, json.dumps(c.arguments, ensure_ascii=False)) for c in message.calls)
    return Transcript(
        request=request,
        tokens=(*form.tokens(form.write(message)), form.stop),
        right=ReceivedReply(reasoning=message.reasoning, content=message.content, calls=calls),
    )


def formats_of(backend: str, setup: ParserSetup) -> list[TranscriptFormat]:
    of_tool = formats_for(backend, "tool", setup.tool_parser or "")
    of_reasoning = formats_for(backend, "reasoning", setup.reasoning_parser or "")
    if not (setup.tool_parser and setup.reasoning_parser):
        return [*of_tool.values(), *of_reasoning.values()]
    shared = [form for name, form in of_tool.items() if name in of_reasoning]
    return shared or [_mixed(*pair) for pair in product(of_tool.values(), of_reasoning.values())][:1]


def _mixed(calls: TranscriptFormat, reasoning: TranscriptFormat) -> TranscriptFormat:
    """As of a model that was distilled from another family's reasoning."""
    return replace(
        calls,
        markers=(*calls.markers, *reasoning.markers),
        special=(*calls.special, *reasoning.special),
        ids=reasoning.ids,
        splits=reasoning.splits,
        thinking_prompt=reasoning.thinking_prompt or reasoning.prompt,
        thinking=reasoning.thinking,
        reasoning=reasoning.reasoning,
    )
