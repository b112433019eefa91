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
from specparity.logs.runs import Deployment, LogRun, from_figures
from specparity.logs.sources import STDIN
from specparity.reporting.report import SCHEMA, Finding

_FACTORS = (2, 3, 5, 10, 20, 30, 50, 100, 200, 500, 1000)
# About ten steps. Below it, a rate says more about the prompt than about the drafter.
_FEWEST_DRAFTED = 50
# Accepted tokens for each draft: about the most that a dead drafter has, and the least of a working one.
_DEAD_AT, _WORKING_AT = 0.1, 0.3
_DEAD = (
    "Outputs stay correct, because the target checks every token. Usually quantisation dropped or damaged "
    "the drafter or MTP head, or it was trained for another model."
)
_DROPPED = "Check that both had the same prompts and temperature. `specparity compare` runs both on the same."
_NO_METHOD = (
    "This rate is normal for n-grams and too low for a trained drafter, and the file does not say which this "
    "is. Include the server's command or its start-up lines."
)
_UNTRAINED = "A low rate can be healthy for a method with no trained drafter, such as n-grams."
_IDLE = "No tokens were drafted. Send some requests with speculation on, and try again."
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
    elif is_poor(run.figures) and not _too_little(run.figures, run):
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
        return Ruling(
            Outcome.INCONCLUSIVE, "The file gives no rate and no k, so --min-acceptance is not checked."
        )
    return _with_need(lambda seen: judge_floor(seen, floor), run)


def _drafter(run: LogRun) -> Ruling:
    if run.launch.trained is False and not run.figures.accepted:
        return Ruling(
            Outcome.INCONCLUSIVE, "No draft was accepted. N-grams need text that repeats: try such prompts."
        )
    ruling = _with_need(lambda seen: _health(seen, run), run)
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


def _health(figures: Acceptance, run: LogRun) -> Ruling:
    ruling = judge_drafter(figures, trained=run.launch.trained)
    if ruling.outcome is Outcome.PASS and _too_little(figures, run):
        few = f"{figures.drafted:,} drafted tokens are too few to tell whether the drafter works."
        return Ruling(Outcome.INCONCLUSIVE, few)
    return ruling


def _too_little(figures: Acceptance, run: LogRun) -> bool:
    # As one total: requests that differ widely leave the mean unsure, but not whether drafts are accepted.
    total = measure(
        [from_figures(figures.drafted, figures.accepted, figures.drafted / figures.likely_length)]
    )
    low, high = (end * figures.likely_length for end in total.interval or (0, 1))
    return (run.counted and figures.drafted < _FEWEST_DRAFTED) or (low < _DEAD_AT and high > _WORKING_AT)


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
