"""Sorts failures by their cause, so that one bug met fifty times is shrunk and reported once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from specparity.judging.verdicts import Verdict
from specparity.reporting.report import Finding, Result
from specparity.runner.phases.isolate import Isolation
from specparity.search import traits
from specparity.search.shrinker import Shrunk
from specparity.search.variant_runner import CaseOutcome, Variant
from specparity.specs import parse_spec

# These say nothing of why. Such failures are told apart by what they need.
_VAGUE = ("", "length")
_MOST_SHRINKS = 3
_SMALL_PROMPT = 16
_MOST_RESULTS = 20
# A crash costs a start each time. Another known failure only costs its own request, and may hide a new one.
_WELCOME_AFTER_CRASH = 0.02
_WELCOME_AFTER_FAILURE = 0.25


@dataclass
class Bucket:
    shrunk: Shrunk
    #: The traits that the failure was shown to need.
    signature: frozenset[str] = frozenset()
    shrinks: int = 0
    methods: dict[str | None, None] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)

    @property
    def result(self) -> Result:
        return self.shrunk.best.result

    def covers(self, result: Result, its_traits: frozenset[str]) -> bool:
        if (result.verdict, result._cause) != (self.result.verdict, self.result._cause):
            return False
        if result.known_bug or self.result.known_bug:
            return result.known_bug == self.result.known_bug
        if result._cause not in _VAGUE:
            return True
        # With no trigger in common, nothing says that two methods fail for one reason.
        return self.signature <= its_traits if self.signature else _method(result) in self.methods

    def count(self, result: Result) -> None:
        self.methods[_method(result)] = None
        if len(self.results) < _MOST_RESULTS:
            self.results.append(result)

    def finding(self) -> Finding:
        best, own = self.shrunk.best, _method(self.result)
        needed = best.scenario if self.shrunk.finished else None
        finding = best.finding(
            Isolation(scenario=needed, recurrence=self.shrunk.recurrence), self.shrunk.location
        )
        methods = ", ".join(str(method) for method in self.methods if method != own)
        trigger = " + ".join(sorted(self.signature))
        notes = [*self.shrunk.notes]
        if finding.rerun_dtype:
            notes.append(f"It shows in {finding.rerun_dtype}, where the near-ties were run again.")
        if methods:
            notes.append(f"Also with {methods}.")
        return replace(
            finding,
            cause=finding.cause if finding.cause not in _VAGUE else f"{finding.cause} {trigger}".strip(),
            results=(
                self.result,
                *(r for r in self.results if r.case and r.case.id != self.shrunk.best.case.id),
            ),
            needs=tuple(self.shrunk.needs.values()),
            notes=tuple(notes),
        )


class FailureBuckets:
    def __init__(self, base: Variant) -> None:
        self._base = base
        self.causes: list[Bucket] = []

    def enter(self, seen: CaseOutcome, boundaries: Mapping[str, int]) -> Bucket | None:
        """Its cause, if this failure is worth shrinking: the first of it, or a better start than before."""
        its_traits = traits.of_failure(seen, self._base, boundaries)
        cause = next((cause for cause in self.causes if cause.covers(seen.result, its_traits)), None)
        if cause is None:
            cause = Bucket(Shrunk(best=seen, needs={}, notes=("It was not shrunk.",), finished=False))
            self.causes.append(cause)
        cause.count(seen.result)
        best = cause.shrunk.best
        promising = best.size[1] > _SMALL_PROMPT and seen.size[1] < best.size[1]
        return cause if cause.shrinks < _MOST_SHRINKS and (promising or not cause.shrunk.finished) else None

    def settle(self, cause: Bucket, shrunk: Shrunk, boundaries: Mapping[str, int]) -> None:
        cause.shrinks += 1
        before = cause.shrunk
        had = traits.of_failure(before.best, self._base, boundaries)
        is_vague = cause.result._cause in _VAGUE and not cause.result.known_bug
        if cause.shrinks > 1 and is_vague and not traits.telling(shrunk.needs) <= had:
            # It needs what the first case never had, so it is another bug.
            cause = Bucket(shrunk, shrinks=1)
            cause.count(shrunk.best.result)
            self.causes.append(cause)
        if cause.shrinks > 1 and (not shrunk.finished, shrunk.best.size) >= (
            not before.finished,
            before.best.size,
        ):
            return
        cause.shrunk, cause.signature = shrunk, traits.telling(shrunk.needs)
        for other in [other for other in self.causes if other is not cause and shrunk.finished]:
            # What it seemed to need was chance, since the same failure comes with less.
            if other.shrunk.finished and cause.covers(other.result, other.signature):
                self.causes.remove(other)
                for result in other.results:
                    cause.count(result)

    def welcome(self, variant: Variant, its_traits: frozenset[str]) -> float:
        """The chance that a case is worth running, given the failures that it would meet again."""
        method, all_traits = (
            parse_spec(variant.label).method,
            its_traits | traits.of_variant(variant, self._base),
        )
        chances = (
            _WELCOME_AFTER_CRASH
            if cause.result.verdict in (Verdict.CRASH, Verdict.HANG)
            else _WELCOME_AFTER_FAILURE
            for cause in self.causes
            if method in cause.methods and cause.signature & its_traits and cause.signature <= all_traits
        )
        return min(chances, default=1.0)

    def findings(self, pending: Sequence[CaseOutcome]) -> Iterator[Finding]:
        """With the `pending` failures, which stay out of the buckets."""
        copy = FailureBuckets(self._base)
        copy.causes = [replace(c, methods=dict(c.methods), results=list(c.results)) for c in self.causes]
        for seen in pending:
            copy.enter(seen, {})
        return (cause.finding() for cause in copy.causes)


def _method(result: Result) -> str | None:
    return parse_spec(result.spec or "").method
