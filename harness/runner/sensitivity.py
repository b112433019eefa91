"""States the smallest fault that a spec's greedy cases could have shown."""

from collections.abc import Sequence

from specparity.judging.verdicts import Outcome, Verdict
from specparity.reporting.checks import Check
from specparity.runner.phases import small_regrets
from specparity.runner.result_set import ResultSet
from specparity.spool import length_of

# A fault that strikes 3 times in N tokens, on average, spares all N with a chance of 5%.
_STRIKES = 3
_COMPARED = (Verdict.IDENTICAL, Verdict.NEAR_TIE, Verdict.CONSISTENT)


def state_sensitivity(spec: ResultSet, floor: float, in_float32: Sequence[str]) -> Check | None:
    """No regret below `floor` fails. `in_float32` are the cases that passed there too."""
    pooled = [spec.checks.get(name) for name in (small_regrets.NAME, Verdict.LOGPROB_DRIFT.value)]
    if spec.failed or any(check and check.outcome is Outcome.FAIL for check in pooled):
        return None
    # Cases that differ only in their stops say the same tokens.
    lengths: dict[int, int] = {}
    regret = floor
    has_ids = any(observed.output.token_ids for observed in spec.passed)
    for result in spec.results.values():
        case, counters = result.case, result.speculative.counters
        if (
            result.verdict in _COMPARED
            and case
            and not case.temperature
            and (not counters or counters.drafted)
        ):
            key = hash((case.prompt, case.prompt_ids, repr(case.messages), repr(case.options)))
            lengths[key] = max(lengths.get(key, 0), length_of(result.speculative))
            regret = floor and max(regret, result.tolerance or 0.0)
    tokens = sum(lengths.values()) if has_ids else 0
    if not tokens:
        return None
    blur, drift = (
        check and check.figures.get(key) for check, key in zip(pooled, ("blur", "tolerance"), strict=True)
    )
    rate = min(_STRIKES / tokens, 1.0)
    change = f"a wrong token over {regret:.2g} nats off" if regret else "any changed token"
    seen = [f"{change}, if it strikes 1 token in {round(1 / rate):,}"]
    if blur:
        seen.append(f"ties blurred by {blur:.2g} nats")
    if drift:
        seen.append(f"logprobs off by {drift:.2g} nats")
    if count := len(in_float32):
        seen.append(f"{count} {'case' if count == 1 else 'cases'} also checked in float32")
    return Check(
        name="sensitivity",
        outcome=Outcome.SKIPPED,
        lines=(f"sensitivity: {'; '.join(seen)}",),
        figures={
            "tokens": tokens,
            "rate": rate,
            "regret": regret,
            "blur": blur,
            "drift": drift,
            "float32_cases": count,
        },
        cases=tuple(in_float32),
    )
