"""Before a broken stop rule is held against speculation, the plain side is shown to keep that rule."""

from dataclasses import replace

from specparity.backends import Generation, ModelInfo, Request
from specparity.judging.rules import find_breach, find_text_breach
from specparity.judging.trial import Judgement, Trial, as_greedy, no_baseline
from specparity.runner.baseline import Baseline
from specparity.runner.scenario import Job

_RULES = ("max_tokens", "min_tokens", "stop_id", "stop_string")
_PROBE_TOKENS = 12


def needs_rule_control(trial: Trial, judgement: Judgement) -> bool:
    """Once the outputs have diverged, the plain one may simply not have come to the stop."""
    plain, speculative = trial.plain, trial.speculative
    if not (
        judgement.cause in _RULES and isinstance(plain, Generation) and isinstance(speculative, Generation)
    ):
        return False
    sides = (output.token_ids or output.text or "" for output in (plain, speculative))
    return any(left != right for left, right in zip(*sides, strict=False))


class RuleControl:
    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self._broken: dict[str, bool] = {}

    def confirm(self, job: Job, trial: Trial, judgement: Judgement) -> Judgement:
        if not needs_rule_control(trial, judgement):
            return judgement
        rule = judgement.cause
        if rule not in self._broken:
            self._broken[rule] = self._plain_breaks(rule, job, trial.model)
        if not self._broken[rule]:
            return judgement
        return no_baseline(f"{judgement.message} Put to the test, the plain side does the same.")

    def _plain_breaks(self, rule: str, job: Job, model: ModelInfo) -> bool:
        """The stop is taken from the plain side's own greedy output, so that it is sure to come to it."""
        free = replace(as_greedy(job.request), stop=(), stop_token_ids=(), min_tokens=0)
        free = replace(free, max_tokens=min(free.max_tokens, _PROBE_TOKENS))
        output = self._decode(job, free)
        token_ids, text = output.token_ids or (), (output.text or "").strip()
        if rule == "stop_string" and text:
            request = replace(free, stop=(text[: max(len(text) // 3, 1)],))
        elif rule == "stop_id" and token_ids and job.request.stop_token_ids:
            request = replace(free, stop_token_ids=token_ids[:1])
        elif rule == "min_tokens" and token_ids:
            request = replace(free, stop_token_ids=token_ids[:1], min_tokens=free.max_tokens - 1)
        else:
            request = free
        output = self._decode(job, request)
        breach = find_breach(request, output, model) or find_text_breach(request, output)
        return breach is not None and breach.rule == rule

    def _decode(self, job: Job, request: Request) -> Generation:
        (output,) = self._baseline.redraw([replace(job, request=request)])
        return output if isinstance(output, Generation) else Generation()
