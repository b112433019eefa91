"""Judges each case by its two outputs and, where they diverge, by the plain engine's scores."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from specparity.backends import Generation
from specparity.judging.evidence import Need
from specparity.judging.judge import judge, judge_by_rules, needs_scores
from specparity.judging.noise import measure_noise
from specparity.judging.oracle import LOST_AT_A_TIE
from specparity.judging.pairs import Judgement, OutputPair
from specparity.judging.screen import is_in_order, judge_screened
from specparity.runner.context import RunContext
from specparity.runner.result_set import CaseState, ResultSet
from specparity.runner.scenario import make_scenarios

# Of three runs that meet a tie, the one that scores is the odd one out a third of the time.
_MOST_LEFT_OUT = 0.5


def score(context: RunContext, cases: Iterable[CaseState], *, may_swap: bool = True) -> None:
    """Unless it `may_swap` the engines, it leaves the cases that need the plain one."""
    cases = context.needing(Need.SCORES, cases)
    if context.plain and not may_swap:
        cases = [case for case in cases if not case.screened and not needs_scores(case.pair)]
    _screen(context, [case for case in cases if case.screened])
    dtype = context.engines.info.dtype if context.engines.info else ""
    for case in cases:
        if case.by_outputs is None and needs_scores(case.pair):
            context.progress.doing(f"Scoring {case.case_id}", brief=True)
            evidence, noise = context.scorer.weigh(case.pair)
            if excused := case.outlier and case.outlier.excused:
                # With no plain side the noise is only assumed, so an outlier is no fault and no pass either.
                noise = replace(noise, tolerance=excused) if context.plain else replace(noise, cap=excused)
            case.by_outputs = judge(case.pair, evidence, noise, strict=context.config.strict)
        case.by_outputs = case.by_outputs or judge_by_rules(case.pair, dtype=dtype)


def leave_out_lost_cases(spec: ResultSet) -> None:
    """A tie on the plain side strikes whether or not speculation is right, so the others stand for them."""
    lost = [case for case in spec.open if case.by_outputs and case.by_outputs.cause == LOST_AT_A_TIE]
    for case in lost:
        case.left_out = len(lost) <= _MOST_LEFT_OUT * (len(spec.open) + len(spec.results))


def passes_screen(context: RunContext, pair: OutputPair) -> Judgement | None:
    output, plain, info = pair.speculative, context.plain, context.engines.info
    if not (
        plain and info and isinstance(output, Generation) and is_in_order(pair.request, output, pair.model)
    ):
        return None
    # With no plain outputs to measure on, only the dtype's floor is allowed.
    noise = measure_noise(info.dtype, [])
    return judge_screened(output, plain.prefill(pair.request, output), noise, strict=context.config.strict)


def _screen(context: RunContext, cases: Sequence[CaseState]) -> None:
    """Each case passes by prompt logprobs alone, or else gets its plain output."""
    for case in cases:
        context.progress.doing(f"Screening {case.case_id}", brief=True)
        case.by_outputs = passes_screen(context, case.pair)
    doubtful = {case.job: case for case in cases if case.by_outputs is None}
    for scenario in make_scenarios(list(doubtful), independent=context.independent) if doubtful else ():
        assert context.plain is not None
        for job, plain in context.plain.all_outputs(scenario).items():
            case = doubtful[job]
            case.pair, case.screened = replace(case.pair, plain=plain), False
