"""For a spec whose outputs have diverged: a pass with logprobs on both sides."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from specparity.backends import Failure, Generation
from specparity.backends.values import is_crash_or_hang
from specparity.judging.drift import Drift, Drifts, Proof, measure_drift
from specparity.judging.evidence import decide
from specparity.judging.noise import is_precise, suits_prefill
from specparity.judging.verdicts import Outcome, Verdict
from specparity.reporting.checks import Check
from specparity.runner.context import RunContext
from specparity.runner.plain_scorer import Output, PlainScorer
from specparity.runner.result_set import ResultSet, around
from specparity.runner.scenario import Job, Scenario, jobs_of
from specparity.runner.waves import outputs_of

_NAME = Verdict.LOGPROB_DRIFT.value


@dataclass
class SecondPass:
    """The speculative side's outputs with logprobs."""

    outputs: dict[Scenario, Sequence[Output]] = field(default_factory=dict)
    #: Why there are none.
    gap: str = "no case is greedy and free of logits processors"
    #: Set if asking for them ended the engine.
    crash: str = ""


def decode_with_logprobs(context: RunContext, spec: ResultSet) -> SecondPass:
    """All that needs the speculative engine, so that it can then make way for the plain one."""
    second, doubts = SecondPass(), spec.doubts()
    # Beside a wrong token, drift in equal outputs would be the same finding.
    all_equal = all(case.has(Verdict.IDENTICAL) for case in doubts)
    if all_equal and spec.has(Verdict.WRONG_TOKEN) and not context.config.drift:
        return second
    for scenario in around((c for c in doubts if suits_prefill(c.job.request, c.pair.model)), spec.fatal):
        context.progress.doing("Decoding again with logprobs")
        outputs = outputs_of(scenario, context.speculative(spec), logprobs=True)
        failures = [output for output in outputs if isinstance(output, Failure)]
        if len(failures) < len(outputs):
            second.outputs[scenario] = outputs
        if death := next(filter(is_crash_or_hang, failures), None):
            second.crash = (
                f"Asked for logprobs, the speculative side had a {death.kind}, "
                f"so they were not all compared: {death.message}"
            )
            break
        if len(failures) == len(outputs):
            second.gap = failures[0].message
            break
    return second


def compare_logprobs(context: RunContext, spec: ResultSet, second: SecondPass) -> None:
    """Under --drift, going without the comparison is inconclusive."""
    plain, doubts = context.plain, spec.doubts()
    spec.checks.pop(_NAME, None)
    gap = second.gap if plain else "there is no plain side"
    unchecked = Outcome.INCONCLUSIVE if context.config.drift else Outcome.SKIPPED
    if plain and second.outputs and doubts:
        context.progress.doing("Comparing the logprobs")
        wanted = {case.job for case in doubts if suits_prefill(case.job.request, case.pair.model)}
        pairs = {}
        for scenario, outputs in second.outputs.items():
            for job, left, right in zip(
                jobs_of(scenario), plain.with_logprobs(scenario), outputs, strict=True
            ):
                if (
                    job in wanted
                    and (one := _drift(plain, job, left))
                    and (other := _drift(plain, job, right))
                ):
                    pairs[job.case.id] = one, other
        drifts, gap = (
            Drifts(pairs, plain.measured_noise(), _proof(context, spec), len(context.specs)),
            "prompt logprobs are valid for no case",
        )
        if drifts.tokens:
            for case in doubts:
                case.drifts = drifts
            cases_fail = any(decide(case).outcome is Outcome.FAIL for case in doubts)
            spec.checks[_NAME] = _as_check(drifts, cases_fail, second.crash, unchecked)
            return
    if context.config.drift or second.crash:
        message = second.crash or f"No logprobs were compared: {gap}. Leave out --drift."
        spec.checks[_NAME] = Check(name=_NAME, outcome=unchecked, message=message)


def _proof(context: RunContext, spec: ResultSet) -> Proof:
    info = context.engines.info
    if (info and is_precise(info.dtype)) or spec.has(Verdict.WRONG_TOKEN):
        return Proof.ONE_CASE
    return Proof.MANY_CASES if context.engines.model.has_experts else Proof.SEVERAL_CASES


def _drift(plain: PlainScorer, job: Job, output: Output) -> Drift | None:
    if not (isinstance(output, Generation) and output.logprobs):
        return None
    return measure_drift(output, plain.prefill(job.request, output))


def _as_check(drifts: Drifts, cases_fail: bool, crash: str, unchecked: Outcome) -> Check:
    fault = None if cases_fail else drifts.pooled_fault()
    if fault or drifts.doubt:
        outcome = Outcome.FAIL if fault else Outcome.INCONCLUSIVE
    else:
        # Cases that drift make their own finding.
        outcome = Outcome.SKIPPED if cases_fail else unchecked if crash else Outcome.PASS
    return Check(
        name=_NAME,
        outcome=outcome,
        message=fault or drifts.doubt or crash,
        figures={"tokens": drifts.tokens, "plain": drifts.measured, "tolerance": drifts.limit},
        cases=drifts.case_ids,
    )
