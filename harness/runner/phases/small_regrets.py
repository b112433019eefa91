"""Pools a spec's near-ties: each is within the noise, but too many of them are a fault."""

from collections.abc import Iterator

from specparity.backends import Generation
from specparity.judging.noise import suits_prefill
from specparity.judging.oracle import usable
from specparity.judging.screen import can_screen
from specparity.judging.small_regrets import Scored, pool_regrets
from specparity.judging.verdicts import Outcome, Verdict
from specparity.reporting.checks import Check
from specparity.runner.context import RunContext
from specparity.runner.result_set import ResultSet
from specparity.runner.scenario import Job, jobs_of, shuffled

NAME = "small_regrets"


def pool_small_regrets(context: RunContext, spec: ResultSet) -> None:
    """Over all of its cases, whether they diverged or not."""
    spec.checks.pop(NAME, None)
    plain, ties = (
        context.plain,
        {c.job for c in spec.open if c.has(Verdict.NEAR_TIE) and _is_poolable(context, c.job)},
    )
    drift = spec.checks.get(Verdict.LOGPROB_DRIFT.value)
    explained = spec.has(Verdict.WRONG_TOKEN) or spec.has(Verdict.LOGPROB_DRIFT)
    if (
        not (plain and context.checks.small_regrets and ties)
        or explained
        or (drift and drift.outcome is Outcome.FAIL)
    ):
        return
    context.progress.doing("Pooling the near-ties")
    noise, open_cases, pooled_jobs = plain.measured_noise(), {case.job: case for case in spec.open}, []

    def scored(job: Job, output: Generation) -> Scored:
        return Scored(job.request, output.token_ids or (), usable(plain.prefill(job.request, output)))

    def pairs() -> Iterator[tuple[Scored, Scored]]:
        for job in sorted((job for scenario in context.scenarios for job in jobs_of(scenario)), key=shuffled):
            sides = open_cases[job].pair if job in open_cases else spec.results.get(job.case.id)
            if not (
                sides and isinstance(sides.plain, Generation) and isinstance(sides.speculative, Generation)
            ):
                continue
            if sides.plain.token_ids and sides.speculative.token_ids and _is_poolable(context, job):
                pooled_jobs.append(job)
                if noise.trusts_prefill((own := scored(job, sides.plain)).scores):
                    yield own, scored(job, sides.speculative)

    pooled = pool_regrets(pairs(), noise, context.false_alarm_rate(NAME))
    message = (
        f"The speculative side chose a token just below the best one {pooled.seen} times. Rounding "
        f"could explain any one, but only about {pooled.expected:.0f} in all (p = {pooled.p_value:.1g})."
    )
    if pooled.is_fault or pooled.sensitivity:
        spec.checks[NAME] = Check(
            name=NAME,
            outcome=Outcome.FAIL if pooled.is_fault else Outcome.PASS,
            message=message if pooled.is_fault else "",
            figures={
                "seen": pooled.seen,
                "expected": pooled.expected,
                "p_value": pooled.p_value,
                "blur": pooled.sensitivity,
            },
            # The near-ties lead, but by themselves they would overstate it.
            cases=tuple(job.case.id for job in sorted(pooled_jobs, key=lambda job: job not in ties)),
        )


def _is_poolable(context: RunContext, job: Job) -> bool:
    """Of screened cases only the doubtful ones have plain outputs, and those would overstate the regrets."""
    model = context.engines.model
    return suits_prefill(job.request, model) and not (
        context.config.screen and can_screen(job.request, model)
    )
