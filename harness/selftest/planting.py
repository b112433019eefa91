"""Plants one fault, and tries workloads until it is caught."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from specparity.backends.reference.faults.fault import Fault
from specparity.judging.acceptance import compare_paired
from specparity.judging.causes import Family
from specparity.judging.divergence import first_divergence
from specparity.judging.verdicts import Outcome
from specparity.reporting.report import Report
from specparity.selftest.rig import Played, Rig
from specparity.selftest.rivals import rivals_alarmed
from specparity.selftest.workloads import Workload, workloads_for
from specparity.specs import parse_spec

#: What `compare` and the gate find, since one run by itself has nothing to hold its acceptance against.
LOWER_ACCEPTANCE = "lower acceptance"
SCREEN = "screen"


@dataclass(kw_only=True)
class Planted:
    fault: str
    family: int | None
    held_out: bool
    fired: bool = False
    #: The kinds of the findings. Empty if it was missed.
    caught_as: list[str] = field(default_factory=list)
    needed_float32: bool = False
    workload: str | None = None
    #: Of the speculative side's first pass, over all workloads until it was caught.
    tokens: int = 0
    #: The other checks that fail on the same generations.
    also_caught_by: list[str] = field(default_factory=list)
    #: Cases in which it changed a token, those of them that fail, and those that name that very token.
    changed: int = 0
    failing: int = 0
    located: int = 0
    #: Whether the family that the finding names is the right one. None if it names none.
    right_family: bool | None = None


def plant(rig: Rig, fault: Fault, labels: Sequence[str], *, low_precision: bool) -> Planted:
    planted = Planted(fault=fault.name, family=fault.family, held_out=fault.held_out)
    suitable = [label for label in labels if fault.method in (None, parse_spec(label).method)]
    promising = []
    for workload, label in ((workload, label) for label in suitable for workload in workloads_for(fault)):
        healthy, played = rig.healthy(workload, label), rig.faulty(workload, label, fault.name, float32=False)
        planted.tokens += _tokens(played.report)
        planted.fired |= bool(played.fired_at)
        others = rivals_alarmed(played.report.results) | ({SCREEN} if played.screen_fails else set())
        # An alarm where the fault never fired is luck.
        if played.fired_at or played.report.findings:
            planted.also_caught_by = sorted({*planted.also_caught_by, *others})
        if _record(planted, workload, played, healthy):
            _count_tokens(planted, played, healthy)
            return planted
        promising += [(workload, label)] * bool(played.fired_at and low_precision)
    for workload, label in promising:
        played = rig.faulty(workload, label, fault.name, float32=True)
        if _record(planted, workload, played, rig.healthy(workload, label)):
            planted.needed_float32 = True
            break
    return planted


def alarms(played: Played, healthy: Played) -> list[str]:
    kinds = sorted({finding.kind for finding in played.report.findings})
    pairs = [
        (before.speculative.counters, after.speculative.counters)
        for before, after in zip(healthy.report.results, played.report.results, strict=True)
        if before.speculative.counters and after.speculative.counters
    ]
    return kinds or [LOWER_ACCEPTANCE] * (bool(pairs) and compare_paired(pairs).outcome is Outcome.FAIL)


def _record(planted: Planted, workload: Workload, played: Played, healthy: Played) -> bool:
    """A workload that fails without the fault too proves nothing."""
    if healthy.report.findings or not (kinds := alarms(played, healthy)):
        return False
    planted.caught_as, planted.workload, planted.fired = kinds, workload.name, True
    if kinds == [LOWER_ACCEPTANCE]:
        planted.also_caught_by = sorted({*planted.also_caught_by, SCREEN})
    named = {finding.family for finding in played.report.findings if finding.family}
    if named and planted.family:
        planted.right_family = list(Family)[planted.family - 1].value in named
    return True


def _count_tokens(planted: Planted, played: Played, healthy: Played) -> None:
    for position, first_wrong, fails in _changed_tokens(played, healthy):
        planted.changed += 1
        planted.failing += fails
        planted.located += fails and first_wrong == position


def _changed_tokens(played: Played, healthy: Played) -> Iterator[tuple[int, int | None, bool]]:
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
