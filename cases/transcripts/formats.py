"""Writes a message as a family of models does. formats.yaml has the families."""

import functools
import json
from importlib.resources import files
from string import Template
from typing import Any, Literal

import msgspec
import regex

from specparity.cases.transcripts.messages import AssistantMessage, ToolCall, json_type

ParserKind = Literal["tool", "reasoning"]
# How most current tokenizers split text before they merge bytes. None of their tokens crosses such a split.
_WORDS = regex.compile(
    r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


class TranscriptFormat(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The strings with a `$` are for string.Template."""

    #: By backend and kind, the names of the parsers that read it.
    parsers: dict[str, dict[ParserKind, tuple[str, ...]]]
    #: Markers that are one token.
    markers: tuple[str, ...] = ()
    #: Markers that are one token, and that `skip_special_tokens` leaves out of the text.
    special: tuple[str, ...] = ()
    #: The special token that ends a reply.
    stop: str = "<|im_end|>"
    #: For a parser that counts on the real vocabulary: the ids of tokens, and words that are several.
    ids: dict[str, int] = {}
    splits: dict[str, tuple[str, ...]] = {}

    #: How the prompt ends. With reasoning on, it ends in `thinking_prompt` if there is one.
    prompt: str = "assistant\n"
    thinking_prompt: str | None = None
    #: The `chat_template_kwargs` that turn reasoning on.
    thinking: dict[str, Any] = {}

    #: $text. `preamble` is text that calls follow, and None if the format allows none.
    reasoning: str | None = None
    content: str = "$text"
    preamble: str | None = "$text"
    #: $calls, which has `between_calls` between them. That is None if a reply has one call at most.
    calls: str = "$calls"
    between_calls: str | None = ""
    #: $name, $index from 0, $number from 1, and the arguments as $json or, each by `argument`, as $arguments.
    call: str | None = None
    #: $key, $type, $is_string, and the value as $python or $value.
    argument: str = ""
    between_arguments: str = ""
    #: $value is JSON, but for a string ($text), a list ($items) and an object ($arguments) that have these.
    string: str = "$text"
    array: str | None = None
    item: str = "$value"
    mapping: str | None = None

    def prompt_for(self, message: AssistantMessage) -> str:
        return (message.reasoning and self.thinking_prompt) or self.prompt

    def can_write(self, message: AssistantMessage) -> bool:
        return not (
            (message.reasoning and self.reasoning is None)
            or (message.calls and self.call is None)
            or (message.calls and message.content and self.preamble is None)
            or (message.calls[1:] and self.between_calls is None)
        )

    def writable(self, message: AssistantMessage) -> AssistantMessage:
        """Without what it has no way to write."""
        calls = message.calls[: 0 if self.call is None else 1 if self.between_calls is None else None]
        return AssistantMessage(
            reasoning=message.reasoning if self.reasoning else "",
            content="" if calls and self.preamble is None else message.content or ("" if calls else "Done."),
            calls=calls,
        )

    def write(self, message: AssistantMessage) -> str:
        """What the model generates after `prompt_for(message)`, up to `stop`."""
        text = _fill(self.reasoning, text=message.reasoning) if message.reasoning else ""
        if message.content:
            text += _fill(self.preamble if message.calls else self.content, text=message.content)
        if message.calls:
            calls = [self._call(call, index) for index, call in enumerate(message.calls)]
            text += _fill(self.calls, calls=(self.between_calls or "").join(calls))
        return text

    def tokens(self, text: str) -> list[str]:
        """Markers and words. A real tokenizer cuts at these places too, and inside rare words."""
        markers = [*self.markers, *self.special, self.stop]
        pattern = "|".join(map(regex.escape, sorted(markers, key=len, reverse=True)))
        parts = regex.split(f"({pattern})", text)
        words = [word for part in parts for word in ([part] if part in markers else _WORDS.findall(part))]
        return [token for word in words for token in self.splits.get(word, [word])]

    def _call(self, call: ToolCall, index: int) -> str:
        return _fill(
            self.call,
            name=call.name,
            index=index,
            number=index + 1,
            json=_json(call.arguments),
            arguments=self._arguments(call.arguments),
        )

    def _arguments(self, arguments: dict[str, Any]) -> str:
        return self.between_arguments.join(
            _fill(
                self.argument,
                key=key,
                type=json_type(value),
                is_string=_json(isinstance(value, str)),
                python=_json(value) if isinstance(value, str) else repr(value),
                value=self._value(value),
            )
            for key, value in arguments.items()
        )

    def _value(self, value: Any) -> str:
        if isinstance(value, str):
            return _fill(self.string, text=value)
        if isinstance(value, list) and self.array:
            items = [_fill(self.item, value=self._value(item)) for item in value]
            return _fill(self.array, items=self.between_arguments.join(items))
        if isinstance(value, dict) and self.mapping:
            return _fill(self.mapping, arguments=self._arguments(value))
        return _json(value)


@functools.cache
def load_formats() -> dict[str, TranscriptFormat]:
    text = files(__package__).joinpath("formats.yaml").read_bytes()
    return msgspec.yaml.decode(text, type=dict[str, TranscriptFormat])


def formats_for(backend: str, kind: ParserKind, parser: str) -> dict[str, TranscriptFormat]:
    """The formats that a parser reads, the most usual first."""
    return {
        name: each
        for name, each in load_formats().items()
        if parser in each.parsers.get(backend, {}).get(kind, ())
    }


def _fill(template: str | None, **values: object) -> str:
    if template is None:
        raise ValueError("The format has no way to write this message.")
    return Template(template).substitute(values)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
