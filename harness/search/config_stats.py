"""What a search has seen of one variant."""

from collections import Counter
from dataclasses import dataclass, field, replace

from specparity.backends import Counters
from specparity.judging.judge import PLAIN_FAILS
from specparity.judging.verdicts import Outcome, Verdict
from specparity.reporting.assembly import SpecCounts, summarise_spec
from specparity.reporting.checks import Check
from specparity.reporting.report import Result, SpecSummary
from specparity.search.variant_runner import CaseOutcome, Variant

# The report lists this many results of each verdict for a variant, and counts the rest.
_MOST_LISTED = 50


@dataclass
class ConfigStats:
    variant: Variant
    #: False if the search picked it, so that it may turn out to test nothing.
    required: bool
    notes: list[str] = field(default_factory=list)
    verdicts: Counter[Verdict] = field(default_factory=Counter)
    counters: Counters | None = None
    checks: list[Check] = field(default_factory=list)
    #: Made-up cases that differ, as samples may.
    sampled: int = 0
    listed: list[Result] = field(default_factory=list)
    _counts: SpecCounts = field(default_factory=SpecCounts)
    _reasons: dict[str, str] = field(default_factory=dict)

    @property
    def fails(self) -> bool:
        return Outcome.FAIL in (
            *self._counts.outcomes,
            *(check.outcome for check in self.checks if not check.allowed),
        )

    def record(self, seen: CaseOutcome, *, made_up: bool) -> None:
        result = seen.result
        self.verdicts[result.verdict] += 1
        sampled = result.verdict is Verdict.DIFFERS and seen.case.temperature > 0
        # One sample is only checked by rule, and a made-up request may be one that the engine never takes.
        excused = made_up and (sampled or result._cause == PLAIN_FAILS) and result.outcome is not Outcome.FAIL
        self._counts.add(replace(result, outcome=Outcome.SKIPPED) if excused else result)
        self.sampled += sampled and excused
        if result.outcome in (Outcome.SKIPPED, Outcome.INCONCLUSIVE) and not sampled:
            self._reasons.setdefault(result.verdict, result.message)
        if not made_up or (not excused and self.verdicts[result.verdict] <= _MOST_LISTED):
            self.listed.append(result)

    def summary(self) -> SpecSummary:
        summary = summarise_spec(self.variant.label, self._counts, self.counters, self.checks)
        untested = summary.outcome is not Outcome.PASS and Outcome.INCONCLUSIVE not in self._counts.outcomes
        if untested and not self.fails:
            owed = self.required and set(self.verdicts) != {Verdict.REFUSED}
            summary = replace(summary, outcome=Outcome.INCONCLUSIVE if owed else Outcome.SKIPPED)
        reasons = (
            f"{self.verdicts[Verdict(key)]} {key}, such as: {why}" for key, why in self._reasons.items()
        )
        return replace(summary, notes=(*self.notes, *reasons, *summary.notes))
