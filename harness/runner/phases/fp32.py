"""Runs the near-ties again in float32, where rounding hides no wrong token."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Protocol, TypeVar

from specparity.backends import UsageError
from specparity.judging.evidence import decide
from specparity.judging.noise import is_precise
from specparity.judging.verdicts import Verdict
from specparity.runner.context import RunContext
from specparity.runner.result_set import CaseState, ResultSet, around
from specparity.runner.scenario import Scenario

#: For each spec, the ids of the cases to judge.
Wanted = Mapping[str, Collection[str]]


class FinishedRun(Protocol):
    specs: dict[str, ResultSet]


_Run = TypeVar("_Run", bound=FinishedRun)


def for_float32(context: RunContext, spec: ResultSet) -> list[CaseState]:
    """Drift may turn into a wrong token there."""
    info = context.engines.info
    if not (context.checks.float32 and context.config.float32 and info and info.fits_in_float32):
        return []
    doubts = [] if is_precise(info.dtype) else spec.doubts()
    return [] if not doubts or doubts[0].has(Verdict.IDENTICAL) or spec.has(Verdict.WRONG_TOKEN) else doubts


def rerun_in_float32(
    context: RunContext, in_float32: Callable[[Wanted, Sequence[Scenario]], _Run], notes: list[str]
) -> _Run | None:
    """Only a wrong token counts there: any other failure may be of a dtype that nobody asked for.

    `in_float32` makes and finishes the other run. If it cannot, that goes into the `notes`.
    """
    chosen = {spec: cases for spec in context.specs if (cases := for_float32(context, spec))}
    if not chosen:
        return None
    wanted = {spec.label: {case.case_id for case in cases} for spec, cases in chosen.items()}
    by_job = {case.job: case for cases in chosen.values() for case in cases}
    try:
        rerun = in_float32(wanted, around(by_job.values(), {job for spec in chosen for job in spec.fatal}))
    except UsageError as error:
        notes.append(f"The near-ties could not be run again in float32: {str(error).splitlines()[0]}")
        return None
    for spec, cases in chosen.items():
        wrong = {case.job: case for case in rerun.specs[spec.label].failed if case.has(Verdict.WRONG_TOKEN)}
        for case in (case for case in cases if case.job in wrong):
            case.pair, case.in_float32 = wrong[case.job].pair, decide(wrong[case.job])
    return rerun
