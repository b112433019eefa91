"""Puts a run's judgements together into a report."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from specparity.backends import Counters, EngineInfo, Failure, Generation, ModelInfo, Setup
from specparity.backends.redaction import shown_options, shown_variables
from specparity.cases.case import Case
from specparity.judging.noise import Noise
from specparity.judging.outcomes import Volume, combine, rollback_warning, why_unproven
from specparity.judging.trial import Judgement
from specparity.judging.verdicts import Outcome, Symptom, Verdict
from specparity.reporting.checks import Check
from specparity.reporting.report import Finding, Report, Result, SpecSummary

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
    #: Whether the user chose the specs. Of the default ones, an engine may well refuse some.
    specs_named: bool = True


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
        **{name: value for name, value in vars(judgement).items() if name not in ("cause", "pooled")},
        _cause=judgement.cause,
        _pooled=judgement.pooled,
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
    outcome, notes = conclude(specs, facts.cut_short, specs_named=facts.specs_named)
    if missing := facts.engine and facts.engine.settings.get("missing_weights"):
        notes.append(
            f"The checkpoint lacks {missing} of the model's weights; both sides drew them at random."
        )
    if facts.noise and facts.engine and not facts.engine.dtype:
        notes.append(
            "The dtype is unknown, so bfloat16's noise was allowed for. --dtype makes the check tighter."
        )
    return Report(
        outcome=outcome,
        results=results,
        findings=(*_findings(judged, trace), *_failed_checks(specs, trace)),
        specs=specs,
        setup=describe_setup(facts),
        noise=None if facts.noise is None else describe_noise(facts.noise),
        notes=(*facts.notes, *notes),
    )


def conclude(
    specs: Sequence[SpecSummary], cut_short: str | None, *, specs_named: bool
) -> tuple[Outcome, list[str]]:
    """A run's outcome, with the reasons for doubt. A fault stands, whatever else was left untested."""
    outcomes = [summary.outcome for summary in specs]
    doubts = [cut_short] if cut_short else []
    if combine(outcomes) is Outcome.SKIPPED:
        doubts += [ALL_REFUSED] if specs or not doubts else []
    elif specs_named:
        # In a sweep, a spec has been tested if any model ran it.
        tested = {summary.spec for summary in specs if summary.outcome is not Outcome.SKIPPED}
        doubts += [
            f"The engine refused {label} altogether, so it was not tested. Leave it out to test the rest."
            for label in dict.fromkeys(summary.spec for summary in specs if summary.spec not in tested)
        ]
    return combine([*outcomes, Outcome.INCONCLUSIVE] if doubts else outcomes), doubts


def volume_of(results: Iterable[Result]) -> Volume:
    cases = answered = tokens = 0
    for result in results:
        output = result.speculative
        length = len(output.token_ids or ()) or (output.completion_tokens or 1 if output.text else 0)
        cases += 1
        answered += bool(length) or result.outcome is Outcome.FAIL
        tokens += length
    return Volume(cases, answered, tokens)


def _summarise(
    label: str, results: Sequence[Result], counters: Counters | None, checks: Sequence[Check]
) -> SpecSummary:
    own = [result for result in results if result.spec == label]
    outcomes = {result.outcome for result in own} | {check.outcome for check in checks}
    outcome = combine(outcomes) if own else Outcome.INCONCLUSIVE
    generated = any(result.speculative != Generation() for result in own) or outcome is Outcome.PASS
    unproven = why_unproven(counters, volume_of(own)) if generated and outcome is not Outcome.FAIL else None
    doubts = [check.message for check in checks if check.outcome is not Outcome.FAIL]
    return SpecSummary(
        spec=label,
        outcome=Outcome.INCONCLUSIVE if unproven else outcome,
        drafted=counters.drafted if counters else None,
        accepted=counters.accepted if counters else None,
        notes=tuple(note for note in (unproven, rollback_warning(counters), *doubts) if note),
        checks=tuple(checks),
    )


def group_failures(judged: Iterable[Judged]) -> list[list[Judged]]:
    """One group for each finding, with the case that it shows first."""
    by_cause: dict[tuple[str, str, str], list[Judged]] = defaultdict(list)
    failed = [item for item in judged if item.result.outcome is Outcome.FAIL]
    with_wrong_token = {item.result.spec for item in failed if _cause_of(item.result)[1:] == _WRONG_TOKEN}
    for item in failed:
        spec, verdict, cause = _cause_of(item.result)
        # Drift beside wrong tokens is the same fault, in the cases where it changed no token.
        same_fault = verdict == Verdict.LOGPROB_DRIFT and spec in with_wrong_token
        by_cause[(spec, *_WRONG_TOKEN) if same_fault else (spec, verdict, cause)].append(item)
    return [
        sorted(group, key=lambda item: (item.result.verdict != verdict, item.order))
        for (_, verdict, _), group in by_cause.items()
    ]


def _findings(judged: Sequence[Judged], trace: Tracer) -> Iterator[Finding]:
    for group in group_failures(judged):
        finding = make_finding([item.result for item in group], None)
        shown_by = finding.results if finding.results[0]._pooled else finding.results[:1]
        yield trace(finding, finding.spec or "", [result.case.id for result in shown_by if result.case])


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
        "settings": shown_options({**facts.setup.options, **(engine.settings if engine else {})}),
        "env": shown_variables(facts.setup.env),
        "engine_starts": facts.starts,
        "cached_cases": facts.cached_cases,
    }
