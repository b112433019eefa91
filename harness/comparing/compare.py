"""`specparity compare`: two speculative setups on the same prompts."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from specparity.backends import UsageError
from specparity.cases.selection import select_cases
from specparity.cases.suites import FITTED, SMOKE, STANDARD, suite_names
from specparity.comparing.arm import Arm
from specparity.comparing.findings import failure_notes, find
from specparity.comparing.plan import Plan, default_temperatures
from specparity.comparing.report import ComparisonReport, ComparisonRow
from specparity.comparing.rounds import AcceptanceTest
from specparity.comparing.setups import differences, in_candidate, make_configs, settings_of
from specparity.config import RunConfig, fraction, positive
from specparity.judging.acceptance import DEFAULT_MARGIN
from specparity.judging.acceptance.intervals import TAIL
from specparity.judging.outcomes import combine
from specparity.judging.verdicts import Outcome
from specparity.reporting.report import Finding
from specparity.runner.progress import Progress
from specparity.runner.scenario import Job, unencodable_note
from specparity.runner.session import Session


def compare_setups(values: Mapping[str, Any], progress: Progress) -> ComparisonReport:
    """`values` holds the text of the command's options, by name."""
    baseline, candidate = make_configs(values, values["against"])
    margin = _margin(values["margin"])
    plan = _plan(values)
    labels = _paired_labels(baseline, candidate)
    rows: list[ComparisonRow] = []
    findings: list[Finding] = []
    doubts: list[tuple[Outcome, str]] = []
    with ExitStack() as stack:
        # Both are checked before either starts, and the baseline last, so that its worker goes on.
        try:
            b, b_jobs = _open(candidate, plan, progress, stack)
        except UsageError as error:
            _open(baseline, plan, progress, stack)
            raise in_candidate(error) from error
        b.engines.close()
        a, a_jobs = _open(baseline, plan, progress, stack)
        shared = a_jobs.keys() & b_jobs.keys()
        if skipped := [item for item in plan.all if item.case.id not in shared]:
            is_users = any(item.suite is None for item in skipped)
            doubts.append((Outcome.INCONCLUSIVE if is_users else Outcome.PASS, unencodable_note(skipped)))
            plan = plan.keeping(shared)
        for a_label, b_label in labels:
            arms = (
                Arm("baseline", a, a_label, a_jobs, progress),
                Arm("candidate", b, b_label, b_jobs, progress),
            )
            own = AcceptanceTest(*arms, plan).play(margin, TAIL / len(labels) / len(plan.temperatures))
            rows += own
            findings += find(own, *arms)
            doubts += failure_notes(*arms)
    outcomes = [*(row.comparison.outcome for row in rows), *(outcome for outcome, _ in doubts)]
    return ComparisonReport(
        outcome=Outcome.FAIL if findings else combine(outcomes),
        differences=differences(settings_of(baseline, a.engines), settings_of(candidate, b.engines)),
        margin=margin,
        rows=tuple(rows),
        findings=tuple(findings),
        notes=tuple(dict.fromkeys([*baseline.notes, *candidate.notes, *(note for _, note in doubts)])),
    )


def _open(
    config: RunConfig, plan: Plan, progress: Progress, stack: ExitStack
) -> tuple[Session, dict[str, Job]]:
    session = stack.enter_context(Session(config, progress))
    return session, {job.case.id: job for job in session.jobs(plan.all)[0]}


def _paired_labels(baseline: RunConfig, candidate: RunConfig) -> list[tuple[str, str]]:
    """Each spec meets itself, unless the candidate has one of its own."""
    others = list(candidate.specs)
    return [(label, label if label in others else others[0]) for label in baseline.specs]


def _plan(values: Mapping[str, Any]) -> Plan:
    if fitted := [name for name in values["suite"] if name in (*FITTED, STANDARD)]:
        raise UsageError(
            f"--suite {fitted[0]} is made to find wrong tokens, and says little about acceptance. "
            "Use --suite all, which here is the suites of natural text, or your own --cases."
        )
    first = select_cases(
        values["suite"] or ([] if values["cases"] else [SMOKE]), values["cases"], values["only"]
    )
    chosen = values["suite"] or values["cases"] or values["only"]
    natural = [name for name in suite_names() if name not in FITTED]
    return Plan(
        first=first,
        all=first if chosen else select_cases(natural, ()),
        temperatures=_temperatures(values["temperature"]) or default_temperatures(first),
        repeats=positive("--repeats", values["repeats"], int),
        may_lengthen=values["max_tokens"] is None and any(item.case.max_tokens is None for item in first),
    )


def _temperatures(given: Sequence[float]) -> list[float]:
    for temperature in given:
        if not 0 <= temperature < math.inf:
            raise UsageError(f"--temperature takes a number from 0, not {temperature}.")
    return sorted(set(given))


def _margin(given: str | None) -> float:
    margin = fraction("--margin", given)
    if margin == 1:
        raise UsageError("--margin 1 would let any drop pass. Give a fraction such as 0.05, or 5%.")
    return DEFAULT_MARGIN if margin is None else margin
