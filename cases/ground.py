"""What is known of one model on one engine, for making cases that fit it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from specparity.backends import Choice, SearchSpace
from specparity.backends.values import DEFAULT_K
from specparity.cases.case import Case
from specparity.cases.samples import Sample

#: Past this a request costs minutes, and no reported fault has needed more.
LONGEST_SEQUENCE = 32768
CONTEXT = "context"


@dataclass(frozen=True, kw_only=True)
class Ground:
    """With nothing given, it makes short text prompts that suit any model."""

    #: Of prompt and output together: the context, or less where that is beyond reach.
    longest: int = 256
    #: The lengths at which behaviour changes, by name. CONTEXT is among them if the model has one.
    boundaries: Mapping[str, int] = field(default_factory=dict)
    cache_tokens: int | None = None
    #: The longest draft.
    k: int = DEFAULT_K
    eos_ids: tuple[int, ...] = ()
    #: Built-in prompts as token ids. Empty for a server that cannot tokenise.
    material: tuple[tuple[int, ...], ...] = ()
    samples: tuple[Sample, ...] = ()
    search: SearchSpace = field(default_factory=SearchSpace)
    #: Whether requests can affect one another.
    batches: bool = True

    def filler(self, length: int, variety: int = 0, period: int | None = None) -> tuple[int, ...]:
        """A prompt of exactly that length. It repeats itself, so that drafts are made at its end."""
        unit = self.material[variety % len(self.material)][-(period or max(length // 2, 1)) :]
        return (unit * (length // len(unit) + 1))[-length:]

    def request_options(self, sample: Sample, position: int) -> Mapping[str, Mapping[str, Any]]:
        """The engine's logits processors and their like, aimed at one token of a sample."""
        if not sample.token_ids:
            return {}
        others = (id_ for ids in self.material for id_ in reversed(ids) if id_ not in sample.token_ids)
        unsaid = Choice(token_id=next(others, sample.token_ids[0]), piece="", logprob=0.0)
        return self.search.request_options(sample.choice(position), unsaid)


class Probe(Protocol):
    """The plain engine, as a suite may ask it."""

    def length(self, case: Case) -> int:
        """Of its prompt, in tokens; an estimate for a server that cannot tokenise."""

    def works(self, cases: Sequence[Case]) -> list[bool]:
        """Whether the plain side takes each case and answers it."""
