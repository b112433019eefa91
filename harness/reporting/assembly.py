"""Puts a run's judgements together into a report."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from specparity.backends import Counters, EngineInfo, Failure, Generation, ModelInfo, Setup
from specparity.cases.case import Case
from specparity.judging.noise import Noise
from specparity.judging.outcomes import combine, rollback_warning, why_unproven
from specparity.judging.trial import Judgement
from specparity.judging.verdicts import Outcome, Symptom, Verdict
from specparity.reporting.checks import Check
from specparity.reporting.report import Finding, Report, Result, SpecSummary
from specparity.reporting.secrets import without_secrets

ALL_REFUSED = "The engine refused everything, so nothing was tested."
_WRONG_TOKEN = (Verdict.WRONG_TOKEN.value, "")


class Judged(NamedTuple):
    result: Result
    #: Prompt tokens, then the budget: the order in which one case is smaller than another.
    size: tuple[int, int]

    @property
    def order(self) -> tuple[int, int, str]:
        return *self.size, self.result.case.id if self.result.case else ""


#: Completes a finding with the way back to it. It is given the spec, and the ids of the cases that show it.
Tracer = Callable[[Finding, str, Sequence[str]], Finding]


@dataclass(frozen=True, kw_only=True)
class RunFacts:
    setup: Setup
    model: ModelInfo
    engine: EngineInfo | None
    starts: int
    cached_cases: int
    noise: Noise | None
    counters: Mapping[str, Counters | None]
    checks: Mapping[str, Sequence[Check]]
    cut_short: str | None
    notes: Sequence[str]


def make_result(
    case: Case | None,
    spec: str | None,
    plain: Generation | Failure | None,
    speculative: Generation | Failure | None,
    judgement: Judgement,
) -> Result:
    return Result(
        case=case,
        spec=spec,
        **{name: value for name, value in vars(judgement).items() if name != "cause"},
        _cause=judgement.cause,
        plain=plain if isinstance(plain, Generation) else Generation(),
        speculative=speculative if isinstance(speculative, Generation) else Generation(),
        log=next((side.log for side in (plain, speculative) if isinstance(side, Failure)), ""),
    )


def assemble_report(judged: Sequence[Judged], facts: RunFacts, trace: Tracer) -> Report:
    results = tuple(item.result for item in judged)
    specs = tuple(
        _summarise(label, results, counters, facts.checks.get(label, ()))
        for label, counters in facts.counters.items()
    )
    outcome = combine([summary.outcome for summary in specs])
    notes = [facts.cut_short] if facts.cut_short else []
    if outcome is Outcome.SKIPPED:
        notes.append(ALL_REFUSED)
    if missing := facts.engine and facts.engine.settings.get("missing_weights"):
        notes.append(
            f"The checkpoint lacks {missing} of the model's weights; both sides drew them at random."
        )
    if facts.noise and facts.engine and not facts.engine.dtype:
        notes.append(
            "The dtype is unknown, so bfloat16's noise was allowed for. --dtype makes the check tighter."
        )
    return Report(
        outcome=final_outcome(outcome, facts.cut_short),
        results=results,
        findings=(*_findings(judged, trace), *_failed_checks(specs, trace)),
        specs=specs,
        setup=describe_setup(facts),
        noise=None if facts.noise is None else describe_noise(facts.noise),
        notes=(*facts.notes, *notes),
    )


def final_outcome(of_specs: Outcome, cut_short: str | None) -> Outcome:
    """Work that was cut short, or that tested nothing, is no pass. A fault stands either way."""
    doubtful = cut_short or of_specs is Outcome.SKIPPED
    return combine([of_specs, Outcome.INCONCLUSIVE]) if doubtful else of_specs


def _summarise(
    label: str, results: Sequence[Result], counters: Counters | None, checks: Sequence[Check]
) -> SpecSummary:
    own = [result for result in results if result.spec == label]
    outcomes = {result.outcome for result in own} | {check.outcome for check in checks}
    outcome = combine(outcomes) if own else Outcome.INCONCLUSIVE
    generated = any(result.speculative != Generation() for result in own)
    unproven = why_unproven(counters) if generated and outcome is not Outcome.FAIL else None
    doubts = [check.message for check in checks if check.outcome is not Outcome.FAIL]
    return SpecSummary(
        spec=label,
        outcome=Outcome.INCONCLUSIVE if unproven else outcome,
        drafted=counters.drafted if counters else None,
        accepted=counters.accepted if counters else None,
        notes=tuple(note for note in (unproven, rollback_warning(counters), *doubts) if note),
        checks=tuple(checks),
    )


def _findings(judged: Sequence[Judged], trace: Tracer) -> Iterator[Finding]:
    by_cause: dict[tuple[str, str, str], list[Judged]] = defaultdict(list)
    failed = [item for item in judged if item.result.outcome is Outcome.FAIL]
    with_wrong_token = {item.result.spec for item in failed if _cause_of(item.result)[1:] == _WRONG_TOKEN}
    for item in failed:
        spec, verdict, cause = _cause_of(item.result)
        # Drift beside wrong tokens is the same fault, in the cases where it changed no token.
        same_fault = verdict == Verdict.LOGPROB_DRIFT and spec in with_wrong_token
        by_cause[(spec, *_WRONG_TOKEN) if same_fault else (spec, verdict, cause)].append(item)
    for (spec, verdict, _), group in by_cause.items():
        group.sort(key=lambda item: (item.result.verdict != verdict, item.order))
        finding = make_finding([item.result for item in group], None)
        # Drift can rest on how many cases show it.
        shown_by = finding.results if verdict == Verdict.LOGPROB_DRIFT else finding.results[:1]
        yield trace(finding, spec, [result.case.id for result in shown_by if result.case])


def _cause_of(result: Result) -> tuple[str, str, str]:
    return result.spec or "", result.verdict, result._cause


def _failed_checks(specs: Sequence[SpecSummary], trace: Tracer) -> Iterator[Finding]:
    for summary in specs:
        for check in summary.checks:
            if check.outcome is Outcome.FAIL:
                finding = Finding(
                    kind=check.name,
                    message=check.message,
                    symptoms=check.symptoms,
                    spec=summary.spec,
                    results=(),
                    case=None,
                    command=None,
                )
                yield trace(finding, summary.spec, check.cases)


def make_finding(results: Sequence[Result], command: str | None) -> Finding:
    seen = {symptom for result in results for symptom in result.symptoms}
    named = seen - {Symptom.OTHER} or seen
    return Finding(
        kind=results[0].verdict.value,
        cause=results[0]._cause,
        message=results[0].message,
        symptoms=tuple(symptom for symptom in Symptom if symptom in named),
        spec=results[0].spec,
        results=tuple(results),
        case=results[0].case,
        command=command,
    )


def describe_noise(noise: Noise) -> dict[str, Any]:
    return {"measured": noise.measured, "tokens": noise.tokens, "tolerance": noise.tolerance}


def describe_setup(facts: RunFacts) -> dict[str, Any]:
    engine = facts.engine
    return {
        "backend": facts.setup.backend,
        "engine_version": facts.model.engine_version or None,
        "model": facts.setup.model or (engine.settings.get("served_model") if engine else None),
        "dtype": engine.dtype or None if engine else None,
        "device": engine.device or None if engine else None,
        "settings": without_secrets({**facts.setup.options, **(engine.settings if engine else {})}),
        "env": without_secrets(facts.setup.env),
        "engine_starts": facts.starts,
        "cached_cases": facts.cached_cases,
    }
