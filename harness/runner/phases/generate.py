"""Decodes the cases on both sides."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from specparity.backends import Counters, Failure, Generation, Request
from specparity.judging.judge import needs_pool, needs_scores
from specparity.judging.pairs import OutputPair
from specparity.runner.context import RunContext
from specparity.runner.plain_scorer import Output
from specparity.runner.result_set import CaseState, ResultSet
from specparity.runner.scenario import Job, Scenario, jobs_of
from specparity.runner.waves import announce, play_wave, send_once
from specparity.spool import in_memory, shared_if_equal

_BARE_TOKENS = 8


def generate(
    context: RunContext, spec: ResultSet, enough: Callable[[int], bool], recorded: dict[Job, Output] | None
) -> Iterator[list[CaseState]]:
    """Each wave's cases as it ends. Speculative outputs are taken from `recorded`, or else added to it."""
    for played, scenario in enumerate(context.scenarios):
        if enough(played):
            return
        jobs = jobs_of(scenario)
        if not any(job.case.id in spec.wanted for job in jobs):
            continue
        plain = context.scorer.outputs(scenario)
        known = {job: recorded.get(job) if recorded else None for job in jobs}
        if any(known.values()) or all(isinstance(plain.get(job), Failure) for job in jobs):
            yield _add(context, spec, scenario, known)
            continue
        announce(context.progress, scenario, f"with {spec.label}")
        for wave in scenario:
            outputs = _decode(context, spec, [job for job in wave if not _is_lost(plain.get(job))], plain)
            if recorded is not None:
                recorded.update(outputs)
            yield _add(context, spec, scenario, {job: outputs.get(job) for job in wave})


def _decode(
    context: RunContext, spec: ResultSet, wave: Sequence[Job], plain: Mapping[Job, Output]
) -> dict[Job, Output]:
    played = play_wave(wave, context.speculative(spec))
    spec.counters = Counters.total([spec.counters, played.counters])
    context.stats.record(spec.label, wave, played)
    if context.checks.figures and (info := context.engines.info):
        spec.triggers.record(wave, played, context.engines.model, info, batches=not context.independent)
    if played.together and context.plain and not all(job in plain for job in wave):
        # Screened cases have not run together plainly, and that side may fail on them too.
        context.plain.all_outputs((tuple(wave),))
        if any(job in context.plain.sender.batch_of for job in wave):
            played.together = None
    return dict(zip(wave, played.blaming(), strict=True))


def _is_lost(plain: Output | None) -> bool:
    """It has no baseline, and would only end the other engine too."""
    return isinstance(plain, Failure) and plain.kind != "refused"


def _add(
    context: RunContext, spec: ResultSet, scenario: Scenario, outputs: Mapping[Job, Output | None]
) -> list[CaseState]:
    if any(isinstance(output, Generation) for output in outputs.values()):
        spec.serves = True
    plain, cases = context.scorer.outputs(scenario), []
    for job, output in outputs.items():
        if job.case.id in spec.wanted:
            twin, own = _with_little_memory(plain.get(job), output)
            pair = OutputPair(
                request=job.request,
                model=context.engines.model,
                plain=twin,
                speculative=own,
                must_be_served=_is_refusal(output) and job.from_user and _serves(context, spec, job),
            )
            case = CaseState(case_id=job.case.id, job=job, scenario=scenario, pair=pair)
            case.screened = context.plain is not None and twin is None
            case.is_sample = context.checks.sampling and needs_pool(pair)
            cases.append(spec.add(case))
    if context.compares_logprobs and (context.config.drift or _has_diverged(cases)):
        for case in cases:
            case.in_doubt = not case.job.request.temperature
    return cases


def _is_refusal(output: Output | None) -> bool:
    return isinstance(output, Failure) and output.kind == "refused"


def _has_diverged(cases: Sequence[CaseState]) -> bool:
    return any(needs_scores(case.pair) and not case.screened for case in cases)


def _serves(context: RunContext, spec: ResultSet, refused: Job) -> bool:
    """An engine that refuses even a bare request is refusing the spec, which then nobody serves with."""
    if spec.serves is None:
        prompt_ids = refused.request.prompt_ids[-_BARE_TOKENS:]
        bare = Request(prompt_ids=prompt_ids, prompt=None if prompt_ids else "Hello", max_tokens=_BARE_TOKENS)
        (output,) = send_once(((replace(refused, request=bare),),), context.speculative(spec)).values()
        spec.serves = not _is_refusal(output)
    return spec.serves


def _with_little_memory(
    plain: Output | None, speculative: Output | None
) -> tuple[Output | None, Output | None]:
    """Outputs that differ are read again and again, so they stay off the disk."""
    if not (isinstance(plain, Generation) and isinstance(speculative, Generation)):
        return plain, speculative
    shared = shared_if_equal(speculative, plain)
    return (plain, shared) if shared else (in_memory(plain), speculative)
