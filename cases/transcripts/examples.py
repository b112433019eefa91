"""The messages that parsers are tested on: a few fixed ones, a strategy for more, and simpler ones."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hypothesis import strategies as st
from msgspec.structs import replace

from specparity.cases.transcripts.cuts import LONGEST_STEP
from specparity.cases.transcripts.messages import AssistantMessage, ToolCall

_THOUGHT = "They ask about Lima, so I check"
_LIMA, _OSLO = ToolCall("search", {"query": "Lima"}), ToolCall("search", {"query": "Oslo"})
FIXED_MESSAGES = (
    AssistantMessage(reasoning=_THOUGHT, content="It is warm there, and dry."),
    AssistantMessage(reasoning=_THOUGHT, calls=(ToolCall("get_weather", {"city": "Lima", "days": 5}),)),
    AssistantMessage(reasoning=_THOUGHT, content="Let me look.", calls=(_LIMA,)),
)
#: What follows the first call concerns only the tool parser, so a pair of parsers is spared these.
SEVERAL_CALLS = (
    AssistantMessage(calls=(_LIMA, _OSLO)),
    AssistantMessage(calls=(ToolCall("get_time", {}), _LIMA, ToolCall("get_time", {}))),
)

# None begins or ends with whitespace, or holds a "<". Many formats have no way to write those.
_WORDS = (
    "Lima",
    "rain",
    "Zürich",
    "東京",
    "it's",
    "3.5",
    "(soon)",
    "a, b",
    "end.",
    "one\ntwo",
    '"this"',
    "x{1}",
)
_TEXTS = st.lists(st.sampled_from(_WORDS), max_size=4).map(lambda words: " ".join(["See", *words]))
_NUMBERS = st.sampled_from((0, 7, -2, 2024))
# A key always has one type, since calls of one tool share its schema.
_ARGUMENTS = {
    "query": _TEXTS,
    "note": _TEXTS,
    "limit": _NUMBERS,
    "scale": st.sampled_from((0.5, 12.25)),
    "exact": st.booleans(),
    "tags": st.lists(_TEXTS, min_size=1, max_size=2),
    "span": st.fixed_dictionaries({"start": _NUMBERS, "end": _NUMBERS}),
}
_CALLS = st.builds(
    ToolCall,
    st.sampled_from(("search", "get_time", "read_file")),
    st.lists(st.sampled_from(list(_ARGUMENTS)), max_size=3, unique=True).flatmap(
        lambda keys: st.fixed_dictionaries({key: _ARGUMENTS[key] for key in keys})
    ),
)
_MESSAGES = st.builds(
    AssistantMessage,
    reasoning=_TEXTS,
    content=st.just("") | _TEXTS,
    calls=st.lists(_CALLS, min_size=1, max_size=3).map(tuple),
)
# The longest is drawn first, as a deployment fixes k.
_STEP_LENGTHS = st.sampled_from(range(2, LONGEST_STEP + 1)).flatmap(
    lambda longest: st.lists(st.sampled_from(range(1, longest + 1)), min_size=5, max_size=20)
)
_CUTS_EACH = 16


class DrawnMessage(NamedTuple):
    message: AssistantMessage
    #: For each cut, the lengths of its steps.
    lengths: Sequence[Sequence[int]]


DRAWN_MESSAGES = st.builds(
    DrawnMessage, _MESSAGES, st.lists(_STEP_LENGTHS, min_size=_CUTS_EACH, max_size=_CUTS_EACH)
)


def simpler_messages(message: AssistantMessage) -> Iterator[AssistantMessage]:
    """Reasoning stays, since without it the prompt would be another."""
    calls = message.calls
    if calls[1:] or message.content:
        yield from (replace(message, calls=(*calls[:at], *calls[at + 1 :])) for at in range(len(calls)))
    if calls and message.content:
        yield replace(message, content="")
    for at, call in enumerate(calls):
        yield from (
            replace(message, calls=(*calls[:at], new, *calls[at + 1 :])) for new in _simpler_calls(call)
        )
    yield from (replace(message, content=text) for text in _shorter(message.content))
    yield from (replace(message, reasoning=text) for text in _shorter(message.reasoning))


def _simpler_calls(call: ToolCall) -> Iterator[ToolCall]:
    arguments = call.arguments
    for key, value in arguments.items():
        # A call with no arguments takes other paths through a parser.
        if len(arguments) > 1:
            yield ToolCall(call.name, {other: arguments[other] for other in arguments if other != key})
        if isinstance(value, str):
            yield from (ToolCall(call.name, arguments | {key: text}) for text in _shorter(value))


def _shorter(text: str) -> list[str]:
    words = text.split(" ")
    return [" ".join(words[:count]) for count in (1, 3) if count < len(words)]
