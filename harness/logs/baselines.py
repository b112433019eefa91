"""Which of a baseline's runs each run is held against, and how."""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

from specparity.judging.acceptance import Acceptance, Comparison, compare_unpaired, measure
from specparity.judging.acceptance.intervals import TAIL
from specparity.judging.verdicts import Outcome
from specparity.logs.runs import LogRun, with_draft_length
from specparity.logs.vllm import V0

_UNMATCHED = (
    "The baseline holds several runs that differ, and none has this run's model or spec. "
    "Give a baseline with one run, or with as many as this file has, in the same order."
)
_V0_APART = "vLLM V0 counts accepted tokens differently, so it compares only with itself. Use one engine."


def compare_all(
    runs: Sequence[LogRun], baselines: Sequence[LogRun], margin: float
) -> dict[LogRun, tuple[LogRun | None, Comparison]]:
    """For each run, its baseline and the verdict. Together they alarm no more often than one would."""
    twins, pooled = _twins(runs, baselines), _pooled(baselines, margin)
    compared: dict[LogRun, tuple[LogRun | None, Comparison]] = {}
    for run in runs:
        if baseline := twins.get(run, pooled):
            compared[run] = baseline, compare_runs(baseline, run, margin, TAIL / len(runs))
        else:
            compared[run] = (
                None,
                _unsettled(run, _UNMATCHED if baselines else "The baseline drafted no tokens."),
            )
    return compared


def compare_runs(baseline: LogRun, run: LogRun, margin: float, tail: float = TAIL) -> Comparison:
    if (baseline.format == V0) != (run.format == V0):
        return _unsettled(run, _V0_APART)
    if baseline.rated and run.rated:
        return compare_unpaired(baseline.figures, run.figures, margin=margin, tail=tail)
    k = max(side.figures.likely_length for side in (baseline, run))
    found = compare_unpaired(_at(baseline, k), _at(run, k), margin=margin, tail=tail)
    note = f"One side has only mean lengths, so its rate assumes drafts of {k:.0f} tokens."
    return replace(found, notes=(*found.notes, note))


def _twins(runs: Sequence[LogRun], baselines: Sequence[LogRun]) -> dict[LogRun, LogRun]:
    """By name where that is unambiguous, or else in order if there are as many on each side."""
    for names in (("launch.model", "launch.spec"), ("launch.spec",), ("launch.model",), ("format",)):
        name_of = attrgetter(*names)
        named = {name_of(run): run for run in baselines}
        if len(named) == len(baselines) and all(name_of(run) in named for run in runs):
            return {run: named[name_of(run)] for run in runs}
    return dict(zip(runs, baselines, strict=True)) if len(runs) == len(baselines) else {}


def _pooled(baselines: Sequence[LogRun], margin: float) -> LogRun | None:
    """Restarts or repeats of one setup count as one run, unless they disagree."""
    if len(baselines) < 2:
        return baselines[0] if baselines else None
    if len({(run.format, run.rated, run.launch.k) for run in baselines}) > 1 or any(
        len({getattr(run.launch, name) for run in baselines} - {None}) > 1 for name in ("model", "spec")
    ):
        return None
    worst, *_, best = sorted(baselines, key=lambda run: run.figures.mean_length or run.figures.rate or 0)
    if compare_runs(best, worst, margin).outcome is Outcome.FAIL:
        return None
    first = baselines[0]
    pooled = LogRun(source=first.source, line=0, format=first.format, launch=first.launch, rated=first.rated)
    for run in baselines:
        for cluster in run.clusters:
            pooled.add(cluster)
    return pooled


def _unsettled(run: LogRun, message: str) -> Comparison:
    return Comparison(
        outcome=Outcome.INCONCLUSIVE, message=message, baseline=measure([]), candidate=run.figures
    )


def _at(run: LogRun, k: float) -> Acceptance:
    return run.figures if run.rated else measure(with_draft_length(run.clusters, k))
