"""What a search has seen of one variant."""

from collections import Counter
from dataclasses import dataclass, field

from specparity.backends import Counters
from specparity.judging.judge import PLAIN_FAILS
from specparity.judging.outcomes import rollback_warning, why_unproven
from specparity.judging.verdicts import Outcome, Verdict
from specparity.reporting.report import Result, SpecSummary
from specparity.search.bench import Seen, Variant

# The report lists this many results of each verdict for a variant, and counts the rest.
_MOST_LISTED = 50


@dataclass
class Tally:
    variant: Variant
    #: False if the search picked it, so that it may turn out to test nothing.
    required: bool
    notes: list[str] = field(default_factory=list)
    verdicts: Counter[Verdict] = field(default_factory=Counter)
    counters: Counters | None = None
    #: Made-up cases that differ, as samples may.
    sampled: int = 0
    listed: list[Result] = field(default_factory=list)
    _outcomes: set[Outcome] = field(default_factory=set)
    _reasons: dict[str, str] = field(default_factory=dict)

    def record(self, seen: Seen, *, made_up: bool) -> None:
        result = seen.result
        self.verdicts[result.verdict] += 1
        sampled = result.verdict is Verdict.DIFFERS and seen.case.temperature > 0
        # A sample is only checked by rule, and a made-up request may be one that the engine never takes.
        expected = sampled or result._cause == PLAIN_FAILS
        outcome = (
            Outcome.SKIPPED if made_up and expected and result.outcome is not Outcome.FAIL else result.outcome
        )
        self._outcomes.add(outcome)
        self.sampled += sampled and outcome is Outcome.SKIPPED
        if outcome in (Outcome.SKIPPED, Outcome.INCONCLUSIVE) and not sampled:
            self._reasons.setdefault(result.verdict, result.message)
        if (outcome is result.outcome and self.verdicts[result.verdict] <= _MOST_LISTED) or not made_up:
            self.listed.append(result)

    def summary(self) -> SpecSummary:
        unproven = why_unproven(self.counters) if Outcome.PASS in self._outcomes else None
        if Outcome.FAIL in self._outcomes:
            outcome, unproven = Outcome.FAIL, None
        elif Outcome.INCONCLUSIVE in self._outcomes or self._mostly_unanswered():
            outcome = Outcome.INCONCLUSIVE
        elif Outcome.PASS in self._outcomes and not unproven:
            outcome = Outcome.PASS
        else:
            refused = set(self.verdicts) == {Verdict.REFUSED}
            outcome = Outcome.INCONCLUSIVE if self.required and not refused else Outcome.SKIPPED
        reasons = [
            f"{self.verdicts[Verdict(verdict)]} {verdict}, such as: {reason}"
            for verdict, reason in self._reasons.items()
        ]
        return SpecSummary(
            spec=self.variant.label,
            outcome=outcome,
            drafted=self.counters.drafted if self.counters else None,
            accepted=self.counters.accepted if self.counters else None,
            notes=tuple(filter(None, (*self.notes, *reasons, unproven, rollback_warning(self.counters)))),
        )

    def _mostly_unanswered(self) -> bool:
        return self.required and self.verdicts[Verdict.NO_BASELINE] > self.verdicts.total() / 2
