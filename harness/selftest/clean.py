"""Runs in which nothing is planted, so that any alarm is false."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from specparity.backends.reference.faults.fault import Fault
from specparity.config import RunConfig
from specparity.judging.verdicts import Outcome
from specparity.reporting.report import Report, Result
from specparity.runner.progress import Progress, Uncounted
from specparity.runner.task import RunTask
from specparity.selftest.planting import kinds_found, lower_acceptance
from specparity.selftest.rivals import rivals_alarmed
from specparity.selftest.workload_runner import ALL_EXTRAS, Extras, WorkloadRunner
from specparity.selftest.workloads import EVERY_WORKLOAD, HELD_OUT, NATURAL_PROMPTS, workloads_for


@dataclass(kw_only=True)
class Clean:
    backend: str
    spec: str
    workload: str
    held_out: bool
    cases: int
    verdicts: dict[str, int]
    #: Cases that neither pass nor fail; all of them if no draft was accepted.
    undecided: int
    #: The messages of the findings.
    false_alarms: list[str]
    also_alarmed: list[str]


def on_reference(runner: WorkloadRunner, labels: Sequence[str], progress: Progress) -> Iterator[Clean]:
    for workload in EVERY_WORKLOAD:
        progress.doing(f"Running {workload.name} with no fault")
        report = runner.healthy(workload, labels[0], ALL_EXTRAS).report
        messages = [f"{finding.kind}: {finding.message}" for finding in report.findings]
        yield _clean(report, report.results, labels[0], workload.name, messages)


def with_control(runner: WorkloadRunner, control: Fault, labels: Sequence[str]) -> Iterator[Clean]:
    for workload in workloads_for(control):
        for label in labels:
            played = runner.faulty(workload, label, control.name, ALL_EXTRAS)
            kinds = kinds_found(played) or lower_acceptance(played, runner.healthy(workload, label, Extras()))
            yield _clean(
                played.report, played.report.results, f"{label}, {control.name}", workload.name, kinds
            )


def on_engine(config: RunConfig, progress: Progress) -> Iterator[Clean]:
    """One run, since a start may take minutes."""
    report = RunTask(config, NATURAL_PROMPTS.selection(), Uncounted(progress)).finish()
    for label in config.specs:
        for name in (NATURAL_PROMPTS.name, HELD_OUT):
            results = [r for r in report.results if r.spec == label and _is_held_out(r) == (name == HELD_OUT)]
            messages = [
                f"{finding.kind}: {finding.message}"
                for finding in report.findings
                if finding.spec == label
                and (any(r in results for r in finding.results) if finding.results else name != HELD_OUT)
            ]
            yield _clean(report, results, label, name, messages)


def _is_held_out(result: Result) -> bool:
    return result.case is not None and result.case.id.startswith(HELD_OUT)


def _clean(report: Report, results: Sequence[Result], spec: str, workload: str, messages: list[str]) -> Clean:
    labels = {result.spec for result in results}
    unproven = any(summary.spec in labels and not summary.accepted for summary in report.specs)
    return Clean(
        backend=report.setup["backend"],
        spec=spec,
        workload=workload,
        held_out=all(map(_is_held_out, results)),
        cases=len(results),
        verdicts=dict(Counter(result.verdict.value for result in results)),
        undecided=sum(unproven or result.outcome not in (Outcome.PASS, Outcome.FAIL) for result in results),
        false_alarms=messages,
        also_alarmed=sorted(rivals_alarmed(results)),
    )
