"""Before a broken stop rule is held against speculation, the plain side is shown to keep that rule."""

from dataclasses import replace

from specparity.backends import Generation, ModelInfo, Request
from specparity.judging.evidence import Need
from specparity.judging.pairs import as_greedy
from specparity.judging.rules import find_breach, find_text_breach
from specparity.runner.context import RunContext
from specparity.runner.plain_scorer import PlainScorer
from specparity.runner.result_set import ResultSet
from specparity.runner.scenario import Job

_PROBE_TOKENS = 12


def probe_stop_rules(context: RunContext, spec: ResultSet) -> None:
    for case in context.needing(Need.STOP_RULE_PROBE, spec.open):
        assert context.plain is not None
        assert case.by_outputs is not None
        case.plain_breaks_rule = plain_breaks(context.plain, case.by_outputs.cause, case.job, case.pair.model)


def plain_breaks(plain: PlainScorer, rule: str, job: Job, model: ModelInfo) -> bool:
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
