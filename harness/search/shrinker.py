"""Makes a failing case small, and learns on the way what its failure needs."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeVar

from specparity.cases.case import Case
from specparity.cases.samples import ENDINGS, Sample, with_prompt
from specparity.judging.stages import Location
from specparity.judging.verdicts import Outcome
from specparity.reductions import FirstThatHolds, shortest_end, without_chunks
from specparity.reporting.reproduction import Recurrence
from specparity.runner.phases.locate import needs_experiments
from specparity.search import settings, traits
from specparity.search.candidates import Candidate, CandidateTester, OutOfTimeError, ShrinkLimits
from specparity.search.locating import locate
from specparity.search.variant_runner import CaseOutcome, Variant, VariantRunner
from specparity.specs import draft_length, parse_spec

_Part = TypeVar("_Part")
# A failure that shows once in five tries is still met again nine times in ten.
_MOST_REPEATS = 10
_SHORT_PROMPT = 16
_AIMED_OUTPUT = 48
_AIMS = 4
_TRIES_BELOW_A_BOUNDARY = 10


@dataclass(frozen=True, kw_only=True)
class Shrunk:
    best: CaseOutcome
    #: By trait, in words. Each was taken away, and the failure went with it.
    needs: Mapping[str, str]
    notes: tuple[str, ...]
    finished: bool
    #: Of the first case, if it does not fail every time.
    recurrence: Recurrence | None = None
    #: By experiment, for a wrong token.
    location: Location | None = None


class Shrinker:
    def __init__(
        self,
        runner: VariantRunner,
        failure: CaseOutcome,
        limits: ShrinkLimits,
        *,
        boundaries: Mapping[str, int],
        kept: Variant,
    ) -> None:
        """The engine options and variables of `kept` are not taken away."""
        self._runner = runner
        self._first = self.best = failure
        self._tester = CandidateTester(runner, failure, limits)
        self._boundaries = boundaries
        self._kept = kept
        self._needs: dict[str, str] = {}
        self._notes: list[str] = []
        #: None until the work is done.
        self._recurred: bool | None = None
        self._recurrence: Recurrence | None = None
        self._location: Location | None = None

    def shrink(self) -> None:
        with contextlib.suppress(OutOfTimeError):
            self._recurred = self._shrink()
        if self.best.unconfirmed:
            (confirmed,) = self._runner.confirm([self.best])
            if confirmed.result.outcome is Outcome.FAIL:
                self.best = confirmed

    def so_far(self) -> Shrunk:
        if self.best.unconfirmed:
            note = "It was not shrunk: no smaller case was confirmed by the plain engine. Raise --budget."
            return Shrunk(best=self._first, needs={}, notes=(note,), finished=False)
        notes = [*_shrunk_from(self._first, self.best), *self._notes]
        if self._recurred is None:
            notes.append(
                "Time ran out, so a smaller case may fail too. `specparity shrink` on the bundle goes on."
            )
        return Shrunk(
            best=self.best,
            needs=self._needs,
            notes=tuple(notes),
            finished=bool(self._recurred),
            recurrence=self._recurrence,
            location=self._location,
        )

    def _shrink(self) -> bool:
        if self.best.result._pooled:
            self._notes.append("It was not shrunk: it shows only over many cases together.")
            return False
        stateful = not self._runner.use(self.best.variant).independent
        if self._runner.must_swap:
            self._tester.by_prefill = True
            self._tester.check_time(starts=2)
            self._tester.by_prefill = self._tester.play([Candidate.of(self.best)]) is not None
        if self.best.others:
            # Most failures need none, and a whole suite's wave is slow to repeat.
            self._take([Candidate(self.best.variant, (replace(self.best.case, wave=0),))])
        if not self._recurs():
            self._tester.isolated = stateful
            if not (stateful and self._recurs()):
                self._notes.append(
                    f"It did not recur in {_MOST_REPEATS} tries, so it was not shrunk. It is rare, or it "
                    "needs requests that came earlier in the search."
                )
                return False
        self._shrink_requests()
        if stateful and not self._tester.isolated and not self._stands_alone():
            # Our own tries had left something behind in the engine, such as a cached prefix.
            self._start_over_in_isolation()
        # Before the setup changes: its engine is still loaded, and k=1 would leave less to see.
        if needs_experiments(self.best.result):
            self._location = locate(self._runner, self._tester, self.best)
        self._shrink_setup()
        return True

    def _recurs(self) -> bool:
        """Also sets how often a candidate is tried, so that a flaky failure is seldom taken for gone."""
        failures = 0
        for tries in range(1, _MOST_REPEATS + 1):
            failures += self._tester.play([Candidate.of(self.best)]) is not None
            if failures == tries == 2 or (self._tester.isolated and failures):
                self._recurrence = None
                return True
            if self._tester.isolated and tries == 2:
                return False
        self._recurrence = Recurrence(_MOST_REPEATS, failures)
        if failures:
            self._tester.attempts = min(3 * _MOST_REPEATS // failures, _MOST_REPEATS)
            self._notes.append(f"It is flaky: it failed in {failures} of {_MOST_REPEATS} tries.")
        return failures > 0

    def _stands_alone(self) -> bool:
        try:
            self._tester.check_time(starts=2)
        except OutOfTimeError:
            self._notes.append(
                "There was no time to try it on a freshly started engine. The bundle's repro.py does that."
            )
            return True
        self._runner.restart()
        return self._take([Candidate.of(self.best)], again=True)

    def _start_over_in_isolation(self) -> None:
        small, self.best, self._needs = self.best, self._first, {}
        self._tester.isolated = True
        self._tester.forget()
        earlier = replace(small.case, id=f"{small.case.id}-before", wave=0)
        twice = Candidate(small.variant, (earlier, replace(small.case, wave=1)))
        if self._take([twice]):
            self._needs[traits.HISTORY] = "the same request before it"
        elif self._take([Candidate.of(self._first)]):
            self._shrink_requests()
        else:
            self._notes.append(
                "It passes on a freshly started engine, so it needs requests that came earlier in the search."
            )

    def _shrink_requests(self) -> None:
        self._drop_others()
        self._cap_output()
        self._drop_settings()
        self._cut_prompt()
        if self.best.size[1] > _SHORT_PROMPT and self._aim_anew():
            self._cut_prompt()
        self._cut_output()
        self._drop_settings(conclude=True)
        self._name_the_boundary()

    def _drop_others(self) -> None:
        if not self.best.others:
            return
        whole, case = Candidate.of(self.best), self.best.case

        def beside(others: Sequence[Case]) -> Candidate:
            kept = {case.id, *(other.id for other in others)}
            return replace(whole, cases=tuple(other for other in whole.cases if other.id in kept))

        own_wave = [other for other in self.best.others if other.wave == case.wave]
        alone = replace(whole, cases=(replace(case, wave=0),))
        self._take([alone, beside(own_wave)])
        without_chunks(self.best.others, self._among(beside))
        self._needs |= {name: name for name in traits.of_batch(self.best)}

    def _cap_output(self) -> None:
        """Long enough for the fault to show after another prompt, and no longer."""
        length = max(self._fault_position() + 2 * self._k(), _AIMED_OUTPUT)
        if length < self.best.job.request.max_tokens:
            self._take_case([self._with_budget(length)])

    def _cut_output(self) -> None:
        budget = self.best.job.request.max_tokens
        position = min(self._fault_position(), budget)
        # The wrong token must be in the output, and often a whole draft must fit behind it.
        near = {*range(max(position, 1), position + self._k() + 3)} if position < budget else set()
        lengths = near or {1, 2, 3, 4, 8, 16, budget // 2}
        self._take_case([self._with_budget(length) for length in sorted(lengths) if 0 < length < budget])

    def _drop_settings(self, *, conclude: bool = False) -> None:
        for name in [name for name, _ in traits.removals(self.best.case)]:
            if not self._take_case([dict(traits.removals(self.best.case))[name]]) and conclude:
                self._needs[name] = name
        if len(stops := self.best.case.stop) > 1:
            self._take_case([replace(self.best.case, stop=[stop]) for stop in stops])
        if len(ids := self.best.case.stop_token_ids) > 1:
            self._take_case([replace(self.best.case, stop_token_ids=[id_]) for id_ in ids])

    def _cut_prompt(self) -> None:
        case, ids = self.best.case, self.best.job.request.prompt_ids
        if ids and (case.prompt_ids or self._take_case([with_prompt(case, ids)])):
            self._cut(ids, lambda rest: with_prompt(case, rest))
            return
        # A server may take no ids, or the fault may lie in its handling of text.
        if case.messages:
            self._cut(case.messages, lambda rest: replace(case, messages=rest))
            *earlier, last = self.best.case.messages or ()
            if isinstance(last.get("content"), str):
                self._cut(
                    _words(last["content"]),
                    lambda rest: replace(case, messages=[*earlier, {**last, "content": "".join(rest)}]),
                )
        else:
            self._cut(_words(case.prompt or ""), lambda rest: replace(case, prompt="".join(rest)))

    def _cut(self, parts: Sequence[_Part], make: Callable[[list[_Part]], Case]) -> None:
        whole = Candidate.of(self.best)
        first: FirstThatHolds[_Part] = self._among(lambda rest: whole.with_case(make(rest)))
        without_chunks(shortest_end(shortest_end(parts, first, front=False), first, front=True), first)

    def _aim_anew(self) -> bool:
        """An ending fits one output only, so a short prompt needs one that is aimed at its own output."""
        case, ids = self.best.case, self.best.job.request.prompt_ids
        if case.stop or case.stop_token_ids:
            kinds = ["min-tokens-allows", "min-tokens-forbids"] if case.min_tokens else ["id"]
            kinds = ["string", "split-string"] if case.stop else kinds
        elif self.best.result._cause == "max_tokens":
            kinds = ["budget"]
        else:
            return False
        bare = replace(case, stop=(), stop_token_ids=(), min_tokens=0, max_tokens=_AIMED_OUTPUT)
        for prompt in _short_prompts(ids):
            if seen := self._tester.outcome_of(Candidate.of(self.best).with_case(with_prompt(bare, prompt))):
                sample = Sample.of(seen.case, prompt, seen.usual_output)
                aimed = (ENDINGS[kind](sample, position) for position in sample.copied for kind in kinds)
                if self._take_case(list(filter(None, aimed))[:_AIMS]):
                    return True
        return False

    def _name_the_boundary(self) -> None:
        """Even a short case crosses a tiny model's boundaries by chance, so shorter ones are tried first."""
        if self._needs and self.best.size[1] <= _SHORT_PROMPT:
            return
        k, place = self._k(), len(self.best.job.request.prompt_ids) + self._fault_position()
        near = {name: length for name, length in self._boundaries.items() if length - k - 1 <= place}
        if not near:
            return
        name = max(near, key=near.__getitem__)
        said = list(dict.fromkeys(self._first.usual_output.token_ids or ()))
        prompts = [(token, other, token) for token, other in pairwise(said)][:_TRIES_BELOW_A_BOUNDARY]
        room = min(near[name] - k - 2 - 3, _AIMED_OUTPUT)
        if room > 0 and self._take_case(with_prompt(self._with_budget(room), prompt) for prompt in prompts):
            self._cut_output()
        else:
            self._needs[name] = f"a length near or past the {name} ({near[name]:,} tokens)"

    def _shrink_setup(self) -> None:
        setup = self._runner.config.setup
        if setup.spec_url or setup.serve_arguments is not None:
            return
        smaller = settings.smaller_ks(self.best.variant)
        if smaller and not any(map(self._take_variant, smaller[:1])):
            any(map(self._take_variant, smaller[1:]))
            self._needs["k"] = "k above 1"
        # One setting may only be able to go once another has.
        while self._drop_a_setting():
            pass

    def _drop_a_setting(self) -> bool:
        for name, (variant, words) in settings.removals(self.best.variant, self._kept).items():
            if self._take_variant(variant):
                self._needs.pop(name, None)
                return True
            if name not in self._needs and self._tester.ran(variant):
                self._needs[name] = words
        return False

    def _take_variant(self, variant: Variant) -> bool:
        self._tester.check_time(starts=2)
        return self._take([replace(Candidate.of(self.best), variant=variant)])

    def _among(self, make: Callable[[list[_Part]], Candidate]) -> FirstThatHolds[_Part]:
        def first(choices: list[list[_Part]]) -> list[_Part] | None:
            candidates = [make(choice) for choice in choices]
            return choices[candidates.index(Candidate.of(self.best))] if self._take(candidates) else None

        return first

    def _take_case(self, cases: Iterable[Case]) -> bool:
        return self._take([Candidate.of(self.best).with_case(case) for case in cases])

    def _take(self, candidates: Sequence[Candidate], *, again: bool = False) -> bool:
        if again:
            self._tester.forget()
        seen = self._tester.first_failing(candidates)
        self.best = seen or self.best
        return seen is not None

    def _with_budget(self, length: int) -> Case:
        return replace(self.best.case, max_tokens=length, min_tokens=min(self.best.case.min_tokens, length))

    def _fault_position(self) -> int:
        result = self.best.result
        known = (result.first_wrong, result.first_divergence, self.best.job.request.max_tokens)
        return next(position for position in known if position is not None)

    def _k(self) -> int:
        return draft_length(parse_spec(self.best.variant.label))


def _shrunk_from(first: CaseOutcome, best: CaseOutcome) -> Iterator[str]:
    (others, prompt, budget), (others_left, prompt_left, budget_left) = first.size, best.size
    unit = "tokens" if best.job.request.prompt_ids else "characters"
    sizes = {
        f"prompt {unit}": (f"{prompt:,}", f"{prompt_left:,}"),
        "max_tokens": (f"{budget:,}", f"{budget_left:,}"),
        "other requests": (f"{others:,}", f"{others_left:,}"),
        "k": tuple(draft_length(parse_spec(seen.variant.label)) for seen in (first, best)),
    }
    if changes := [f"{name} from {old} to {new}" for name, (old, new) in sizes.items() if old != new]:
        yield f"Shrunk: {', '.join(changes)}."


def _words(text: str) -> list[str]:
    return re.findall(r"\s*\S+\s*", text)


def _short_prompts(ids: Sequence[int]) -> Iterator[Sequence[int]]:
    """Ends of the prompt. A repeated one gives an n-gram drafter something to copy."""
    for length in (2, 4, 1, 3, 6, 8) if ids else ():
        yield (*ids[-length:], *ids[-length:])
