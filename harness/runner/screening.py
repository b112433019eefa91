"""Passes what the teacher agrees with, and decodes plainly only what it doubts."""

from collections.abc import Sequence
from dataclasses import replace

from specparity.backends import Generation
from specparity.config import RunConfig
from specparity.judging.noise import measure_noise
from specparity.judging.screen import is_in_order, judge_screened
from specparity.judging.trial import Judgement, Trial
from specparity.runner.baseline import Baseline
from specparity.runner.docket import Entry
from specparity.runner.engines import Engines
from specparity.runner.progress import Progress
from specparity.runner.scenario import jobs_of, make_scenarios


def screen(
    entries: Sequence[Entry],
    baseline: Baseline,
    engines: Engines,
    progress: Progress,
    config: RunConfig,
    independent: bool,
) -> None:
    """Gives each entry either its judgement or its plain output."""
    for entry in entries:
        progress.doing(f"Screening {entry.job.case.id}", brief=True)
        entry.judgement = clear(entry.trial, baseline, engines, strict=config.strict)
    doubtful = {entry.job: entry for entry in entries if entry.judgement is None}
    for scenario in make_scenarios(list(doubtful), independent=independent):
        for job, plain in zip(jobs_of(scenario), baseline.outputs(scenario), strict=True):
            entry = doubtful[job]
            entry.trial, entry.screened = replace(entry.trial, plain=plain), False


def clear(trial: Trial, baseline: Baseline, engines: Engines, *, strict: bool = False) -> Judgement | None:
    output = trial.speculative
    if not isinstance(output, Generation) or not is_in_order(trial.request, output, trial.model):
        return None
    assert engines.info is not None
    # With no plain outputs to measure on, only the dtype's floor is allowed.
    noise = measure_noise(engines.info.dtype, [])
    return judge_screened(output, baseline.teach(trial.request, output), noise, strict=strict)
