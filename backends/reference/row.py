"""One request on its way through the decoder, and the values that the decoder's parts hand each other."""

from dataclasses import dataclass, field
from typing import Any

from ..values import Counters, Event, Request, TokenScore
from .cache import Cache
from .settings import Penalties


@dataclass
class Draft:
    tokens: list[int] = field(default_factory=list)
    #: The distribution that each token was drawn from, or None for a token that was certain.
    proposals: list[Any] = field(default_factory=list)


@dataclass(frozen=True)
class Pick:
    """A verified token, with the processed logits that it was judged by."""

    token: int
    logits: Any


@dataclass(kw_only=True)
class Step:
    """What one forward pass did for one row."""

    #: The output position of the step's first token.
    start: int
    draft: tuple[int, ...]
    #: How many drafted tokens passed verification. A stop may have cut some of them off.
    accepted: int
    #: What it added to the output, and to the stream.
    tokens: tuple[int, ...] = ()
    chunk: str = ""


@dataclass(kw_only=True, eq=False)
class Row:
    request: Request
    penalties: Penalties
    stop_ids: tuple[int, ...]
    #: The most tokens that max_tokens and the model's context allow.
    budget: int
    generator: Any

    # The model's side.
    #: The prompt and every verified token. Between steps the cache holds all but the last.
    tokens: list[int]
    cache: Cache = field(default_factory=Cache)
    draft_cache: Cache = field(default_factory=Cache)

    # The user's side.
    output: list[int] = field(default_factory=list)
    text: str = ""
    #: How many tokens of the output are in the text, and how many characters of that were streamed.
    read: int = 0
    sent: int = 0
    finish_reason: str | None = None
    steps: list[Step] = field(default_factory=list)
    #: What verification saw at each token of the output. None unless logprobs were asked for.
    scores: list[TokenScore] | None = None
    events: list[Event] = field(default_factory=list)
    #: Which of the request's choices it is.
    choice: int = 0

    @property
    def sampled(self) -> bool:
        return self.request.temperature > 0

    def counters(self) -> Counters:
        steps = [step for step in self.steps if step.draft]
        accepted = [min(step.accepted, len(step.tokens)) for step in steps]
        longest = max((len(step.draft) for step in steps), default=0)
        return Counters(
            drafted=sum(len(step.draft) for step in steps),
            accepted=sum(accepted),
            drafts=len(steps),
            rejections=sum(step.accepted < min(len(step.draft), len(step.tokens)) for step in steps),
            accepted_per_position=tuple(sum(count > at for count in accepted) for at in range(longest)),
        )


@dataclass
class Feed:
    """One row's share of a forward pass."""

    row: Row
    cache: Cache
    tokens: list[int]
    #: The position of each token.
    positions: list[int]
    #: How many of the last tokens need logits. A prefill chunk needs none.
    wanted: int = 0

    @classmethod
    def at(cls, start: int, row: Row, cache: Cache, tokens: list[int], wanted: int = 0) -> "Feed":
        return cls(row, cache, tokens, list(range(start, start + len(tokens))), wanted)
