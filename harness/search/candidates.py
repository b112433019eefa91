"""Asks whether a smaller case still shows the same failure."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from specparity.backends import Generation, UsageError
from specparity.cases.case import Case
from specparity.judging.verdicts import Outcome, Verdict
from specparity.runner.scenario import jobs_of
from specparity.search.variant_runner import CaseOutcome, Variant, VariantRunner

# No real fault has been seen below 0.06 nats, and a case that only just fails will pass on another machine.
_CLEAR_REGRET = 0.05
_CLEAR_OF_NOISE = 2


class OutOfTimeError(Exception):
    pass


@dataclass(frozen=True)
class Candidate:
    variant: Variant
    #: In their order, since a fault can depend on the row.
    cases: tuple[Case, ...]

    @staticmethod
    def of(seen: CaseOutcome) -> "Candidate":
        return Candidate(seen.variant, tuple(job.case for job in jobs_of(seen.scenario)))

    def with_case(self, case: Case) -> "Candidate":
        return replace(self, cases=tuple(case if other.id == case.id else other for other in self.cases))


class ShrinkLimits(NamedTuple):
    deadline: float
    #: For the whole search, where only one engine fits at a time.
    starts: float


class CandidateTester:
    def __init__(self, runner: VariantRunner, failure: CaseOutcome, limits: ShrinkLimits) -> None:
        self._runner = runner
        self._failure = failure.result
        self._id = failure.case.id
        self._limits = limits
        #: Whether the speculative engine's own prefill judges, so that no engines are swapped.
        self.by_prefill = False
        #: How often a candidate is tried before it counts as passing.
        self.attempts = 1
        #: Whether each is tried on new engines.
        self.isolated = False
        self._passed: set[str] = set()
        self._ran: list[Variant] = []

    def first_failing(self, candidates: Iterable[Candidate]) -> CaseOutcome | None:
        """They share a variant. If only one engine fits they go as one batch, to save starts."""
        untried = [candidate for candidate in candidates if repr(candidate) not in self._passed]
        batches = [[candidate] for candidate in untried] if self.isolated or not untried else [untried]
        for batch in batches:
            for _ in range(self.attempts):
                if found := self.play(batch):
                    return found
            self._passed |= set(map(repr, batch))
        return None

    def ran(self, variant: Variant) -> bool:
        """Whether it has given an output. If not, nothing is known of the failure there."""
        return variant in self._ran

    def forget(self) -> None:
        self._passed.clear()

    def play(self, candidates: Sequence[Candidate]) -> CaseOutcome | None:
        """Once each, whatever they did before."""
        self.check_time()
        if self.isolated:
            self._runner.restart()
        scenarios = [candidate.cases for candidate in candidates]
        try:
            for seen in self._runner.play(
                candidates[0].variant, scenarios, judged=self._id, by_prefill=self.by_prefill
            ):
                if seen.result.speculative != Generation() and seen.variant not in self._ran:
                    self._ran.append(seen.variant)
                if self._is_the_same(seen):
                    return seen
                if time.monotonic() >= self._limits.deadline:
                    raise OutOfTimeError
        except UsageError:
            # The engine does not come up without a setting.
            return None
        return None

    def outcome_of(self, candidate: Candidate) -> CaseOutcome | None:
        """Its result, whatever that is."""
        self.check_time()
        return next(
            self._runner.play(
                candidate.variant, [candidate.cases], judged=self._id, by_prefill=self.by_prefill
            ),
            None,
        )

    def check_time(self, starts: int = 0) -> None:
        """Where engines are swapped, a try costs two starts. By prefill, one is kept to confirm the last."""
        usage = self._runner.usage
        if self._runner.must_swap:
            starts = max(starts, 1 if self.by_prefill else 2)
            if usage.starts + starts > self._limits.starts:
                raise OutOfTimeError
        if time.monotonic() + starts * usage.seconds_per_start >= self._limits.deadline:
            raise OutOfTimeError

    def _is_the_same(self, seen: CaseOutcome) -> bool:
        old, new = self._failure, seen.result
        if new.outcome is not Outcome.FAIL or (new.verdict, new._cause, new.known_bug) != (
            old.verdict,
            old._cause,
            old.known_bug,
        ):
            return False
        if new.verdict is not Verdict.WRONG_TOKEN or new.regret is None:
            return True
        noise = self._runner.noise.get(seen.variant.dtype)
        tolerance = noise.tolerance if noise else 0.0
        clear = max(_CLEAR_REGRET, _CLEAR_OF_NOISE * tolerance)
        # A little under the first regret, which is not repeated to the last digit.
        return new.regret >= (clear if old.regret is None else min(clear, 0.9 * old.regret))
