"""Judges runs that were read from logs."""

import itertools
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from specparity.backends import UsageError
from specparity.judging.acceptance import (
    Acceptance,
    Comparison,
    Ruling,
    is_poor,
    judge_drafter,
    judge_floor,
    measure,
)
from specparity.judging.outcomes import combine
from specparity.judging.verdicts import Outcome
from specparity.logs.baselines import compare_all, compare_runs
from specparity.logs.reading import read_runs
from specparity.logs.reports import cluster_rows
from specparity.logs.runs import Deployment, LogRun
from specparity.logs.sources import STDIN
from specparity.reporting.report import SCHEMA, Finding

_FACTORS = (2, 3, 5, 10, 20, 30, 50, 100, 200, 500, 1000)
_DEAD = (
    "Output and perplexity stay right with a dead drafter, since the target checks every token. The usual "
    "cause is a drafter or MTP head that quantisation dropped or damaged, or one made for another target."
)
_DROPPED = (
    "Check that both sides had the same prompts and temperature; `specparity compare` makes sure of it."
)
_NO_METHOD = "The method is not named here. Include the lines that the server prints as it starts."
_UNTRAINED = "A low rate can be healthy for a method with no trained drafter, such as n-grams."
_IDLE = "Nothing was drafted. Send the server some requests, and read its figures again."
_STEP = "Against the run at line {line}: {change} If the prompts were the same, make that run the --baseline."
_POOR = "This is low for a trained drafter. To look for a cause: {command}"


@dataclass(frozen=True, kw_only=True)
class AssessedRun:
    run: LogRun
    outcome: Outcome
    #: Why it is inconclusive, and what is worth knowing.
    notes: tuple[str, ...] = ()
    finding: Finding | None = None
    baseline: LogRun | None = None
    comparison: Comparison | None = None

    def to_dict(self) -> dict[str, Any]:
        baseline = self.baseline and _run_dict(self.baseline)
        return _run_dict(self.run) | {
            "outcome": self.outcome.value,
            "notes": [*self.notes, *self.run.notes],
            "comparison": self.comparison and self.comparison.to_dict() | {"baseline": baseline},
            "clusters": cluster_rows(self.run),
        }


@dataclass(frozen=True)
class Assessment:
    runs: tuple[AssessedRun, ...]

    @property
    def outcome(self) -> Outcome:
        outcome = combine([judged.outcome for judged in self.runs])
        return Outcome.INCONCLUSIVE if outcome is Outcome.SKIPPED else outcome

    @property
    def findings(self) -> list[Finding]:
        return [judged.finding for judged in self.runs if judged.finding]

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "outcome": self.outcome.value,
            "findings": [finding.to_dict() for finding in self.findings],
            "runs": [judged.to_dict() for judged in self.runs],
        }


def assess(sources: Sequence[str], baseline: str | None, floor: float | None, margin: float) -> Assessment:
    if [*sources, baseline].count(STDIN) > 1:
        raise UsageError("Standard input can be read only once. Name a file for the others.")
    baselines = [] if baseline is None else [run for run in read_runs(baseline) if run.figures.drafted]
    runs = [run for source in sources for run in read_runs(source)]
    busy = [run for run in runs if run.figures.drafted]
    compared = {} if baseline is None else compare_all(busy, baselines, margin)
    judged = {run: _judge(run, floor, *compared.get(run, (None, None))) for run in busy}
    for before, run in itertools.pairwise(busy if baseline is None else ()):
        if (before.source, before.format) == (run.source, run.format):
            step = compare_runs(before, run, margin)
            if step.outcome is Outcome.FAIL:
                note = _STEP.format(line=before.line, change=step.message)
                judged[run] = replace(judged[run], notes=(*judged[run].notes, note))
    idle = partial(AssessedRun, outcome=Outcome.SKIPPED, notes=(_IDLE,))
    return Assessment(tuple(judged.get(run) or idle(run=run) for run in runs))


def _judge(
    run: LogRun, floor: float | None, baseline: LogRun | None, comparison: Comparison | None
) -> AssessedRun:
    health = _drafter(run)
    rulings = [health] if floor is None else [health, _floor(run, floor)]
    notes = [ruling.message for ruling in rulings if ruling.outcome is Outcome.INCONCLUSIVE]
    if comparison:
        rulings.append(Ruling(comparison.outcome, comparison.message))
    finding = None
    if faults := [ruling.message for ruling in rulings if ruling.outcome is Outcome.FAIL]:
        dropped = (_DROPPED,) if comparison and comparison.outcome is Outcome.FAIL else ()
        finding = _finding(run, faults, (_DEAD,) if health.outcome is Outcome.FAIL else dropped)
    elif is_poor(run.figures):
        poor = _POOR.format(command=_doctor(run.launch))
        notes.append({True: poor, False: _UNTRAINED, None: _NO_METHOD}[run.launch.trained])
    outcome = combine([ruling.outcome for ruling in rulings])
    return AssessedRun(
        run=run,
        outcome=outcome,
        notes=tuple(notes),
        finding=finding,
        baseline=baseline,
        comparison=comparison,
    )


def _floor(run: LogRun, floor: float) -> Ruling:
    if not run.rated:
        return Ruling(Outcome.INCONCLUSIVE, "No rate is given here, so the floor is unchecked.")
    return _with_need(lambda seen: judge_floor(seen, floor), run)


def _drafter(run: LogRun) -> Ruling:
    if run.launch.trained is False and not run.figures.accepted:
        return Ruling(Outcome.INCONCLUSIVE, "No draft was accepted. Try prompts that invite copying.")
    ruling = _with_need(lambda seen: judge_drafter(seen, trained=run.launch.trained), run)
    # A healthy start would hide a drafter that dies later, or a restart that the paste does not show.
    end = measure(
        list(itertools.takewhile(lambda part: not part.accepted, reversed(run.clusters))), run.launch.k
    )
    died = run.launch.trained is not False and judge_drafter(end, trained=None).outcome is Outcome.FAIL
    if died and ruling.outcome is Outcome.PASS:
        message = (
            f"None of the last {end.drafted:,} drafted tokens was accepted, so the drafter may have died."
        )
        return Ruling(Outcome.INCONCLUSIVE, f"{message} Try the earlier prompts again.")
    return ruling


def _with_need(judge: Callable[[Acceptance], Ruling], run: LogRun) -> Ruling:
    """Adds how much more data would settle it, if the rate stayed as it is."""
    ruling = judge(run.figures)
    if ruling.outcome is Outcome.INCONCLUSIVE:
        for factor in _FACTORS:
            if judge(_scaled(run.figures, factor)).outcome is not Outcome.INCONCLUSIVE:
                return ruling._replace(
                    message=f"{ruling.message} It takes about {factor} times as much data."
                )
    return ruling


def _scaled(figures: Acceptance, factor: int) -> Acceptance:
    rate = figures.accepted / figures.drafted
    low, high = (rate + (end - rate) / factor**0.5 for end in figures.interval or (0, 1))
    return replace(
        figures, drafted=figures.drafted * factor, accepted=figures.accepted * factor, interval=(low, high)
    )


def _finding(run: LogRun, faults: list[str], notes: tuple[str, ...]) -> Finding:
    return Finding(
        kind="acceptance",
        message=f"{place_of(run)}: {' '.join(faults)}",
        symptoms=(),
        spec=run.launch.spec,
        results=(),
        case=None,
        command=None if run.launch.trained is False else _doctor(run.launch),
        notes=notes,
    )


def _doctor(launch: Deployment) -> str:
    return shlex.join(
        ["specparity", "doctor", "--model", launch.model or "MODEL", "--spec", launch.spec or "SPEC"]
    )


def place_of(run: LogRun) -> str:
    return f"{run.source}:{run.line}" if run.line else f"{run.source} (all runs)"


def _run_dict(run: LogRun) -> dict[str, Any]:
    about = {"format": run.format, "model": run.launch.model, "spec": run.launch.spec}
    return {"source": run.source, "line": run.line or None, **about, **run.shown}
