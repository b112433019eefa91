"""In low precision, a wrong token stands if it is far off, is one of many, or recurs in other batches."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import cycle, islice

from specparity.backends import Generation
from specparity.judging.evidence import Need, decide
from specparity.judging.noise import measure_noise, suits_prefill
from specparity.judging.outliers import OutlierCheck, OutlierTest, largest_regret, recurrence_p_value
from specparity.judging.verdicts import Verdict
from specparity.runner.context import RunContext
from specparity.runner.phases.score import score
from specparity.runner.plain_scorer import Output
from specparity.runner.prefill_scorer import next_token
from specparity.runner.result_set import CaseState, ResultSet
from specparity.runner.scenario import Job, Scenario, jobs_of
from specparity.runner.waves import outputs_of
from specparity.spool import length_of

# A GPU picks its kernels by the size of the batch, so the same batch would only repeat the same rounding.
_BATCH_SIZES = (1, 2, 3, 4, 6, 8, 12, 16)
_MOST_SENT_AGAIN = 3
# The tokens that are decoded again before the doubtful one, and after it.
_LEAD, _ROOM_FOR_A_DRAFT = 48, 16
# Cases share prompts. The same token after this many equal ones is the same event.
_CONTEXT = 16


def check_outliers(context: RunContext, spec: ResultSet) -> None:
    if not (cases := context.needing(Need.OUTLIER_CHECK, spec.open)):
        return
    assert context.scorer.noise is not None
    test = OutlierTest(context.scorer.noise, _greedy_tokens(spec))
    rate = context.false_alarm_rate("wrong_token")
    # Those that are far off say nothing of the others, which may be rounding beside a real fault.
    mild = [case for case in cases if test.p_value([decide(case)]) > rate]
    distinct = _distinct(mild)
    p_value = test.p_value(map(decide, distinct))
    are_many = p_value <= rate
    stand = are_many or _any_recurs(context, spec, distinct[:_MOST_SENT_AGAIN], p_value)
    is_only_sign = sum(case.has(Verdict.WRONG_TOKEN) for case in (*spec.failed, *spec.open)) == len(mild)
    for case in cases:
        case.outlier = OutlierCheck()
    for case in mild:
        if stand:
            case.outlier = OutlierCheck(pooled=are_many and is_only_sign)
        else:
            case.outlier, case.by_outputs = OutlierCheck(excused=largest_regret(decide(case))), None
    score(context, mild)


def least_lone_regret(context: RunContext, spec: ResultSet) -> float | None:
    """For a token that comes once to fail the spec. None if any regret beyond the tolerance does."""
    info = context.engines.info
    noise = context.scorer.noise or measure_noise(info.dtype if info else "", [])
    if noise.is_precise or context.config.strict:
        return None
    return OutlierTest(noise, _greedy_tokens(spec)).far_off(context.false_alarm_rate("wrong_token"))


def _greedy_tokens(spec: ResultSet) -> int:
    closed = (r.speculative for r in spec.results.values() if r.case and not r.case.temperature)
    still_open = (case.output for case in spec.open if not case.job.request.temperature)
    return sum(map(length_of, closed)) + sum(map(length_of, still_open))


def _distinct(cases: Iterable[CaseState]) -> list[CaseState]:
    """The worst first."""
    by_context: dict[tuple[int, ...], CaseState] = {}
    for case in sorted(cases, key=lambda case: -largest_regret(decide(case))):
        by_context.setdefault((*case.job.request.prompt_ids, *_through_wrong(case))[-_CONTEXT:], case)
    return list(by_context.values())


def _any_recurs(context: RunContext, spec: ResultSet, cases: Sequence[CaseState], p_value: float) -> bool:
    """`p_value` is the chance of having such cases at all. Each side is asked once, to save starts."""
    if context.independent or not cases:
        return False
    context.progress.doing("Sending a doubtful token's case again, in other batches")
    drafted = {case: _with_drafts(context, spec, case) for case in cases}
    rate = context.false_alarm_rate("recurrence") / len(cases)
    return any(
        p_value * recurrence_p_value(tries, _without_drafts(context, spec, case)) <= rate
        for case, tries in drafted.items()
        if any(tries)
    )


def _with_drafts(context: RunContext, spec: ResultSet, case: CaseState) -> list[bool]:
    wave = next(wave for wave in case.scenario if case.job in wave)
    request, wanted = case.job.request, _through_wrong(case)
    # A long output is slow to repeat, and goes another way at some tie before it comes to the token.
    if len(wanted) > _LEAD and suits_prefill(request, case.pair.model):
        prompt_ids, budget = (*request.prompt_ids, *wanted[:-_LEAD]), request.max_tokens - len(wanted) + _LEAD
        request, wanted = (
            replace(request, prompt_ids=prompt_ids, prompt=None, max_tokens=budget),
            wanted[-_LEAD:],
        )
    job, length = replace(case.job, request=request), len(wanted) + _ROOM_FOR_A_DRAFT
    others = [_cut(other, length) for other in wave if other is not case.job and other not in spec.fatal]
    job = _cut(job, length)
    scenario = _in_batches(job, others, (size for size in _BATCH_SIZES if size != len(wave)))
    return _tries(job, scenario, outputs_of(scenario, context.speculative(spec)), wanted)


def _cut(job: Job, length: int) -> Job:
    length = max(min(job.request.max_tokens, length), job.request.min_tokens)
    return replace(job, request=replace(job.request, max_tokens=length))


def _without_drafts(context: RunContext, spec: ResultSet, case: CaseState) -> list[bool]:
    """If it can, with the tokens before in its prompt: the plain side may never come to them by itself."""
    job, wanted = case.job, _through_wrong(case)
    if context.plain is None or suits_prefill(job.request, case.pair.model):
        job, wanted = replace(job, request=next_token(job.request, wanted[:-1])), wanted[-1:]
    job = _cut(job, len(wanted))
    scenario = _in_batches(job, [], _BATCH_SIZES)
    plain = context.plain
    outputs = plain.again(scenario) if plain else outputs_of(scenario, context.speculative(spec))
    return _tries(job, scenario, outputs, wanted)


def _in_batches(job: Job, others: Sequence[Job], sizes: Iterable[int]) -> Scenario:
    """Beside copies of itself, if there are no others."""
    batches = ([replace(other) for other in islice(cycle(others or [job]), size - 1)] for size in sizes)
    return tuple((*rest[: len(rest) // 2], job, *rest[len(rest) // 2 :]) for rest in batches)


def _tries(job: Job, scenario: Scenario, outputs: Sequence[Output], wanted: tuple[int, ...]) -> list[bool]:
    """For each output of the job that comes as far as the last of `wanted`, whether it gives that."""
    own = (output for sent, output in zip(jobs_of(scenario), outputs, strict=True) if sent is job)
    starts = ((output.token_ids or ())[: len(wanted)] for output in own if isinstance(output, Generation))
    return [start == wanted for start in starts if start and start[:-1] == wanted[:-1]]


def _through_wrong(case: CaseState) -> tuple[int, ...]:
    position = decide(case).first_wrong
    assert position is not None
    return (case.output.token_ids or ())[: position + 1]
