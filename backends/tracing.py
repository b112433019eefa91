"""Finds the first thing in a speculative run's forward passes that is not as in plain decoding."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .activations import CacheView, ForwardPass, Listener, Place, distances, sketch
from .values import Difference, Trace

# A state is beyond rounding if it is off by this share of its size. Two ways of computing float32 states
# agree to about 1e-5; the other two limits are some ten steps of the dtype, and leave room for depth.
_LIMITS = {"float64": 2e-4, "float32": 2e-4, "float16": 0.02}
_BFLOAT16_LIMIT = 0.1
# A module is named only if it is this many times as far off as all before it. Else rounding grew into it.
_JUMP = 5


def trace(
    prompt_ids: Sequence[int],
    token_ids: Sequence[int],
    dtype: object,
    plainly: Callable[[Listener], object],
    speculatively: Callable[[Listener], Sequence[int]],
) -> Trace | None:
    """`plainly` feeds the prompt and all but the last of `token_ids`. `speculatively` returns its output.

    None if no states could be seen, as in a compiled model.
    """
    sequence = [*prompt_ids, *token_ids[:-1]]
    plainly(expected := _Expected(len(sequence)))
    if not expected.states:
        return None
    limit = _LIMITS.get(str(dtype).removeprefix("torch."), _BFLOAT16_LIMIT)
    search = _Search(sequence, len(prompt_ids), expected, limit)
    output, difference = speculatively(search), search.difference
    if difference is None and search.computed < len(sequence):
        return None
    if difference and difference.what == "start" and difference.index >= len(sequence):
        # It began where its own output had got to, so that output was ahead of what had been verified.
        said = [*prompt_ids, *output][difference.index :][:1]
        difference = replace(difference, what="mismatch") if said == search.last_first_token else difference
    if difference and difference.what == "states" and search.cache:
        start = difference.index - difference.offset
        plainly(due := _CacheAt(start))
        is_right = _is_same_cache(search.cache, due.cache, start, limit)
        difference = replace(difference, cache_is_right=is_right, cache_length=search.cache.length)
    return Trace(token_ids=tuple(output), difference=difference, next_input=search.next_input)


class _Expected(Listener):
    def __init__(self, length: int) -> None:
        self._length = length
        #: With a row for each token of the sequence.
        self.states: dict[Place, Any] = {}
        self.positions: dict[int, int] = {}

    def after(self, forward: ForwardPass, states: Mapping[Place, Any]) -> None:
        self.positions.update(enumerate(forward.positions or (), start=forward.start))
        for place, rows in states.items():
            if place not in self.states:
                self.states[place] = rows.new_full((self._length, rows.shape[1]), float("nan"))
            own = self.states[place][forward.start :][: len(rows)]
            own.copy_(rows[: len(own)])


class _CacheAt(Listener):
    """The cache as it is after `length` tokens."""

    def __init__(self, length: int) -> None:
        self._length = length
        self.cache: CacheView | None = None

    def before(self, forward: ForwardPass) -> None:
        if self.cache is None and forward.start >= self._length and (view := _sketched(forward.cache())):
            later = forward.start - self._length
            tensors = {name: rows[: len(rows) - later] for name, rows in view.tensors.items()}
            self.cache = CacheView(view.length and view.length - later, tensors)


class _Search(Listener):
    def __init__(self, sequence: list[int], prompt_length: int, expected: _Expected, limit: float) -> None:
        self._sequence, self._prompt_length = sequence, prompt_length
        self._expected, self._limit = expected, limit
        self._previous: ForwardPass | None = None
        self._rejected: set[tuple[int, int]] = set()
        self._fed_next: int | None = None
        #: How many tokens of the sequence the passes so far have computed.
        self.computed = 0
        self.difference: Difference | None = None
        #: As it was before the latest pass that was compared.
        self.cache: CacheView | None = None
        self.next_input: int | None = None

    def before(self, forward: ForwardPass) -> None:
        if self._is_searching and forward.start < len(self._sequence):
            self.cache = _sketched(forward.cache())

    def after(self, forward: ForwardPass, states: Mapping[Place, Any]) -> None:
        if not self._is_searching:
            return
        fed, end = dict(enumerate(forward.token_ids, start=forward.start)), len(self._sequence)
        self._fed_next = fed.get(end, self._fed_next)
        if forward.start >= end and self.computed >= end:
            self.next_input = self._fed_next
            return
        if found := self._in_start(forward) or self._in_rows(forward, states):
            self.difference = replace(found, before=self._drafts_before())
        self.computed = forward.start + self._right_tokens(forward)
        self._rejected |= {(index, token) for index, token in fed.items() if index >= self.computed}
        self._previous = forward

    @property
    def last_first_token(self) -> list[int]:
        return list(self._previous.token_ids[:1]) if self._previous else []

    @property
    def _is_searching(self) -> bool:
        return self.difference is None and self.next_input is None

    def _in_start(self, forward: ForwardPass) -> Difference | None:
        """A preempted request starts again within its prompt."""
        if self._previous is None:
            return None
        goes_back = self._prompt_length <= forward.start <= self._previous.start
        if goes_back or forward.start > self.computed:
            return Difference(what="start", index=forward.start, offset=0, found=self.computed)
        return None

    def _in_rows(self, forward: ForwardPass, states: Mapping[Place, Any]) -> Difference | None:
        start, right = forward.start, self._right_tokens(forward)
        expected = {place: self._expected.states.get(place) for place in states}
        gaps = {
            place: distances(rows[:right], due[start:][:right]).tolist()
            for place, rows in states.items()
            if (due := expected[place]) is not None and due[start:][:right].isfinite().all()
        }
        positions = dict(enumerate(forward.positions or (), start=start))
        for offset, index in enumerate(range(start, start + right)):
            position = positions.get(index)
            if position is not None and position != self._expected.positions.get(index, position):
                return Difference(what="position", index=index, offset=offset, found=position)
            if found := self._in_states({place: own[offset] for place, own in gaps.items()}):
                return replace(found, index=index, offset=offset)
        # Past its first token, a pass may hold drafts, unless it is still computing what it had before.
        index = start + right
        is_draft = right > 0 and index >= max(self._prompt_length, self.computed)
        if is_draft or right == len(forward.token_ids) or index >= len(self._sequence):
            return None
        token = forward.token_ids[right]
        was_rejected = (index, token) in self._rejected
        return Difference(what="token", index=index, offset=right, found=token, was_rejected=was_rejected)

    def _in_states(self, gaps: Mapping[Place, float]) -> Difference | None:
        so_far = 0.0
        for (layer, _, module), gap in gaps.items():
            if gap > self._limit:
                found = Difference(what="states", index=0, offset=0, distance=min(gap, 1e9))
                return replace(found, layer=layer, module=module) if gap > _JUMP * so_far else found
            so_far = max(so_far, gap)
        return None

    def _right_tokens(self, forward: ForwardPass) -> int:
        due = self._sequence[forward.start :][: len(forward.token_ids)]
        return next((at for at, token in enumerate(due) if forward.token_ids[at] != token), len(due))

    def _drafts_before(self) -> tuple[int, int] | None:
        if (previous := self._previous) is None:
            return None
        end = previous.start + len(previous.token_ids)
        return max(end - max(previous.start + 1, self._prompt_length), 0), end - self.computed


def _sketched(view: CacheView | None) -> CacheView | None:
    return view and replace(
        view, tensors={n: sketch(rows) for n, rows in view.tensors.items() if rows.numel()}
    )


def _is_same_cache(own: CacheView, due: CacheView | None, length: int, limit: float) -> bool | None:
    """A window may be kept longer on one side, so the latest rows are compared."""
    if due is None:
        return None
    if due.length == length and own.length not in (None, length):
        return False
    pairs = [(rows, due.tensors[name]) for name, rows in own.tensors.items() if name in due.tensors]
    shared = [(rows, other, count) for rows, other in pairs if (count := min(len(rows), len(other)))]
    if not shared:
        return None
    return all(distances(rows[-count:], other[-count:]).max() <= limit for rows, other, count in shared)
