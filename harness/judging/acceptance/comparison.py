"""Whether acceptance has dropped from a baseline to a candidate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from specparity.backends import Counters
from specparity.judging.acceptance.figures import Acceptance, accepted_at, measure, rate_interval
from specparity.judging.acceptance.intervals import (
    TAIL,
    Interval,
    jackknife_variance,
    student,
    within_draft_inflation,
)
from specparity.judging.verdicts import Outcome

#: A share of the baseline's rate. The public report's drop from 19.1% to 16.7% is 13%. With a smaller
#: margin, its 60,000 drafted tokens could not clear the harmless 20.3% against 19.9%.
DEFAULT_MARGIN = 0.1
_FEWEST_PAIRS = 3
# Budgets and stops cut drafts short, which moves their mean length by less than this factor.
_SAME_LENGTH = 1.25
# Requests' rates are skewed. With all of a tail of 2.5%, unpaired sides of 24 alarmed 3% of the time.
_MEASURED_SHARE = 0.6

Pair = tuple[Counters, Counters]


@dataclass(frozen=True, kw_only=True)
class Comparison:
    #: FAIL for a drop that is significant and beyond the margin; PASS if such a drop is ruled out.
    outcome: Outcome
    message: str
    baseline: Acceptance
    candidate: Acceptance
    #: The candidate's rate less the baseline's.
    difference: float | None = None
    interval: Interval | None = None
    #: If inconclusive: about how many times as much data would settle it, where more can.
    data_factor: float | None = None
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return {
            "outcome": self.outcome.value,
            "message": self.message,
            "difference": self.difference,
            "interval": self.interval and list(self.interval),
            "data_factor": self.data_factor,
            "notes": list(self.notes),
        }


def compare_unpaired(
    baseline: Acceptance, candidate: Acceptance, *, margin: float = DEFAULT_MARGIN, tail: float = TAIL
) -> Comparison:
    """`tail` is the most that the chance of a false alarm may be, and that of a false pass."""
    return _compare(baseline, candidate, (), margin, tail)


def compare_paired(
    pairs: Sequence[Pair], *, margin: float = DEFAULT_MARGIN, tail: float = TAIL
) -> Comparison:
    """Each pair is what the baseline and the candidate counted on the same request or wave."""
    baseline, candidate = (measure([pair[side] for pair in pairs]) for side in (0, 1))
    return _compare(baseline, candidate, pairs, margin, tail)


def _compare(
    baseline: Acceptance, candidate: Acceptance, pairs: Sequence[Pair], margin: float, tail: float
) -> Comparison:
    unsettled = Comparison(outcome=Outcome.INCONCLUSIVE, message="", baseline=baseline, candidate=candidate)
    for name, side in (("baseline", baseline), ("candidate", candidate)):
        if not side.drafted:
            return replace(unsettled, message=f"The {name} drafted nothing, so it has no rate to compare.")
    if not baseline.accepted and not candidate.accepted:
        return replace(unsettled, message="Neither side had a draft accepted, so there is no drop to find.")
    subject = "Acceptance"
    lengths = sorted(side.draft_length for side in (baseline, candidate) if side.draft_length)
    unlike = len(lengths) == 2 and lengths[1] > _SAME_LENGTH * lengths[0]
    if unlike:
        note = f"Drafts are {baseline.draft_length:.1f} against {candidate.draft_length:.1f} tokens long"
        unsettled = replace(unsettled, notes=(f"{note}, and longer drafts have a lower rate by nature.",))
    if unlike and baseline.per_position and candidate.per_position:
        subject, unlike = "Acceptance of a draft's first token", False
        pairs = [(_first(a, baseline), _first(b, candidate)) for a, b in pairs]
        baseline, candidate = (
            measure([_first(cluster, side) for cluster in side.clusters]) for side in (baseline, candidate)
        )
    interval = _paired(pairs, baseline, candidate, tail) or _unpaired(baseline, candidate, tail)
    judged = _judge(replace(unsettled, interval=interval), subject, _rate(baseline), _rate(candidate), margin)
    shorter = (candidate.mean_length or 0) < (1 - margin) * (baseline.mean_length or 0)
    if unlike and judged.outcome is (Outcome.PASS if shorter else Outcome.FAIL):
        return replace(unsettled, message="The rate and the mean length disagree. Compare at the same k.")
    return judged


def _judge(found: Comparison, subject: str, before: float, after: float, margin: float) -> Comparison:
    assert found.interval is not None
    (low, high), difference, allowed = found.interval, after - before, margin * before
    found = replace(found, difference=difference)
    change = (
        f"{subject} went from {before:.1%} to {after:.1%}, "
        f"{100 * difference:+.1f} points ({100 * low:+.1f} to {100 * high:+.1f})"
    )
    limit = f"the margin of {100 * margin:g}%"
    if high < 0 and difference < -allowed:
        drop = f"a drop of {-difference / before:.0%}, which is significant and beyond {limit}"
        return replace(found, outcome=Outcome.FAIL, message=f"{change}: {drop}.")
    if low > 0 and difference > allowed:
        rise = "A marked rise is worth a look too: a model that loops is easy to draft for."
        found = replace(found, notes=(*found.notes, rise))
    if low >= -allowed:
        return replace(found, outcome=Outcome.PASS, message=f"{change}: a drop beyond {limit} is ruled out.")
    if difference < -allowed:
        factor = ((high - difference) / difference) ** 2
    else:
        # An estimate at the margin's edge would ask for no end of data, and is unlikely to stay there.
        factor = ((difference - low) / (max(difference + allowed, allowed / 4) or difference - low)) ** 2
    # Twice what would only just do, since the estimate will move.
    factor = math.ceil(2 * factor)
    doubt = f"too little data to show or to rule out a drop beyond {limit}"
    return replace(
        found, data_factor=factor, message=f"{change}: {doubt}. It takes about {factor:,} times as much."
    )


def _paired(
    pairs: Sequence[Pair], baseline: Acceptance, candidate: Acceptance, tail: float
) -> Interval | None:
    if min(len(pairs), len(baseline.clusters), len(candidate.clusters)) < _FEWEST_PAIRS:
        return None
    rows = [(a.accepted, a.drafted, b.accepted, b.drafted) for a, b in pairs]
    difference = _rate(candidate) - _rate(baseline)
    variance = jackknife_variance(rows, lambda a, of_a, b, of_b: b / of_b - a / of_a)
    # A few short requests can agree by chance. The tokens that differ vary at least as a count does.
    inflation = within_draft_inflation(_rate(baseline), baseline.likely_length)
    least = abs(difference) * inflation / max(baseline.drafted, candidate.drafted)
    half = student([a.drafted + b.drafted for a, b in pairs], tail) * math.sqrt(max(variance, least))
    return max(difference - half, -1.0), min(difference + half, 1.0)


def _unpaired(baseline: Acceptance, candidate: Acceptance, tail: float) -> Interval:
    """Newcombe's: each side's distance to the end of its own interval, added in quadrature."""
    (a_low, a_high), (b_low, b_high) = (
        rate_interval(side.clusters, side.likely_length, tail * (1 if side.assumption else _MEASURED_SHARE))[
            0
        ]
        for side in (baseline, candidate)
    )
    a, b = _rate(baseline), _rate(candidate)
    return b - a - math.hypot(b - b_low, a_high - a), b - a + math.hypot(b_high - b, a - a_low)


def _first(cluster: Counters, side: Acceptance) -> Counters:
    drafts = cluster.drafts or math.ceil(cluster.drafted / side.likely_length)
    return Counters(drafted=drafts, accepted=accepted_at(cluster, 0), drafts=drafts)


def _rate(side: Acceptance) -> float:
    return min(side.accepted / side.drafted, 1.0)
