"""Before a broken stop rule is held against speculation, the plain side is shown to keep that rule."""

from dataclasses import replace

from specparity.backends import Generation, Request
from specparity.judging.rules import find_breach, find_text_breach
from specparity.judging.trial import Judgement, as_greedy, no_baseline
from specparity.runner.baseline import Baseline
from specparity.runner.docket import Entry

_RULES = ("max_tokens", "min_tokens", "stop_id", "stop_string")
_PROBE_TOKENS = 12


def needs_rule_control(entry: Entry) -> bool:
    """Once the outputs have diverged, the plain one may simply not have come to the stop."""
    judgement, plain = entry.judgement, entry.trial.plain
    if judgement is None or judgement.cause not in _RULES or not isinstance(plain, Generation):
        return False
    sides = (output.token_ids or output.text or "" for output in (plain, entry.output))
    return any(left != right for left, right in zip(*sides, strict=False))


class RuleControl:
    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self._broken: dict[str, bool] = {}

    def excuse(self, entry: Entry) -> Judgement | None:
        assert entry.judgement is not None
        rule = entry.judgement.cause
        if rule not in self._broken:
            self._broken[rule] = self._plain_breaks(rule, entry)
        if not self._broken[rule]:
            return None
        return no_baseline(f"{entry.judgement.message} Put to the test, the plain side does the same.")

    def _plain_breaks(self, rule: str, entry: Entry) -> bool:
        """The stop is taken from the plain side's own greedy output, so that it is sure to come to it."""
        free = replace(as_greedy(entry.job.request), stop=(), stop_token_ids=(), min_tokens=0)
        free = replace(free, max_tokens=min(free.max_tokens, _PROBE_TOKENS))
        output = self._decode(entry, free)
        token_ids, text = output.token_ids or (), (output.text or "").strip()
        if rule == "stop_string" and text:
            request = replace(free, stop=(text[: max(len(text) // 3, 1)],))
        elif rule == "stop_id" and token_ids and entry.job.request.stop_token_ids:
            request = replace(free, stop_token_ids=token_ids[:1])
        elif rule == "min_tokens" and token_ids:
            request = replace(free, stop_token_ids=token_ids[:1], min_tokens=free.max_tokens - 1)
        else:
            request = free
        output = self._decode(entry, request)
        breach = find_breach(request, output, entry.trial.model) or find_text_breach(request, output)
        return breach is not None and breach.rule == rule

    def _decode(self, entry: Entry, request: Request) -> Generation:
        (output,) = self._baseline.redraw([replace(entry.job, request=request)])
        return output if isinstance(output, Generation) else Generation()
