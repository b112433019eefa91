"""The entries of bugs.toml."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib.resources import files

import msgspec

from specparity.known_bugs.signs import SIGNS

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_Words = tuple[str, ...]


class KnownBug(msgspec.Struct, frozen=True, kw_only=True):
    """An entry on the list of known engine bugs. versions are those in which it was confirmed."""

    id: str
    engine: str
    versions: _Words
    summary: str
    recognised_by: str
    link: str | None = None
    workaround: str


class Match(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """All must hold. A list holds if one of its items does, and an empty one always."""

    #: Each is a kind, or a kind and a cause as "kind/cause". A crash's cause is told by `error`.
    failures: _Words
    #: For `specparity parsers`, as its table names them. The cause is then the wrong part of the reply.
    parsers: _Words = ()
    methods: _Words = ()
    spec_options: Mapping[str, _Words] = {}
    architectures: _Words = ()
    rope_type: str | None = None
    device: str | None = None
    #: A setting that the adapter reports as true, having seen the flaw in the engine's code.
    engine_setting: str | None = None
    #: Settings that the request has, all of them.
    request_sets: _Words = ()
    #: Part of the exception's message.
    error: str | None = None
    #: As FILE:FUNCTION. The first is the last frame outside PyTorch, and the second any frame.
    raised_in: _Words = ()
    called_from: str | None = None
    #: A key of SIGNS.
    sign: str | None = None

    def describe(self) -> Iterator[str]:
        yield _either(failure.replace("/", ": ") for failure in self.failures)
        named = {
            "the parser is": self.parsers,
            "the method is": self.methods,
            **{f"the spec's {key} is": values for key, values in self.spec_options.items()},
            "the architecture is": self.architectures,
            "the RoPE type is": [self.rope_type],
            "the device is": [self.device],
            "the report's settings have": [self.engine_setting],
            "the request sets": [" and ".join(self.request_sets)],
            "the error has": [self.error and f'"{self.error}"'],
            "it is raised in": self.raised_in,
            "under": [self.called_from],
        }
        yield from (f"{lead} {_either(values)}" for lead, values in named.items() if any(values))
        if self.sign:
            yield SIGNS[self.sign].words


class ListedBug(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    id: str
    #: A backend's name.
    engine: str
    #: As the engine tells them, less a local part such as +cpu. A * stands for any text.
    versions: _Words
    #: Those on which the bug's snippet has been seen to pass.
    passes_in: _Words = ()
    summary: str
    workaround: str
    link: str | None = None
    #: Options that show it: of `specparity parsers` if the match has `parsers`, and else of `specparity run`.
    examples: _Words
    match: Match

    def label(self) -> KnownBug:
        shared = {name: getattr(self, name) for name in KnownBug.__struct_fields__ if hasattr(self, name)}
        return KnownBug(**shared, recognised_by="; ".join(self.match.describe()))


@cache
def listed_bugs() -> tuple[ListedBug, ...]:
    text = files("specparity.known_bugs").joinpath("bugs.toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text)["bug"], tuple[ListedBug, ...])


def _either(words: Iterable[str | None]) -> str:
    return " or ".join(filter(None, words))
