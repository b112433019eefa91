"""An adapter's part of the snippet in a bundle's issue.md: the few lines that a maintainer pastes and runs.

`Backend.snippet` gets a `SnippetJob` and returns a `Snippet`, or None for what a few lines cannot ask. The
harness adds the assertion, sorts the imports, wraps long lines, and runs the result before it writes it.
Write the code as the body of a function, where linters see it, and give that to `filling.fill`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ..values import ModelInfo, Request, Setup, Spec

#: What a snippet takes from an output: its token ids, a list that starts with its text, the logprob of
#: each of its tokens, or its number of choices.
Reading = Literal["ids", "reply", "logprobs", "choices"]


@dataclass(frozen=True, kw_only=True)
class TinyModel:
    """A small model that a snippet builds for itself."""

    model_type: str
    #: Only what differs from the defaults.
    config: Mapping[str, Any]
    architectures: Sequence[str] = ()
    seed: int = 0
    #: Set to build the very weights that failed: means and deviations, by the end of a weight's name.
    scales: Mapping[str, Sequence[float]] | None = None
    #: With `scales`, the rows that are zero, by the weight's name.
    zero_rows: Mapping[str, Sequence[int]] = field(default_factory=dict)
    #: For a drafter that is the model with noise: how much, relative to each matrix.
    drafter_noise: float | None = None
    #: For a drafter that is a head: its config, as far as it is not the model's. Neither then has weights.
    head: Mapping[str, Any] | None = None
    #: Set if the snippet needs text. A token that is not among them is the character `id + text_offset`.
    pieces: Mapping[int, str] | None = None
    text_offset: int = 0


@dataclass(frozen=True, kw_only=True)
class SnippetJob:
    #: Without secrets. The paths of bundled models are relative.
    setup: Setup
    model: ModelInfo
    spec: Spec
    device: str
    waves: Sequence[Sequence[Request]]
    #: Of the failing request, in the last wave.
    index: int
    reading: Reading
    #: If set, the one request is sent this often, and each side is a list.
    samples: int = 0
    #: If set, it stands in for the setup's model and the spec's.
    tiny: TinyModel | None = None

    @property
    def request(self) -> Request:
        return self.waves[-1][self.index]

    @property
    def requests(self) -> list[Request]:
        return [request for wave in self.waves for request in wave]

    @property
    def needs_text(self) -> bool:
        return self.reading == "reply" or any(request.stop for request in self.requests)


@dataclass(frozen=True, kw_only=True)
class Snippet:
    #: Statements that make the models, and then those that define what the two expressions call.
    models: str
    code: str
    plain: str = "generate()"
    speculative: str
    #: Set before the engine is imported.
    variables: Mapping[str, str] = field(default_factory=dict)
    #: Whether the engine's processes import the script again.
    needs_main: bool = False
    #: For servers that it starts: the two command lines, for a shell.
    launches: tuple[str, ...] = ()
    #: A folder that must be on PATH.
    path: str | None = None


@dataclass(frozen=True, kw_only=True)
class Project:
    """How an engine's own project wants a bug reported and tested."""

    name: str
    title_prefix: str = ""
    #: Its issue form: each heading, with the blocks of issue.md.jinja that go under it.
    sections: Mapping[str, str] = field(
        default_factory=lambda: {
            "Description": "description expected",
            "Steps to reproduce": "launch reproduction log",
            "Environment": "environment",
        }
    )
    #: What the reporter has to do by hand.
    reminder: str = ""
    #: Its words for each method.
    methods: Mapping[str, str] = field(default_factory=dict)
    #: Where in its repository a regression test goes, and the decorator of such tests as `module:name`.
    tests: str = ""
    test_decorator: str = ""
    #: `module:function` that reads a `TinyModel` from folders, under the engine's interpreter.
    recipe: str = ""
