"""Puts a run's judgements together into a report."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from specparity.backends import Counters, EngineInfo, Failure, Generation, ModelInfo, Setup
from specparity.backends.redaction import shown_options, shown_variables
from specparity.cases.case import Case
from specparity.judging.noise import Noise
from specparity.judging.outcomes import Volume, combine, rollback_warning, why_unproven
from specparity.judging.pairs import Judgement
from specparity.judging.verdicts import Outcome, Symptom
from specparity.reporting.checks import Check
from specparity.reporting.grouping import Size, group_failures, widespread_faults
from specparity.reporting.report import Finding, Report, Result, SpecSummary
from specparity.spool import length_of

ALL_REFUSED = "The engine refused everything, so nothing was tested."

#: Completes a finding with the way back to it. It is given the ids of the cases that show it.
Tracer = Callable[[Finding, Sequence[str]], Finding]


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
        **{name: value for name, value in vars(judgement).items() if name not in ("cause", "pooled", "part")},
        _cause=judgement.cause,
        _pooled=judgement.pooled,
        plain=plain if isinstance(plain, Generation) else Generation(),
        speculative=speculative if isinstance(speculative, Generation) else Generation(),
        log=next((side.log for side in (plain, speculative) if isinstance(side, Failure)), ""),
    )


def assemble_report(results: tuple[Result, ...], facts: RunFacts, size: Size, trace: Tracer) -> Report:
    counts = {label: SpecCounts() for label in facts.counters}
    for result in results:
        counts[result.spec or ""].add(result)
    specs = tuple(
        summarise_spec(label, counts[label], counters, facts.checks.get(label, ()))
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
        findings=(
            *_findings(group_failures(results, size, facts.model, facts.engine), trace),
            *_failed_checks(specs, results, trace),
        ),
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


@dataclass
class SpecCounts:
    """What a spec's outcome needs to know of its results."""

    outcomes: set[Outcome] = field(default_factory=set)
    volume: Volume = field(default_factory=Volume)
    generated: bool = False

    def add(self, result: Result) -> None:
        output, volume = result.speculative, self.volume
        length = length_of(output)
        if result.allowed:
            # It has tested nothing more, and must not hide the doubt of the other cases as a failure does.
            self.outcomes.add(Outcome.SKIPPED)
            self.volume = volume._replace(cases=volume.cases + 1, allowed=volume.allowed + 1)
            return
        self.outcomes.add(result.outcome)
        self.volume = volume._replace(
            cases=volume.cases + 1,
            answered=volume.answered + (length > 0 or result.outcome is Outcome.FAIL),
            tokens=volume.tokens + length,
            counted=volume.counted + (output.counters is not None),
            speculated=volume.speculated + bool(output.counters and output.counters.accepted),
        )
        self.generated |= length > 0 or result.outcome is Outcome.PASS


def volume_of(results: Iterable[Result]) -> Volume:
    counts = SpecCounts()
    for result in results:
        counts.add(result)
    return counts.volume


def summarise_spec(
    label: str, counts: SpecCounts, counters: Counters | None, checks: Sequence[Check]
) -> SpecSummary:
    """The one rule for a spec's outcome."""
    outcomes = counts.outcomes | {check.outcome for check in checks if not check.allowed}
    outcome = combine(outcomes) if counts.outcomes else Outcome.INCONCLUSIVE
    lost = len({case for check in checks if check.allowed for case in check.cases})
    volume = counts.volume
    volume = volume._replace(
        answered=max(volume.answered - lost, 0), allowed=min(volume.allowed + lost, volume.cases)
    )
    is_judged = counts.generated or volume.allowed
    unproven = why_unproven(counters, volume) if is_judged and outcome is not Outcome.FAIL else None
    doubts = [check.message for check in checks if check.outcome is not Outcome.FAIL]
    return SpecSummary(
        spec=label,
        outcome=Outcome.INCONCLUSIVE if unproven else outcome,
        drafted=counters.drafted if counters else None,
        accepted=counters.accepted if counters else None,
        notes=tuple(note for note in (unproven, rollback_warning(counters), *doubts) if note),
        checks=tuple(checks),
    )


def _findings(groups: Iterable[Sequence[Result]], trace: Tracer) -> Iterator[Finding]:
    for group in groups:
        shown_by = group if group[0]._pooled else group[:1]
        yield trace(make_finding(group, None), [result.case.id for result in shown_by if result.case])


def _failed_checks(
    specs: Sequence[SpecSummary], results: Sequence[Result], trace: Tracer
) -> Iterator[Finding]:
    """Less those that fail by a bug which has its finding."""
    known = {(result.spec, result.known_bug) for result in results if result.known_bug}
    widespread = widespread_faults(results)
    for summary in specs:
        for check in summary.checks:
            is_spoilt = check.name == "sampling" and summary.spec in widespread
            if (
                check.outcome is Outcome.FAIL
                and not is_spoilt
                and (summary.spec, check.known_bug) not in known
            ):
                finding = Finding(
                    kind=check.name,
                    message=check.message,
                    symptoms=check.symptoms,
                    spec=summary.spec,
                    results=(),
                    case=None,
                    command=None,
                    known_bug=check.known_bug,
                    allowed=check.allowed,
                )
                yield trace(finding, check.cases)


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
        known_bug=results[0].known_bug,
        allowed=results[0].allowed,
    )


def describe_noise(noise: Noise) -> dict[str, Any]:
    return {"measured": noise.measured, "tokens": noise.tokens, "tolerance": noise.tolerance}


def describe_setup(facts: RunFacts) -> dict[str, Any]:
    engine = facts.engine
    return {
        "backend": facts.setup.backend,
        "engine_version": facts.model.engine_version or None,
        "engine_commit": facts.model.engine_commit,
        "model": facts.setup.model or (engine.settings.get("served_model") if engine else None),
        "dtype": engine.dtype or None if engine else None,
        "device": engine.device or None if engine else None,
        "settings": shown_options({**facts.setup.options, **(engine.settings if engine else {})}),
        "env": shown_variables(facts.setup.env),
        "engine_starts": facts.starts,
        "cached_cases": facts.cached_cases,
    }
