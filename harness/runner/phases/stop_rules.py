"""Before a broken stop rule or a failed sample counts against speculation, the plain side is tried for it."""

from dataclasses import replace

from specparity.backends import Failure, Generation, ModelInfo, Request
from specparity.judging.evidence import STOP_RULES, Need
from specparity.judging.judge import cause_of
from specparity.judging.pairs import as_greedy
from specparity.judging.rules import find_breach, find_text_breach
from specparity.runner.context import RunContext
from specparity.runner.plain_scorer import PlainScorer
from specparity.runner.result_set import ResultSet
from specparity.runner.scenario import Job
from specparity.runner.waves import wave_slices

_PROBE_TOKENS = 12
# An error that strikes one sample in 50 on both sides goes unseen in so many once in 170 times.
_PROBE_SAMPLES, _WAVE = 256, 16


def probe_stop_rules(context: RunContext, spec: ResultSet) -> None:
    for case in context.needing(Need.STOP_RULE_PROBE, spec.open):
        assert case.by_outputs is not None
        case.plain_breaks_rule = plain_breaks(context, case.by_outputs.cause, case.job)


def plain_breaks(context: RunContext, cause: str, job: Job) -> bool:
    assert context.plain is not None
    if cause in STOP_RULES:
        return _breaks_rule(context.plain, cause, job, context.engines.model)
    return _fails_alike(context, context.plain, cause, job)


def _fails_alike(context: RunContext, plain: PlainScorer, cause: str, job: Job) -> bool:
    """Once an error is shown to be speculation's own, it is a finding, and is not sought again."""
    of_case = f"{job.case.id}: {cause}"
    if of_case in plain.breaks_rule or cause in plain.breaks_rule:
        return of_case in plain.breaks_rule
    context.progress.doing(f"Drawing samples of {job.case.id} without drafts, to see if they fail too")
    jobs = [replace(job, request=replace(job.request, seed=seed, n=1)) for seed in range(_PROBE_SAMPLES)]
    outputs = (
        out for part in wave_slices(jobs, _WAVE, context.engines.info) for out in plain.redraw(jobs[part])
    )
    fails = any(isinstance(output, Failure) and cause_of(output) == cause for output in outputs)
    plain.breaks_rule[of_case if fails else cause] = fails
    return fails


def _breaks_rule(plain: PlainScorer, rule: str, job: Job, model: ModelInfo) -> bool:
    """The stop is taken from the plain side's own greedy output, so that it is sure to come to it."""

    def decode(request: Request) -> Generation:
        (output,) = plain.redraw([replace(job, request=request)])
        return output if isinstance(output, Generation) else Generation()

    if rule not in plain.breaks_rule:
        request = replace(as_greedy(job.request), stop=(), stop_token_ids=(), min_tokens=0)
        request = replace(request, max_tokens=min(request.max_tokens, _PROBE_TOKENS))
        free = decode(request)
        first, text = (free.token_ids or ())[:1], (free.text or "").strip()
        if rule == "stop_string" and text:
            request = replace(request, stop=(text[: max(len(text) // 3, 1)],))
        elif rule == "stop_id" and job.request.stop_token_ids:
            request = replace(request, stop_token_ids=first)
        elif rule == "min_tokens":
            request = replace(request, stop_token_ids=first, min_tokens=request.max_tokens - 1)
        output = decode(request)
        breach = find_breach(request, output, model) or find_text_breach(request, output)
        plain.breaks_rule[rule] = breach is not None and breach.rule == rule
    return plain.breaks_rule[rule]
