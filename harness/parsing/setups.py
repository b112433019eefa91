"""Which parsers are tested, alone and together, and in which formats."""

from collections.abc import Mapping, Sequence
from itertools import product

from msgspec.structs import replace

from specparity.backends.errors import UsageError, did_you_mean
from specparity.cases.transcripts.formats import TranscriptFormat, load_formats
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


def fitted(message: AssistantMessage, setup: ParserSetup, form: TranscriptFormat) -> AssistantMessage:
    """Without what the setup has no parser for, and what the format cannot write."""
    reasoning = message.reasoning if setup.reasoning_parser else ""
    return form.writable(
        replace(message, reasoning=reasoning, calls=message.calls if setup.tool_parser else ())
    )
