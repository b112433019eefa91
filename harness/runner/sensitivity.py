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


def state_sensitivity(
    spec: ResultSet, floor: float, once: float | None, in_float32: Sequence[str]
) -> Check | None:
    """No regret below `floor` fails, nor one below `once` that never comes again.

    `in_float32` are the cases that passed there too.
    """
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
    small = f", or only tokens within {regret:.2g} nats of the best" if regret else ""
    rare = f"fewer than 1 token in {round(1 / rate):,}"
    lines = [f"Checked {tokens:,} greedy tokens. A fault could have been missed if it hits {rare}{small}."]
    if once and once > regret:
        lines.append(
            f"A single token up to {once:.2g} nats below the best counts as rounding, unless it recurs."
        )
    seen = [f"a bias of {blur:.2g} nats between nearly equal tokens"] if blur else []
    if drift:
        seen.append(f"logprobs that are off by {drift:.2g} nats")
    if seen:
        lines.append(f"The run would have shown {' or '.join(seen)}.")
    if count := len(in_float32):
        lines.append(f"{count} {'case was' if count == 1 else 'cases were'} checked in float32 too.")
    return Check(
        name="sensitivity",
        outcome=Outcome.SKIPPED,
        lines=(" ".join(lines),),
        figures={
            "tokens": tokens,
            "rate": rate,
            "regret": regret,
            "regret_once": max(once or 0.0, regret),
            "blur": blur,
            "drift": drift,
            "float32_cases": count,
        },
        cases=tuple(in_float32),
    )
