"""What is known of one model on one engine, for making cases that fit it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import cycle, islice, zip_longest
from typing import Any, Protocol

from specparity.backends import Choice, SearchSpace
from specparity.backends.values import DEFAULT_K, ChatFeature
from specparity.cases.case import Case
from specparity.cases.samples import Sample

#: Past this a request costs minutes, and no reported fault has needed more.
LONGEST_SEQUENCE = 32768
CONTEXT = "context"
#: Most engines draft nothing for the first token.
LEAD = 1
# Just past 1,024 and 8,192 tokens, where windows, prefill chunks and small contexts end.
_REACH, _CHEAP_REACH = 1100, 8448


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
    #: The optional keys of a case that the adapter can send.
    request_keys: tuple[str, ...] = ()
    chat_features: tuple[ChatFeature, ...] = ()
    #: Characters of several tokens each.
    characters: tuple[tuple[int, ...], ...] = ()
    tiny: bool = False
    on_accelerator: bool = False
    #: Whether the suite runs as a part of `standard`, and so must keep to its time.
    brief: bool = False

    @property
    def cheap(self) -> bool:
        """Whether tokens cost next to nothing."""
        return self.tiny or (self.on_accelerator and self.batches)

    @property
    def reach(self) -> int:
        """The longest sequence that is worth its time."""
        return min(self.longest, _CHEAP_REACH if self.cheap else _REACH) if self.brief else self.longest

    @property
    def thrifty(self) -> bool:
        """Whether each token counts against the time of `standard`."""
        return self.brief and not self.cheap

    @property
    def wide(self) -> bool:
        """Whether there is time for many short requests."""
        return self.batches or not self.brief

    @property
    def span(self) -> int:
        """The tokens that hold a first one, a whole draft, its bonus and one more."""
        return LEAD + self.k + 2

    @cached_property
    def windows(self) -> tuple[Sample, ...]:
        """Parts of the samples in which even an n-gram draft is accepted, the best first.

        In the best, a whole draft is accepted, and its tokens differ, so that each can serve as a stop. The
        second has a draft that is rejected midway.
        """
        ranked = []
        for sample in self.samples:
            starts = range(max(len(sample.pieces) - self.span, 0) + 1 if sample.token_ids else 1)
            scores = {
                start: (
                    min(sample.accepted_run(start + LEAD), self.k),
                    len(set(sample.pieces[start : start + self.span])),
                )
                for start in starts
            }
            best = sorted(scores, key=scores.__getitem__, reverse=True)
            # One for each length of an accepted run.
            firsts = {scores[start][0]: start for start in reversed(best)}
            ranked += [(scores[start], sample.window(start, 2 * self.span)) for start in firsts.values()]
        ranked.sort(key=lambda pair: (pair[0], 0 if self.tiny else -len(pair[1].prompt_ids)), reverse=True)
        whole = [window for (run, _), window in ranked if run == self.k]
        partly = [window for (run, _), window in ranked if 0 < run < self.k]
        mixed = (window for pair in zip_longest(whole, partly) for window in pair if window)
        return (*mixed, *(window for (run, _), window in ranked if not run))

    @property
    def has_whole_draft(self) -> bool:
        """Whether the best window is all that a stop needs."""
        return any(
            best.accepted_run(LEAD) >= self.k and len(set(best.pieces[: self.span - 1])) == self.span - 1
            for best in self.windows[:1]
        )

    def short_cases(self, count: int, first: int = 0) -> list[Case]:
        """Greedy ones that run to their budgets, from the windows in turn."""
        windows = islice(cycle(self.windows), first, first + count)
        return [replace(window.case, ignore_eos=True) for window in windows]

    def budget(self, case: Case, tokens: int, probe: "Probe") -> Case:
        """With that many tokens, or as many as fit."""
        return replace(case, max_tokens=max(min(tokens, self.longest - probe.length(case)), 1))

    def filled(self, length: int, max_tokens: int, variety: int = 0, period: int | None = None) -> Case:
        """A case whose prompt has that length, if the context allows."""
        length = max(min(length, self.longest - 1), 1)
        room = max(min(max_tokens, self.longest - length), 1)
        return Case(prompt_ids=self.filler(length, variety, period), max_tokens=room, ignore_eos=True)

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

    def decode(self, cases: Sequence[Case]) -> list[Sample | None]:
        """What the plain side says to each case, or None if it does not answer."""
