"""States the smallest fault that a spec's greedy cases could have shown."""

from collections.abc import Iterable, Sequence

from specparity.judging.verdicts import Outcome, Verdict
from specparity.reporting.checks import Check
from specparity.reporting.report import Result
from specparity.runner.second_look import SecondLook

# A fault that strikes 3 times in N tokens, on average, spares all N with a chance of 5%.
_STRIKES = 3
_COMPARED = (Verdict.IDENTICAL, Verdict.NEAR_TIE, Verdict.CONSISTENT)


def state_sensitivity(
    results: Iterable[Result], floor: float, look: SecondLook | None, settled: Sequence[str]
) -> Check | None:
    """No regret below `floor` fails. `settled` are the cases that passed in float32 too."""
    own = list(results)
    if any(result.outcome is Outcome.FAIL for result in own) or (look and look.found_fault):
        return None
    greedy = [r for r in own if r.verdict in _COMPARED and r.case and not r.case.temperature]
    tokens = sum(len(result.speculative.token_ids or ()) for result in greedy)
    if not tokens:
        return None
    regret = floor and max(floor, *(result.tolerance or 0.0 for result in greedy))
    blur = look.regrets.sensitivity if look and look.regrets else None
    drift = look.drifts.limit if look and look.drifts else None
    in_float32 = len(settled)
    rate = min(_STRIKES / tokens, 1.0)
    seen = [f"a wrong token over {regret:.2g} nats off" if regret else "any changed token"]
    seen[0] += f", if it strikes 1 token in {round(1 / rate):,}"
    seen += [f"ties blurred by {blur:.2g} nats"] if blur else []
    seen += [f"logprobs off by {drift:.2g} nats"] if drift else []
    seen += [f"{in_float32} case{'s' * (in_float32 > 1)} also checked in float32"] if in_float32 else []
    figures = {"tokens": tokens, "rate": rate, "regret": regret, "blur": blur, "drift": drift}
    return Check(
        name="sensitivity",
        outcome=Outcome.SKIPPED,
        lines=(f"sensitivity: {'; '.join(seen)}",),
        figures=figures | {"float32_cases": in_float32},
        cases=tuple(settled),
    )
