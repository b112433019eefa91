"""Which parsers are tested, alone and together, and in which formats."""

from collections.abc import Mapping, Sequence
from itertools import product

from msgspec.structs import replace

from specparity.backends.errors import UsageError, did_you_mean
from specparity.cases.transcripts.formats import TranscriptFormat, formats_for, load_formats
from specparity.cases.transcripts.messages import AssistantMessage
from specparity.cases.transcripts.transcript import ParserSetup


def choose_setups(
    backend: str, names: Mapping[str, Sequence[str]], tools: Sequence[str], reasoners: Sequence[str]
) -> list[ParserSetup]:
    """`names` are the engine's. With none chosen: all of them, and the pairs that are served together."""
    for kind, chosen in (("tool", tools), ("reasoning", reasoners)):
        for name in (name for name in chosen if name not in names[kind]):
            raise UsageError(
                f"This {backend} has no {kind} parser {name!r}.{did_you_mean(name, names[kind])} "
                f"It has: {', '.join(sorted(names[kind]))}."
            )
    pairs = list(product(tools, reasoners))
    if not (tools or reasoners):
        tools, reasoners = sorted(names["tool"]), sorted(names["reasoning"])
        listed = (form.parsers.get(backend, {}) for form in load_formats().values())
        usual = (
            pair for own in listed for pair in product(own.get("tool", ())[:1], own.get("reasoning", ()))
        )
        pairs = sorted(pair for pair in usual if pair[0] in tools and pair[1] in reasoners)
    setups = [*product(tools, [None]), *product([None], reasoners), *pairs]
    return [ParserSetup(*setup) for setup in dict.fromkeys(setups)]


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


def fitted(message: AssistantMessage, setup: ParserSetup, form: TranscriptFormat) -> AssistantMessage:
    """Without what the setup has no parser for, and what the format cannot write."""
    calls = message.calls[: 1 if form.between_calls is None else None] if setup.tool_parser else ()
    return AssistantMessage(
        reasoning=message.reasoning if setup.reasoning_parser else "",
        content="" if calls and form.preamble is None else message.content or ("" if calls else "Done."),
        calls=calls,
    )
