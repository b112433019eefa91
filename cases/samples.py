"""What the plain side really said, and the ways to make a request end in the middle of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise, takewhile

import regex

from specparity.backends import Choice, Generation
from specparity.cases.case import Case

_WORDS = regex.compile(r"\s*\S+")
# Enough to be unique in a short output. A longer stop string tests nothing more.
_LONGEST_STOP_IN_TOKENS = 4
# As our defaults for the engines' n-gram drafters.
_LONGEST_MATCH = 3


@dataclass(frozen=True, kw_only=True)
class Sample:
    """A greedy case with no stops, and its plain output."""

    case: Case
    #: Empty for a server that gives no ids, whose pieces are then words.
    prompt_ids: tuple[int, ...]
    token_ids: tuple[int, ...]
    pieces: tuple[str, ...]
    reasoning: str = ""

    @staticmethod
    def of(case: Case, prompt_ids: Sequence[int], output: Generation) -> "Sample":
        pieces = output.pieces or tuple(_WORDS.findall(output.text or ""))
        token_ids = (output.token_ids or ()) if output.pieces else ()
        reasoning = output.parsed.reasoning if output.parsed else ""
        return Sample(
            case=case, prompt_ids=tuple(prompt_ids), token_ids=token_ids, pieces=pieces, reasoning=reasoning
        )

    @cached_property
    def copied(self) -> tuple[int, ...]:
        """The positions that repeat an earlier pair of tokens. Even an n-gram drafter gets them right."""
        sequence: Sequence[object] = (*self.prompt_ids, *self.token_ids) if self.token_ids else self.pieces
        start = len(sequence) - len(self.pieces)
        first_seen: dict[object, int] = {}
        return tuple(
            index - start
            for index, pair in enumerate(pairwise(sequence), start=1)
            if first_seen.setdefault(pair, index) < index and index >= start
        )

    def accepted_run(self, position: int) -> int:
        """How many tokens an n-gram drafter gets right from there, by the first of its longest matches."""
        sequence: Sequence[object] = (*self.prompt_ids, *self.token_ids) if self.token_ids else self.pieces
        end = len(sequence) - len(self.pieces) + position
        for size in range(min(_LONGEST_MATCH, end), 0, -1):
            for start in range(size, end):
                if sequence[start - size : start] == sequence[end - size : end]:
                    pairs = zip(sequence[start:end], sequence[end:], strict=False)
                    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        return 0

    def window(self, start: int, length: int) -> "Sample":
        """From that token of the output on, with a budget of `length`."""
        sample = self.advanced(start)
        return replace(sample, case=replace(sample.case, max_tokens=min(len(sample.pieces), length)))

    def advanced(self, count: int) -> "Sample":
        """With the first `count` tokens of the output moved into the prompt."""
        if not (count and self.prompt_ids and self.token_ids):
            return self
        prompt_ids = (*self.prompt_ids, *self.token_ids[:count])
        return Sample(
            case=replace(with_prompt(self.case, prompt_ids), max_tokens=len(self.pieces) - count),
            prompt_ids=prompt_ids,
            token_ids=self.token_ids[count:],
            pieces=self.pieces[count:],
        )

    def choice(self, position: int) -> Choice:
        return Choice(token_id=self.token_ids[position], piece=self.pieces[position], logprob=0.0)


def with_prompt(case: Case, prompt_ids: Sequence[int]) -> Case:
    return replace(case, prompt=None, messages=None, prompt_ids=prompt_ids)


def _budget(sample: Sample, position: int) -> Case:
    return replace(sample.case, max_tokens=position + 1)


def _stop_id(sample: Sample, position: int) -> Case | None:
    if not sample.token_ids:
        return None
    return replace(sample.case, stop_token_ids=[sample.token_ids[position]])


def _stop_id_just_allowed(sample: Sample, position: int) -> Case | None:
    case = _stop_id(sample, position)
    return replace(case, min_tokens=position) if case and position else None


def _stop_id_just_forbidden(sample: Sample, position: int) -> Case | None:
    case = _stop_id(sample, position)
    return case and replace(case, min_tokens=position + 1)


def _stop_string(sample: Sample, position: int, fewest: int = 1, trim: int = 0) -> Case | None:
    """The shortest string that the output first completes at `position`."""
    text = "".join(sample.pieces[: position + 1])
    text = text[: len(text) - trim]
    for count in range(fewest, min(position + 1, _LONGEST_STOP_IN_TOKENS) + 1):
        start = len("".join(sample.pieces[: position + 1 - count]))
        stop = text[start:]
        if stop and text.find(stop) == start and "\ufffd" not in stop:
            return replace(sample.case, stop=[stop])
    return None


def _split_stop_string(sample: Sample, position: int) -> Case | None:
    """It spans tokens, and ends inside the last one if that has several characters."""
    return _stop_string(sample, position, fewest=2, trim=int(len(sample.pieces[position]) > 1))


#: Each gives the sample's case with an ending at a position of its output, or None if there can be none.
ENDINGS: Mapping[str, Callable[[Sample, int], Case | None]] = {
    "budget": _budget,
    "id": _stop_id,
    "string": _stop_string,
    "split-string": _split_stop_string,
    "min-tokens-allows": _stop_id_just_allowed,
    "min-tokens-forbids": _stop_id_just_forbidden,
}


def _two_strings(sample: Sample, position: int, order: int) -> Case | None:
    """Both end in one step, and the one that ends first must win."""
    cases = [_stop_string(sample, at) for at in (position, position + 1) if at < len(sample.pieces)]
    stops = [case.stop[0] for case in cases if case]
    return replace(sample.case, stop=stops[::order]) if len(stops) == 2 else None


def _same_end(sample: Sample, position: int) -> Case | None:
    """Both end at one character, and the text is cut at whichever the engine takes."""
    case = _stop_string(sample, position, fewest=2)
    return case and replace(case, stop=[stop for stop in (case.stop[0][1:], case.stop[0]) if stop])


def _second_id(sample: Sample, position: int) -> Case | None:
    ids = sample.token_ids[position : position + 2][::-1]
    return replace(sample.case, stop_token_ids=ids) if len(set(ids)) == 2 else None


def _id_and_string(sample: Sample, position: int, id_at: int) -> Case | None:
    """One ends at `position` and the other a token later. Engines look for each kind in turn."""
    if position + 1 >= len(sample.token_ids):
        return None
    case = _stop_string(sample, position + 1 - id_at)
    return case and replace(case, stop_token_ids=[sample.token_ids[position + id_at]])


def _string_at_min_tokens(sample: Sample, position: int, beyond: int) -> Case | None:
    case = _split_stop_string(sample, position)
    return case and replace(case, min_tokens=min(position + beyond, case.max_tokens or 0))


#: Several stops in one request, and a stop string that ends just after or just within min_tokens.
COMBINED_ENDINGS: Mapping[str, Callable[[Sample, int], Case | None]] = {
    "two-strings": partial(_two_strings, order=1),
    "two-strings-reversed": partial(_two_strings, order=-1),
    "same-end": _same_end,
    "second-id": _second_id,
    "id-then-string": partial(_id_and_string, id_at=0),
    "string-then-id": partial(_id_and_string, id_at=1),
    "string-allowed": partial(_string_at_min_tokens, beyond=0),
    "string-forbidden": partial(_string_at_min_tokens, beyond=1),
}
