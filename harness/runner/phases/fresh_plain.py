"""No case fails on cached results: no key can cover all that an engine reads."""

from collections.abc import Collection
from dataclasses import replace

from specparity.backends import Generation
from specparity.judging.evidence import Need
from specparity.judging.judge import judge, needs_scores
from specparity.judging.oracle import LOST_AT_A_TIE
from specparity.judging.pairs import OutputPair
from specparity.judging.verdicts import Outcome
from specparity.reporting.checks import Check
from specparity.reporting.report import Result
from specparity.runner.context import RunContext
from specparity.runner.phases.score import score
from specparity.runner.plain_scorer import Output
from specparity.runner.result_set import CaseState, ResultSet
from specparity.runner.scenario import Job


def score_afresh(
    context: RunContext, spec: ResultSet, cases: Collection[CaseState], *, may_swap: bool = True
) -> None:
    """Scores the cases, and again without the cache if one of them does not pass."""
    score(context, cases, may_swap=may_swap)
    if may_swap and context.needing(Need.FRESH_PLAIN, cases):
        _refresh_plain(context)
        score(context, spec.open)


def refresh_if_failing(context: RunContext, spec: ResultSet) -> bool:
    """If it did, the spec's evidence must be gathered again."""
    if is_doubtful := context.cached and spec.fails():
        _refresh_plain(context)
    return is_doubtful


def _refresh_plain(context: RunContext) -> None:
    """Drops the cache, decodes anew what came from it, and takes back all evidence that rests on it."""
    assert context.plain is not None
    context.progress.doing("Checking the cached plain outputs")
    fresh = {id(scenario): context.plain.all_outputs(scenario) for scenario in context.plain.drop_cache()}
    outputs = {job: of_scenario for of_scenario in fresh.values() for job in of_scenario}
    for spec in context.specs:
        for case in () if spec.is_judged else spec.open:
            if case.job in outputs:
                case.pair = replace(case.pair, plain=outputs[case.job][case.job])
            case.by_outputs = case.repeats = case.plain_breaks_rule = case.drifts = case.among_others = None
            case.outlier = None
        closed = (job for job in outputs if job.case.id in spec.results and not job.case.temperature)
        if stale := sum(
            _is_stale_pass(context, job, spec.results[job.case.id], outputs[job][job]) for job in closed
        ):
            message = (
                f"{stale} of its cases passed against cached outputs that the plain engine no longer gives. "
                "The cache has been dropped: run it again."
            )
            spec.checks["cache"] = Check(name="cache", outcome=Outcome.INCONCLUSIVE, message=message)
        if not spec.is_judged:
            spec.checks = {name: c for name, c in spec.checks.items() if c.outcome is not Outcome.FAIL}
    context.plain.leans_on_cache = False


def _is_stale_pass(context: RunContext, job: Job, result: Result, fresh: Output) -> bool:
    sides = [(side.token_ids, side.text) for side in (result.plain, result.speculative)]
    if result.outcome is not Outcome.PASS or (
        isinstance(fresh, Generation) and (fresh.token_ids, fresh.text) in sides
    ):
        return False
    # On a GPU, two plain runs diverge at ties.
    pair = OutputPair(
        request=job.request, model=context.engines.model, plain=fresh, speculative=result.speculative
    )
    if not needs_scores(pair):
        return True
    judgement = judge(pair, *context.scorer.weigh(pair))
    return judgement.outcome is not Outcome.PASS and judgement.cause != LOST_AT_A_TIE
