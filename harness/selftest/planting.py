"""Plants one fault, and says what the default run makes of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from specparity.backends.reference.faults.fault import Fault
from specparity.cases.suites import STANDARD
from specparity.judging.acceptance import compare_paired
from specparity.judging.divergence import first_divergence
from specparity.judging.families import Family
from specparity.judging.verdicts import Outcome
from specparity.reporting.report import Report, Result
from specparity.selftest.default_runs import DefaultRuns, FaultyRun
from specparity.selftest.rivals import rivals_alarmed
from specparity.selftest.true_stages import family_of, true_stage
from specparity.specs import parse_spec

SCREEN = "screen"
#: What a catch may take. `compare` holds a poor drafter against a healthy twin, which a run does not have.
COMPARE, FLOAT32 = "compare", "float32"


@dataclass(kw_only=True)
class Planted:
    fault: str
    family: str
    #: Where it is planted. None if that is in none of the stages.
    stage: str | None = None
    held_out: bool
    fired: bool = False
    #: The kinds of the findings. Empty if it was missed.
    caught_as: list[str] = field(default_factory=list)
    needed: str | None = None
    #: The suite that caught it.
    workload: str | None = None
    #: Of the speculative side's first pass, until it was caught.
    tokens: int = 0
    #: The other checks that fail on the same generations.
    also_caught_by: list[str] = field(default_factory=list)
    #: Cases with a changed token, those of them that fail, and those that name that very token.
    changed: int = 0
    failing: int = 0
    located: int = 0
    #: Whether the family that the finding names is the right one. None if it names none.
    right_family: bool | None = None
    #: The stage that the first finding names, if any, and its evidence.
    named_stage: str | None = None
    where: str | None = None

    @property
    def is_poor_drafter(self) -> bool:
        """It changes no output."""
        return self.family == Family.DRAFTER.value


def plant(runs: DefaultRuns, fault: Fault, labels: Sequence[str]) -> Planted:
    """With the first spec that it can be planted in."""
    stage = true_stage(fault)
    planted = Planted(
        fault=fault.name, family=family_of(fault).value, stage=stage and stage.value, held_out=fault.held_out
    )
    if label := next((label for label in labels if fault.method in (None, parse_spec(label).method)), None):
        _describe(planted, runs.faulty(label, fault))
    return planted


def lower_acceptance(run: FaultyRun) -> list[str]:
    counted = ((twin.speculative.counters, result.speculative.counters) for twin, result in _twins(run))
    pairs = [(before, after) for before, after in counted if before and after]
    return ["lower acceptance"] if pairs and compare_paired(pairs).outcome is Outcome.FAIL else []


def _describe(planted: Planted, run: FaultyRun) -> None:
    # A run that fails without the fault too proves nothing.
    findings = () if run.healthy.findings else run.report.findings
    planted.caught_as = sorted({finding.kind for finding in findings})
    if findings and all(finding.rerun_dtype for finding in findings):
        planted.needed = FLOAT32
    if not findings and planted.is_poor_drafter and (kinds := lower_acceptance(run)):
        planted.caught_as, planted.needed = kinds, COMPARE
    if named := {finding.family for finding in findings if finding.family}:
        planted.right_family = planted.family in named
    if findings:
        planted.named_stage, planted.where = findings[0].stage, findings[0].where
    planted.fired = bool(run.fired_at or planted.caught_as)
    planted.workload = STANDARD if planted.caught_as else None
    planted.tokens = _tokens(run.report)
    if planted.fired:
        others = rivals_alarmed(run.report.results) | ({SCREEN} if run.screen_fails else set())
        planted.also_caught_by = sorted(others)
    for position, result in _changed_tokens(run):
        planted.changed += 1
        planted.failing += result.outcome is Outcome.FAIL
        planted.located += result.outcome is Outcome.FAIL and result.first_wrong == position


def _twins(run: FaultyRun) -> Iterator[tuple[Result, Result]]:
    healthy = {result.case.id: result for result in run.healthy.results if result.case}
    return ((healthy[result.case.id], result) for result in run.report.results if result.case)


def _changed_tokens(run: FaultyRun) -> Iterator[tuple[int, Result]]:
    """The truth is where an output leaves its healthy twin, once the fault has touched it."""
    for twin, result in _twins(run):
        right, own = twin.speculative.token_ids or (), result.speculative.token_ids or ()
        position = first_divergence(right, own)
        if result.case is None or result.case.temperature or position in (None, len(right), len(own)):
            continue
        assert position is not None
        if run.fired_at.get(result.case.id, len(own)) <= position:
            yield position, result


def _tokens(report: Report) -> int:
    checks = (check for spec in report.specs for check in spec.checks if check.name == "sampling")
    sampled = sum(check.figures["tokens"] for check in checks)
    greedy = (result for result in report.results if result.case and not result.case.temperature)
    return int(sampled) + sum(len(result.speculative.token_ids or ()) for result in greedy)
