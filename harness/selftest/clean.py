"""Default runs in which nothing is planted, so that an alarm is false or the engine's own bug."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from specparity.backends.reference.faults.fault import Fault
from specparity.cases.selection import select
from specparity.cases.suites import STANDARD
from specparity.config import RunConfig
from specparity.judging.verdicts import Outcome
from specparity.reporting.report import Report
from specparity.runner.progress import Progress, Uncounted
from specparity.runner.task import RunTask
from specparity.selftest.default_runs import DefaultRuns
from specparity.selftest.planting import lower_acceptance
from specparity.selftest.rivals import rivals_alarmed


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
    #: The messages of the findings, less the engine's known bugs.
    false_alarms: list[str]
    also_alarmed: list[str]


def on_engine(config: RunConfig, progress: Progress) -> Iterator[Clean]:
    report = RunTask(config, select((), ()), Uncounted(progress)).finish()
    return (of_report(report, label) for label in config.specs)


def with_control(runs: DefaultRuns, control: Fault, label: str) -> Clean:
    run = runs.faulty(label, control)
    clean = of_report(run.report, run.report.specs[0].spec)
    alarms = clean.false_alarms or lower_acceptance(run)
    return replace(clean, spec=f"{label}, {control.name}", held_out=control.held_out, false_alarms=alarms)


def of_report(report: Report, label: str) -> Clean:
    results = [result for result in report.results if result.spec == label]
    findings = [finding for finding in report.findings if finding.spec == label and not finding.known_bug]
    unproven = any(summary.spec == label and not summary.accepted for summary in report.specs)
    return Clean(
        backend=report.setup["backend"],
        spec=label,
        workload=STANDARD,
        held_out=False,
        cases=len(results),
        verdicts=dict(Counter(result.verdict.value for result in results)),
        undecided=sum(unproven or result.outcome not in (Outcome.PASS, Outcome.FAIL) for result in results),
        false_alarms=[f"{finding.kind}: {finding.message}" for finding in findings],
        also_alarmed=sorted(rivals_alarmed(results)),
    )
