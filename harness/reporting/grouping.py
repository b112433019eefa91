"""Sorts failing results into one group for each bug."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from specparity.backends import EngineInfo, ModelInfo
from specparity.backends.values import DEFAULT_K
from specparity.judging.chance import binomial_tail
from specparity.judging.tracebacks import Frame, raised_in
from specparity.judging.triggers import Occurrence, Triggers, blame, settings_of
from specparity.judging.verdicts import Outcome, Verdict
from specparity.known_bugs.listing import KnownBug
from specparity.reporting.report import Result
from specparity.spool import length_of

#: Of a result's case: prompt tokens, then the budget. It is the order in which one is smaller than another.
Size = Callable[[Result], tuple[int, int]]

_DEATHS = (Verdict.CRASH, Verdict.HANG)
# Of taking a wrong token that happens to be id 0 or unk for a bug of its own.
_CHANCE = 1e-3
_WIDESPREAD, _FEWEST_WIDESPREAD = 0.25, 8


def group_failures(
    results: Sequence[Result], size: Size, model: ModelInfo, engine: EngineInfo | None
) -> list[list[Result]]:
    """One group for each finding, with the case that it shows first. Passing results are the control."""
    failed = [result for result in results if result.outcome is Outcome.FAIL]
    keys = [_key(result) for result in failed]
    present, by_key, widespread = set(keys), defaultdict(list), widespread_faults(results)
    for key, result in zip(keys, failed, strict=True):
        of_tokens = key._replace(verdict=Verdict.WRONG_TOKEN, cause="")
        # Drift beside wrong tokens is the same fault, in the cases where it changed no token.
        is_same = key.verdict is Verdict.LOGPROB_DRIFT
        if key.known_bug or key.spec in widespread:
            is_same |= result._pooled or (key.verdict, key.cause) == (Verdict.WRONG_TOKEN, "cannot be drawn")
        by_key[of_tokens if is_same and of_tokens in present else key].append(result)
    splitter = _Splitter(results, size, model, {**model.boundaries, **(engine.boundaries if engine else {})})
    return [
        sorted(group, key=lambda r: ((r.verdict, r._cause) != key[:2], *_simplicity(r, size)))
        for key, alike in by_key.items()
        for group in (splitter.split(alike, key) if key.is_vague else [alike])
    ]


def _simplicity(result: Result, size: Size) -> tuple[int, tuple[int, int], str]:
    """A setting that the fault does not need misleads more than a longer prompt does."""
    case = result.case
    return (len(settings_of(case)), size(result), case.id) if case else (0, size(result), "")


def widespread_faults(results: Sequence[Result]) -> set[str | None]:
    """The specs in which a new bug spoils so many greedy outputs that it must spoil their samples too."""
    wrong = Counter(
        r.spec for r in results if (r.verdict, r._cause, r.known_bug) == (Verdict.WRONG_TOKEN, "", None)
    )
    cases = Counter(result.spec for result in results) if wrong else wrong
    return {
        spec for spec, count in wrong.items() if count >= max(_FEWEST_WIDESPREAD, _WIDESPREAD * cases[spec])
    }


class _Key(NamedTuple):
    verdict: Verdict
    cause: str
    spec: str | None
    known_bug: KnownBug | None
    raised_in: Frame | None

    @property
    def is_vague(self) -> bool:
        """Whether any number of bugs would give just that."""
        if self.known_bug or self.raised_in:
            return False
        return self.verdict in _DEATHS or (self.verdict is Verdict.WRONG_TOKEN and not self.cause)


def _key(result: Result) -> _Key:
    place = raised_in(result.log) if result.verdict is Verdict.CRASH and not result.known_bug else None
    return _Key(result.verdict, result._cause, result.spec, result.known_bug, place)


class _Splitter:
    def __init__(
        self, results: Sequence[Result], size: Size, model: ModelInfo, boundaries: Mapping[str, int]
    ) -> None:
        self._results, self._size, self._vocabulary = results, size, model.vocabulary
        self._boundaries = {**boundaries, "context": model.context_length or 0}

    def split(self, alike: Sequence[Result], key: _Key) -> Iterator[list[Result]]:
        own = [result for result in alike if (result.verdict, result._cause) == key[:2]]
        if len(own) < 2 or any(result._pooled or not result.case for result in own):
            yield list(alike)
            return
        unset = self._with_unset_logits(own)
        rest = [result for result in own if id(result) not in unset]
        groups: dict[str | None, list[Result]] = defaultdict(list)
        occurrences = [Occurrence(self._triggers(result), self._event(result)) for result in rest]
        for result, trigger in zip(rest, blame(occurrences, self._passing(own)), strict=True):
            groups[trigger].append(result)
        if unset:
            groups["unset logits"] = list(unset.values())
        largest = max(groups, key=lambda trigger: len(groups[trigger]))
        for other in (result for result in alike if (result.verdict, result._cause) != key[:2]):
            triggers = self._triggers(other)
            groups[next((trigger for trigger in groups if trigger in triggers), largest)].append(other)
        yield from groups.values()

    def _passing(self, failed: Sequence[Result]) -> Counter[Triggers]:
        """A sample that passed says nothing of where greedy tokens go wrong."""
        is_greedy = failed[0].verdict is Verdict.WRONG_TOKEN
        return Counter(
            self._triggers(result)
            for result in self._results
            if result.outcome is Outcome.PASS and result.spec == failed[0].spec and result.case
            if not (is_greedy and result.case.temperature)
        )

    def _triggers(self, result: Result) -> Triggers:
        assert result.case is not None
        prompt, budget = self._size(result)
        output = (
            (length_of(result.speculative) or budget) if result.first_wrong is None else result.first_wrong
        )
        # A draft reaches past the token that it spoils.
        reach = prompt + output + DEFAULT_K
        triggers = set(settings_of(result.case)) - {"seed"}
        triggers |= {f"past the {name}" for name, length in self._boundaries.items() if 0 < length <= reach}
        if result.case.options or result.case.min_tokens:
            triggers.add("a logits processor")
        return frozenset(triggers)

    def _event(self, result: Result) -> Hashable:
        if (position := result.first_wrong) is None:
            return id(result)
        due = [choice.token_id for choice in result.top_choices[:1]]
        return self._size(result)[0] + position, _wrong_id(result), *due

    def _with_unset_logits(self, failed: Sequence[Result]) -> dict[int, Result]:
        """An argmax over NaN gives id 0. Another bug gives that id no more often than any other."""
        marks = (0, self._vocabulary.unk_id or 0)
        marked = {id(result): result for result in failed if _wrong_id(result) in marks}
        hits, events = ({self._event(result) for result in part} for part in (marked.values(), failed))
        chance = binomial_tail(len(hits), len(events), len(marks) / (self._vocabulary.size or 1))
        return marked if len(hits) > 1 and len(events - hits) > 1 and chance < _CHANCE else {}


def _wrong_id(result: Result) -> int | None:
    token_ids = (
        () if result.first_wrong is None else (result.speculative.token_ids or ())[result.first_wrong :]
    )
    return token_ids[0] if token_ids else None
