"""Plants one fault, and tries workloads until it is caught."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from specparity.backends.reference.faults.fault import Fault
from specparity.judging.acceptance import compare_paired
from specparity.judging.divergence import first_divergence
from specparity.judging.families import Family
from specparity.judging.verdicts import Outcome
from specparity.reporting.report import Report
from specparity.selftest.rivals import rivals_alarmed
from specparity.selftest.workload_runner import Extras, WorkloadRun, WorkloadRunner
from specparity.selftest.workloads import Workload, workloads_for
from specparity.specs import parse_spec

SCREEN = "screen"
#: What a catch may take beyond a run's first two passes. `compare` holds acceptance against a healthy twin.
DRIFT, COMPARE, FLOAT32 = "drift", "compare", "float32"


@dataclass(kw_only=True)
class Planted:
    fault: str
    family: str
    held_out: bool
    fired: bool = False
    #: The kinds of the findings. Empty if it was missed.
    caught_as: list[str] = field(default_factory=list)
    needed: str | None = None
    workload: str | None = None
    #: Of the speculative side's first pass, over all workloads until it was caught.
    tokens: int = 0
    #: The other checks that fail on the same generations.
    also_caught_by: list[str] = field(default_factory=list)
    #: In the last run in which it fired: cases with a changed token, those of them that fail, and those
    #: that name that very token.
    changed: int = 0
    failing: int = 0
    located: int = 0
    #: Whether the family that the finding names is the right one. None if it names none.
    right_family: bool | None = None


def plant(runner: WorkloadRunner, fault: Fault, labels: Sequence[str], *, low_precision: bool) -> Planted:
    assert fault.family is not None
    planted = Planted(fault=fault.name, family=list(Family)[fault.family - 1].value, held_out=fault.held_out)
    promising: list[tuple[Workload, str]] = []
    for label in (label for label in labels if fault.method in (None, parse_spec(label).method)):
        # Another drafter is for a fault that has not fired. If it has, one short workload will do.
        for workload in workloads_for(fault)[: 1 if planted.fired else None]:
            played = _try(runner, planted, workload, label)
            if planted.caught_as:
                return planted
            if played.fired_at and low_precision:
                promising.append((workload, label))
    for workload, label in promising:
        if _try_extras(runner, planted, workload, label, FLOAT32):
            break
    return planted


def kinds_found(played: WorkloadRun) -> list[str]:
    return sorted({finding.kind for finding in played.report.findings})


def lower_acceptance(played: WorkloadRun, healthy: WorkloadRun) -> list[str]:
    pairs = [
        (before.speculative.counters, after.speculative.counters)
        for before, after in zip(healthy.report.results, played.report.results, strict=True)
        if before.speculative.counters and after.speculative.counters
    ]
    return ["lower acceptance"] if pairs and compare_paired(pairs).outcome is Outcome.FAIL else []


def _try(runner: WorkloadRunner, planted: Planted, workload: Workload, label: str) -> WorkloadRun:
    healthy, played = (
        runner.healthy(workload, label, Extras()),
        runner.faulty(workload, label, planted.fault, Extras()),
    )
    planted.tokens += _tokens(played.report)
    # An alarm where the fault never fired is luck.
    if played.fired_at or played.report.findings:
        planted.fired = True
        others = rivals_alarmed(played.report.results) | ({SCREEN} if played.screen_fails else set())
        planted.also_caught_by = sorted({*planted.also_caught_by, *others})
        _count_tokens(planted, played, healthy)
    if _record(planted, workload, played, healthy):
        return played
    if not healthy.report.findings and (kinds := lower_acceptance(played, healthy)):
        planted.caught_as, planted.needed, planted.workload = kinds, COMPARE, workload.name
        planted.fired = True
    elif played.fired_at and not any("logprob_drift" in spec.to_dict() for spec in played.report.specs):
        _try_extras(runner, planted, workload, label, DRIFT)
    return played


def _try_extras(runner: WorkloadRunner, planted: Planted, workload: Workload, label: str, need: str) -> bool:
    extras = Extras(drift=need == DRIFT, float32=need == FLOAT32)
    played = runner.faulty(workload, label, planted.fault, extras)
    if played.report.findings and _record(planted, workload, played, runner.healthy(workload, label, extras)):
        planted.needed = need
    return planted.needed is not None


def _record(planted: Planted, workload: Workload, played: WorkloadRun, healthy: WorkloadRun) -> bool:
    """A workload that fails without the fault too proves nothing."""
    if healthy.report.findings or not played.report.findings:
        return False
    planted.caught_as, planted.workload = kinds_found(played), workload.name
    if named := {finding.family for finding in played.report.findings if finding.family}:
        planted.right_family = planted.family in named
    return True


def _count_tokens(planted: Planted, played: WorkloadRun, healthy: WorkloadRun) -> None:
    planted.changed = planted.failing = planted.located = 0
    for position, first_wrong, fails in _changed_tokens(played, healthy):
        planted.changed += 1
        planted.failing += fails
        planted.located += fails and first_wrong == position


def _changed_tokens(played: WorkloadRun, healthy: WorkloadRun) -> Iterator[tuple[int, int | None, bool]]:
    """The truth is where an output leaves its healthy twin, once the fault has touched it."""
    for twin, result in zip(healthy.report.results, played.report.results, strict=True):
        right, own = twin.speculative.token_ids or (), result.speculative.token_ids or ()
        position = first_divergence(right, own)
        if result.case is None or result.case.temperature or position in (None, len(right), len(own)):
            continue
        assert position is not None
        if played.fired_at.get(result.case.id, len(own)) <= position:
            yield position, result.first_wrong, result.outcome is Outcome.FAIL


def _tokens(report: Report) -> int:
    checks = (check for spec in report.specs for check in spec.checks if check.name == "sampling")
    sampled = sum(check.figures["tokens"] for check in checks)
    greedy = (result for result in report.results if result.case and not result.case.temperature)
    return int(sampled) + sum(len(result.speculative.token_ids or ()) for result in greedy)
