"""Does a task once for each of several models, as of `tiny:all`, and makes one report of it."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from specparity.backends import UsageError
from specparity.backends.worker.forks import shared_imports
from specparity.cases.selection import Selection
from specparity.cases.tiny.sweep import expand
from specparity.config import RunConfig
from specparity.judging.outcomes import combine
from specparity.judging.verdicts import Outcome
from specparity.reporting.assembly import conclude
from specparity.reporting.report import Finding, Report
from specparity.reporting.searches import merge_searches
from specparity.runner.progress import Progress
from specparity.runner.task import RunTask, Task

# The first has the warm-up. With the other seven, Student's t is within a quarter of its limit.
_TIMED_WAVES = 8
#: It is given a model's config, and how many models are left with that one.
MakeTask = Callable[[RunConfig, int], Task]


def running(config: RunConfig, selection: Selection, progress: Progress) -> Task:
    if config.sweeps_k or (config.specs_chosen and len(config.specs) > 1 and selection.brief):
        # It is run for its speed-ups, and cached results have no timings.
        config, selection = replace(config, cache=False), _in_timed_waves(selection)
    return for_each_model(config, lambda config, _: RunTask(config, selection, progress), progress)


def _in_timed_waves(selection: Selection) -> Selection:
    """Cases are one wave unless they say otherwise, and one timing has no interval."""
    cases = selection.cases
    # A suite that is named keeps its batch. `standard` has other batches.
    is_named = not selection.brief and (selection.fitted or any(item.suite for item in cases))
    if is_named or any(item.case.wave or item.case.join_after for item in cases):
        return selection
    spread = [replace(item, case=replace(item.case, wave=n % _TIMED_WAVES)) for n, item in enumerate(cases)]
    return replace(selection, cases=spread)


def for_each_model(config: RunConfig, make: MakeTask, progress: Progress) -> Task:
    return make(config, 1) if len(_models(config)) == 1 else Sweep(config, make, progress)


def _models(config: RunConfig) -> dict[str, bool]:
    """With whether each is one of `tiny:all`, which no engine is expected to run in full."""
    names = (config.setup.model, *config.more_models)
    return {model: model not in names for name in names for model in expand(name)}


class Sweep:
    def __init__(self, config: RunConfig, make: MakeTask, progress: Progress) -> None:
        self._config, self._make, self._progress = config, make, progress
        self._reports: dict[str, Report] = {}
        self._skipped: dict[str, UsageError] = {}
        self._current: tuple[str, Task] | None = None

    def finish(self) -> Report:
        config, models = self._config, _models(self._config)
        with shared_imports():
            for done, model in enumerate(models):
                self._progress.doing(f"Model {done + 1} of {len(models)}: {model}")
                setup, given = replace(config.setup, model=model), replace(config.given, model=model)
                task = self._make(
                    replace(config, setup=setup, given=given, swept=models[model]), len(models) - done
                )
                self._current = model, task
                try:
                    self._reports[model] = task.finish()
                except UsageError as error:
                    if not models[model]:
                        raise UsageError(f"With --model {model}: {error}") from error
                    # No engine loads every architecture. What was found before the error is kept.
                    self._skipped[model] = error
                    if (so_far := task.report(cut_short="An error ended its run early.")).results:
                        self._reports[model] = so_far
                self._current = None
        if not self._reports:
            raise next(iter(self._skipped.values()))
        return self._merged(self._reports, None)

    def report(self, *, cut_short: str) -> Report:
        current = {self._current[0]: self._current[1].report(cut_short=cut_short)} if self._current else {}
        return self._merged(self._reports | current, cut_short)

    def _merged(self, by_model: Mapping[str, Report], cut_short: str | None) -> Report:
        reports = {model: _labelled(report, model) for model, report in by_model.items()}
        specs = tuple(summary for report in reports.values() for summary in report.specs)
        outcome, doubts = conclude(specs, cut_short, specs_named=self._config.specs_chosen)
        # A model that refuses a spec casts no doubt on the others. One that was cut short does.
        ended_early = any(model in reports for model in self._skipped)
        outcome = combine([outcome, Outcome.INCONCLUSIVE]) if ended_early else outcome
        swept = _models(self._config)
        outcome = combine([outcome, *(report.outcome for name, report in reports.items() if not swept[name])])
        notes = [f"{model}: {note}" for model, report in reports.items() for note in report.notes]
        notes += [
            f"{model} was skipped: {str(error).splitlines()[0]}" for model, error in self._skipped.items()
        ]
        setup = next((dict(report.setup) for report in reports.values() if report.setup), None)
        names = ", ".join((self._config.setup.model, *self._config.more_models))
        searches = [report.search for report in reports.values() if report.search]
        return Report(
            outcome=outcome,
            results=tuple(result for report in reports.values() for result in report.results),
            findings=tuple(_one_for_each_cause(reports)),
            specs=specs,
            setup={**setup, "model": names, "settings": {}} if setup else {},
            notes=(*notes, *doubts),
            search=merge_searches(searches) if searches else None,
        )


def _labelled(report: Report, model: str) -> Report:
    return replace(
        report,
        results=tuple(replace(result, model=model) for result in report.results),
        specs=tuple(replace(summary, model=model) for summary in report.specs),
        findings=tuple(
            replace(finding, model=model, results=tuple(replace(r, model=model) for r in finding.results))
            for finding in report.findings
        ),
    )


def _one_for_each_cause(reports: Mapping[str, Report]) -> Iterator[Finding]:
    """Findings that name no cause may each be their own architecture's, so they stay apart."""
    groups: dict[object, list[Finding]] = {}
    for report in reports.values():
        seen = Counter[object]()
        for finding in report.findings:
            # Those that one run has told apart stay apart.
            own = finding.key, finding.known_bug
            seen[finding.spec, own] += 1
            key = (own, seen[finding.spec, own]) if finding.cause else id(finding)
            groups.setdefault(key, []).append(finding)
    for first, *others in groups.values():
        models = dict.fromkeys(other.model or "" for other in others if other.model != first.model)
        yield replace(
            first,
            results=(*first.results, *(result for other in others for result in other.results)),
            notes=(*first.notes, *([f"Also on {', '.join(models)}."] if models else [])),
        )
