"""What an adapter tells the search about its engine: the settings that are worth varying."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .values import Choice

Options = Mapping[str, Any]


def _no_request_options(said: Choice, unsaid: Choice) -> Mapping[str, Options]:
    return {}


@dataclass(frozen=True, kw_only=True)
class SearchSpace:
    """Read in the harness's process. A setting that the engine rejects is skipped, and reported."""

    #: The methods that can be tried on any model, each with variants of its own options, such as draft
    #: schedules. A `draft` gets a noisy copy of the target, and a head is built where that is possible.
    methods: Mapping[str, Sequence[Options]] = field(default_factory=lambda: {"ngram": ()})
    #: Sets of `--engine` options, each of which turns on one execution mode.
    switches: Sequence[Options] = ()
    #: Request options, by name, given a token of the plain output and one that it lacks.
    request_options: Callable[[Choice, Choice], Mapping[str, Options]] = _no_request_options
    #: Request options that make any model say the given ids by turns. Drafts are then accepted, and each
    #: choice depends on the tokens just before it.
    cycle: Callable[[Sequence[int]], Options] | None = None
