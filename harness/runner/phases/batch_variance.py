"""Before a wrong token is held against speculation, the plain side is repeated and re-batched."""

from specparity.backends import Generation
from specparity.judging.evidence import Need, PlainRepeats
from specparity.judging.noise import decodes_from_raw_logits
from specparity.judging.oracle import usable
from specparity.runner.context import RunContext
from specparity.runner.phases.score import score
from specparity.runner.plain_scorer import PlainScorer
from specparity.runner.result_set import ResultSet, around
from specparity.runner.scenario import Job, Scenario, jobs_of

_Outputs = dict[tuple[int, ...], Generation]


def batch_variance(context: RunContext, spec: ResultSet) -> None:
    """All suspects together, since each repeat replays the waves before it."""
    plain, suspects = context.plain, context.needing(Need.PLAIN_REPEATS, spec.open)
    if plain is None or not suspects:
        return
    context.progress.doing("Repeating the plain side, in other batches too")
    runs = [(case.job, case.pair.plain) for case in suspects]
    for scenario in around(suspects):
        for played in dict.fromkeys((scenario, _rebatched(scenario))):
            runs += zip(jobs_of(played), plain.again(played), strict=True)
    outputs: dict[Job, _Outputs] = {}
    for job, output in runs:
        if isinstance(output, Generation) and output.token_ids:
            outputs.setdefault(job, {})[output.token_ids] = output
    for job, own in outputs.items():
        if len(own) > 1 and decodes_from_raw_logits(job.request, context.engines.model):
            _learn(plain, job, own)
    for case in suspects:
        case.repeats = PlainRepeats(outputs=list(outputs.get(case.job, ())), worst_regret=plain.worst_regret)
    # What the repeats show of rounding has gone into the noise.
    for case in suspects if any(len(own) > 1 for own in outputs.values()) else ():
        case.by_outputs = None
    score(context, suspects)


def _learn(plain: PlainScorer, job: Job, outputs: _Outputs) -> None:
    scored = (usable(plain.prefill(job.request, output)) for output in outputs.values())
    regrets = [max(token.regret for token in scores) for scores in scored if scores]
    noise = plain.measured_noise()
    # Prompt logprobs that reject them all are not valid for the case.
    if regrets and min(regrets) <= noise.cap:
        if max(regrets) <= noise.cap:
            plain.noise = noise.widened(max(regrets))
        else:
            plain.worst_regret = max(plain.worst_regret, *regrets)


def _rebatched(scenario: Scenario) -> Scenario:
    """Each request gets another row and other neighbours."""
    return tuple(half for wave in scenario for half in (wave[::-2], wave[-2::-2]) if half)
