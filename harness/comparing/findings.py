"""What one spec's comparison comes to: regressions, a dead drafter, and requests that failed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from specparity.backends.errors import last_lines
from specparity.backends.values import is_crash_or_hang
from specparity.cases.case import Case
from specparity.comparing.arm import Arm
from specparity.comparing.plan import RequestKey
from specparity.comparing.report import ComparisonRow
from specparity.judging.verdicts import Outcome
from specparity.reporting.report import Finding

_ONLY_WHEN_SAMPLING = (
    "At temperature 0 the setups agree, so the weights are not the likely cause. Look at how drafts are "
    "sampled and verified above it."
)


def find(rows: Sequence[ComparisonRow], baseline: Arm, candidate: Arm) -> Iterator[Finding]:
    label = candidate.label
    lines = [
        f"At temperature {row.temperature:g}: {row.comparison.message}"
        for row in rows
        if row.comparison.outcome is Outcome.FAIL
    ]
    health = candidate.judge_drafter()
    if health.outcome is Outcome.FAIL:
        # One cause, one finding.
        yield _finding("dead_drafter", label, "\n".join([*lines, health.message]), None)
    elif lines:
        yield _finding(
            "acceptance_regression", label, "\n".join([*lines, *_causes(rows, baseline, candidate)]), None
        )
    own = [key for key in candidate.failures if _is_candidates_fault(key, baseline, candidate)]
    if own:
        failure = candidate.failures[own[0]]
        message = f"On the candidate alone, at temperature {own[0].temperature:g}: {failure.message}"
        yield _finding(failure.kind, label, message + last_lines(failure), candidate.job(own[0]).case)


def failure_notes(baseline: Arm, candidate: Arm) -> Iterator[tuple[Outcome, str]]:
    """Failed requests that are no finding. A refusal is skipped, and anything else leaves a doubt."""
    for arm in (baseline, candidate):
        by_cause: dict[tuple[str, str], list[RequestKey]] = defaultdict(list)
        for key, failure in arm.failures.items():
            if arm is baseline or not _is_candidates_fault(key, baseline, candidate):
                by_cause[failure.kind, failure.message].append(key)
        for (kind, message), keys in by_cause.items():
            which = f"{keys[0].case_id} and {len(keys) - 1} more" if keys[1:] else keys[0].case_id
            outcome = Outcome.SKIPPED if kind == "refused" else Outcome.INCONCLUSIVE
            yield outcome, f"Left out, {kind} on the {arm.name} ({which}): {message}"


def _causes(rows: Sequence[ComparisonRow], baseline: Arm, candidate: Arm) -> list[str]:
    if any(not row.temperature and row.comparison.outcome is Outcome.PASS for row in rows):
        return [_ONLY_WHEN_SAMPLING]
    return [line for line in candidate.health.advice or () if line not in (baseline.health.advice or ())]


def _is_candidates_fault(key: RequestKey, baseline: Arm, candidate: Arm) -> bool:
    return is_crash_or_hang(candidate.failures[key]) and key in baseline.answered


def _finding(kind: str, label: str, message: str, case: Case | None) -> Finding:
    return Finding(kind=kind, message=message, symptoms=(), spec=label, results=(), case=case, command=None)
