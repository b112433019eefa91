"""Asks whether a smaller case still shows the same failure."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from specparity.backends import Generation, UsageError
from specparity.cases.case import Case
from specparity.judging.verdicts import Outcome, Verdict
from specparity.runner.scenario import jobs_of
from specparity.search.bench import Bench, Seen, Variant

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
    def of(seen: Seen) -> "Candidate":
        return Candidate(seen.variant, tuple(job.case for job in jobs_of(seen.scenario)))

    def with_case(self, case: Case) -> "Candidate":
        return replace(self, cases=tuple(case if other.id == case.id else other for other in self.cases))


class Trials:
    def __init__(self, bench: Bench, failure: Seen, deadline: float) -> None:
        self._bench = bench
        self._failure = failure.result
        self._id = failure.case.id
        self.deadline = deadline
        #: How often a candidate is tried before it counts as passing.
        self.attempts = 1
        #: Whether each is tried on new engines.
        self.isolated = False
        self._passed: set[str] = set()
        self._ran: list[Variant] = []

    def first_failing(self, candidates: Iterable[Candidate]) -> Seen | None:
        """They share a variant. If only one engine fits they go as one batch, to save starts."""
        untried = [candidate for candidate in candidates if repr(candidate) not in self._passed]
        batches = [[candidate] for candidate in untried] if self.isolated else [untried] * bool(untried)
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

    def play(self, candidates: Sequence[Candidate]) -> Seen | None:
        """Once each, whatever they did before."""
        self.check_time()
        if self.isolated:
            self._bench.restart()
        scenarios = [candidate.cases for candidate in candidates]
        try:
            for seen in self._bench.play(candidates[0].variant, scenarios, judged=self._id):
                if seen.result.speculative != Generation() and seen.variant not in self._ran:
                    self._ran.append(seen.variant)
                if self._is_the_same(seen):
                    return seen
                self.check_time()
        except UsageError:
            # The engine does not come up without a setting.
            return None
        return None

    def look(self, candidate: Candidate) -> Seen | None:
        """Its result, whatever that is."""
        self.check_time()
        return next(self._bench.play(candidate.variant, [candidate.cases], judged=self._id), None)

    def check_time(self, starts: int = 0) -> None:
        if time.monotonic() + starts * self._bench.seconds_per_start >= self.deadline:
            raise OutOfTimeError

    def _is_the_same(self, seen: Seen) -> bool:
        old, new = self._failure, seen.result
        if new.outcome is not Outcome.FAIL or (new.verdict, new._cause) != (old.verdict, old._cause):
            return False
        if new.verdict is not Verdict.WRONG_TOKEN or new.regret is None:
            return True
        tolerance = self._bench.noise.tolerance if self._bench.noise else 0.0
        clear = max(_CLEAR_REGRET, _CLEAR_OF_NOISE * tolerance)
        # A little under the first regret, which is not repeated to the last digit.
        return new.regret >= (clear if old.regret is None else min(clear, 0.9 * old.regret))
