"""What a `script:` model recites, in the format of the setup's parsers, and the cues that choose it."""

import json
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from specparity.backends import Setup, UsageError
from specparity.backends.errors import did_you_mean
from specparity.cases.transcripts.formats import ParserKind, TranscriptFormat, formats_for, load_formats
from specparity.cases.transcripts.messages import AssistantMessage, ToolCall

_THOUGHT = "They ask about Lima, so I check"
_LIMA = ToolCall("get_weather", {"city": "Lima", "days": 5})
_OSLO = ToolCall("get_time", {"city": "Oslo"})
_ANSWER, _JSON = "It is warm there, and dry.", json.dumps(_LIMA.arguments)
#: By the name in their cue.
REPLIES = {
    "answer": AssistantMessage(content=_ANSWER),
    "call": AssistantMessage(calls=(_LIMA,)),
    "calls": AssistantMessage(calls=(_LIMA, _OSLO)),
    "text-call": AssistantMessage(content="Let me look.", calls=(_LIMA,)),
    "json": AssistantMessage(content=_JSON),
    "reasoning-answer": AssistantMessage(reasoning=_THOUGHT, content=_ANSWER),
    "reasoning-call": AssistantMessage(reasoning=_THOUGHT, calls=(_LIMA,)),
    "reasoning-calls": AssistantMessage(reasoning=_THOUGHT, calls=(_LIMA, _OSLO)),
    "reasoning-json": AssistantMessage(reasoning=_THOUGHT, content=_JSON),
}
_LONGEST_STEP = 17
# Every length up to this is tried, and then only the longest that k allows.
_ALL_UP_TO = 4
_FLAGS: dict[ParserKind, str] = {"tool": "tool_call_parser", "reasoning": "reasoning_parser"}


def reply_cue(name: str) -> str:
    return f"<|recite:{name}|>"


def step_cues(k: int) -> Iterator[tuple[str, str]]:
    """With a name for each. The drafter is then wrong at every so many tokens, from some token on.

    So the steps are those of each smaller k too, and each token falls at each of their offsets.
    """
    longest = min(k + 1, _LONGEST_STEP)
    for length in sorted({*range(2, min(longest, _ALL_UP_TO) + 1), longest}):
        for phase in range(length):
            yield f"steps-of-{length}-from-{phase}", f"<|every:{length}|><|from:{phase}|>"


def parsers_of(setup: Setup) -> dict[ParserKind, str]:
    """Those that its launch command or its engine options name."""
    words = [part for word in setup.serve_arguments or () for part in word.split("=", 1)]
    given = {flag.lstrip("-").replace("-", "_"): value for flag, value in pairwise(words)} | dict(
        setup.options
    )
    return {kind: str(given[flag]) for kind, flag in _FLAGS.items() if given.get(flag)}


def script_for(setup: Setup) -> dict[str, Any]:
    """As JSON, for the worker. With no parser named, the tokenizer's markers choose among the formats."""
    engine = "sglang" if setup.backend == "sglang" else "vllm"
    named = {kind: _formats(engine, kind, parser) for kind, parser in parsers_of(setup).items()}
    formats = [_combined(named)] if named else [each for each in load_formats().values() if each.call]
    return {
        "formats": [
            {
                "markers": each.markers,
                "special": each.special,
                "stop": each.stop,
                "texts": [each.write(_within(each, message)) for message in REPLIES.values()],
            }
            for each in formats
        ],
        "cues": [
            list(map(reply_cue, REPLIES)),
            [f"<|every:{length}|>" for length in range(2, _LONGEST_STEP + 1)],
            [f"<|from:{phase}|>" for phase in range(_LONGEST_STEP)],
        ],
    }


def thinking_switches() -> dict[str, Any]:
    """The `chat_template_kwargs` that turn reasoning on. A template ignores those of other families."""
    return {key: value for each in load_formats().values() for key, value in each.thinking.items()}


def _formats(engine: str, kind: ParserKind, parser: str) -> list[TranscriptFormat]:
    if found := formats_for(engine, kind, parser):
        return list(found.values())
    known = [name for each in load_formats().values() for name in each.parsers.get(engine, {}).get(kind, ())]
    raise UsageError(
        f"A script: model has nothing to recite for the {kind} parser {parser!r}."
        f"{did_you_mean(parser, known)} Test that parser with the real model."
    )


def _combined(named: dict[ParserKind, list[TranscriptFormat]]) -> TranscriptFormat:
    """A format that both parsers read, or else the calls of the one with the reasoning of the other."""
    calling, thinking = named.get("tool") or named["reasoning"], named.get("reasoning") or named["tool"]
    if shared := [each for each in calling if each in thinking]:
        return shared[0]
    return replace(
        calling[0],
        reasoning=thinking[0].reasoning,
        markers=(*calling[0].markers, *thinking[0].markers),
        special=(*calling[0].special, *thinking[0].special),
    )


def _within(form: TranscriptFormat, message: AssistantMessage) -> AssistantMessage:
    """Without what the format has no way to write."""
    calls = message.calls[: 0 if form.call is None else 1 if form.between_calls is None else None]
    content = "" if calls and form.preamble is None else message.content or ("" if calls else _ANSWER)
    return AssistantMessage(
        reasoning=message.reasoning if form.reasoning else "", content=content, calls=calls
    )
