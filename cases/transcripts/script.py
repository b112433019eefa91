"""What a `script:` model recites, in the format of the setup's parsers, and the cues that choose it."""

import json
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from specparity.backends import Setup, UsageError
from specparity.backends.errors import did_you_mean
from specparity.cases.transcripts.formats import ParserKind, TranscriptFormat, load_formats
from specparity.cases.transcripts.messages import AssistantMessage, ToolCall
from specparity.cases.transcripts.transcript import ParserSetup, formats_of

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


def parsers_of(setup: Setup) -> ParserSetup:
    """Those that its launch command or its engine options name."""
    words = [part for word in setup.serve_arguments or () for part in word.split("=", 1)]
    given = {flag.lstrip("-").replace("-", "_"): value for flag, value in pairwise(words)} | dict(
        setup.options
    )
    return ParserSetup(given.get("tool_call_parser") or None, given.get("reasoning_parser") or None)


def script_for(setup: Setup) -> dict[str, Any]:
    """As JSON, for the worker. With no parser named, the tokenizer's markers choose among the formats."""
    engine = "sglang" if setup.backend == "sglang" else "vllm"
    formats = [each for each in load_formats().values() if each.call]
    if (parsers := parsers_of(setup)) != ParserSetup():
        formats = [_format_of(engine, parsers)]
    return {
        "formats": [
            {
                "markers": each.markers,
                "special": each.special,
                "stop": each.stop,
                "texts": [each.write(each.writable(message)) for message in REPLIES.values()],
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


def _format_of(engine: str, parsers: ParserSetup) -> TranscriptFormat:
    named: dict[ParserKind, str | None] = {"tool": parsers.tool_parser, "reasoning": parsers.reasoning_parser}
    for kind, parser in named.items():
        known = [
            name for each in load_formats().values() for name in each.parsers.get(engine, {}).get(kind, ())
        ]
        if parser and parser not in known:
            raise UsageError(
                f"A script: model has nothing to recite for the {kind} parser {parser!r}."
                f"{did_you_mean(parser, known)} Test that parser with the real model."
            )
    return formats_of(engine, parsers)[0]
