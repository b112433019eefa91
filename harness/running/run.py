"""The main loop: every spec on every scenario, against the plain side."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

from specparity.backends import Counters, Failure, Generation, Spec, UsageError
from specparity.backends.engine import Engine
from specparity.backends.errors import EngineError
from specparity.backends.registry import find_backend
from specparity.config import RunConfig
from specparity.judging.causes import Company
from specparity.judging.noise import Noise, measure_noise
from specparity.judging.screen import can_screen
from specparity.judging.trial import Trial
from specparity.judging.verdicts import Outcome, Verdict
from specparity.reporting.assembly import RunFacts, assemble_report
from specparity.reporting.checks import Check
from specparity.reporting.report import Finding, Report, Result
from specparity.running.baseline import Baseline
from specparity.running.cache import PlainCache
from specparity.running.company import find_company
from specparity.running.docket import Docket, Entry, around
from specparity.running.engines import Engines
from specparity.running.hearing import Court, Hearing
from specparity.running.meter import Meter
from specparity.running.progress import Progress
from specparity.running.scenario import Job, Scenario, jobs_of
from specparity.running.self_teacher import SelfTeacher
from specparity.running.sensitivity import state_sensitivity
from specparity.running.steadiness import Steadiness
from specparity.running.tracing import Tracing
from specparity.running.waves import announce, play

_Output = Generation | Failure | None
#: For each spec, the ids of the cases to judge.
Wanted = Mapping[str, Collection[str]]


class Run:
    def __init__(
        self,
        *,
        config: RunConfig,
        specs: Mapping[str, Spec],
        wanted: Wanted,
        scenarios: Sequence[Scenario],
        engines: Engines,
        cache: PlainCache,
        progress: Progress,
        in_float32: "Callable[[Wanted, Sequence[Scenario]], Run]",
        pooled_checks: bool = True,
        noise: Noise | None = None,
    ) -> None:
        """A search turns `pooled_checks` off, since it judges case by case, on prompts that are not natural.

        It may also know the `noise` from its earlier runs. `in_float32` makes and finishes another run.
        """
        self._config = config
        self._specs = specs
        self._wanted = wanted
        self._scenarios = scenarios
        self._engines = engines
        self._progress = progress
        self._in_float32 = in_float32
        alone = config.setup.spec_url is not None and config.setup.plain_url is None
        independent = find_backend(config.setup.backend).independent_requests
        self.meter = Meter(config, engines)
        self.tracing = Tracing(config, specs, scenarios, engines)
        self.baseline = baseline = (
            SelfTeacher(engines) if alone else Baseline(scenarios, engines, cache, progress, self.meter)
        )
        baseline.noise = noise or baseline.noise
        # Where requests are independent, the loop that confirms a wrong token is already a repeat.
        repeats = pooled_checks and not independent
        self.docket = Docket(progress)
        self._court = Court(
            config=config,
            engines=engines,
            baseline=baseline,
            docket=self.docket,
            progress=progress,
            thorough=pooled_checks,
            independent=independent,
            steadiness=Steadiness(baseline, progress) if repeats and isinstance(baseline, Baseline) else None,
            specs_in_run=len(specs),
        )
        self._hearings = {
            label: Hearing(self._court, label, partial(self._speculative_engine, label)) for label in specs
        }
        self._plain_part = {
            id(s): self._unscreened(s) if config.screen and not alone else s for s in scenarios
        }
        self._failed_starts: dict[str, EngineError] = {}
        self._company: dict[tuple[str, str], Company | None] = {}
        self._rerun: Run | None = None
        self._settled_in_float32: dict[str, list[str]] = {label: [] for label in specs}
        self._notes: list[str] = []
        self.counters: dict[str, Counters | None] = dict.fromkeys(specs)

    @property
    def noise(self) -> Noise | None:
        return self.baseline.noise

    def results(self, enough: Callable[[int], bool] = lambda _: False) -> Iterator[Result]:
        """Each result as soon as it is final. No work is done ahead of the caller's asking.

        `enough` is asked before each scenario, with the number played. What was played is always judged.
        """
        self._progress.expect(sum(map(len, self._wanted.values())))
        self.baseline.begin([part for part in self._plain_part.values() if part])
        for label, hearing in self._hearings.items():
            for _, scenario in takewhile(lambda pair: not enough(pair[0]), enumerate(self._scenarios)):
                for wave in self._play(label, scenario):
                    yield from hearing.take(wave)
            yield from hearing.rest()
            if self._engines.has_room():
                yield from hearing.settle()
        for hearing in self._hearings.values():
            yield from hearing.settle()
        yield from self._rerun_in_float32()
        for label in self._specs:
            yield from self.docket.close_all(label)

    def finish(self) -> Report:
        for _ in self.results():
            pass
        # A server that is not ours cannot be had new.
        if self._court.steadiness and self._config.setup.spec_url is None:
            for label in self._specs:
                self._find_company(label)
        return self.report()

    def report(self, *, cut_short: str | None = None) -> Report:
        """`cut_short` says why the run did not finish. What was generated by then is kept."""
        for label in self._specs:
            self.docket.close_all(label)
        ids = [job.case.id for scenario in self._scenarios for job in jobs_of(scenario)]
        found = (self.docket.judged.get((label, case_id)) for label in self._specs for case_id in ids)
        return assemble_report([item for item in found if item], self.facts(cut_short), self.trace)

    def facts(self, cut_short: str | None = None) -> RunFacts:
        return RunFacts(
            setup=self._config.setup,
            model=self._engines.model,
            engine=self._engines.info,
            starts=self._engines.starts + (self._rerun.facts().starts if self._rerun else 0),
            cached_cases=self.baseline.cached_cases,
            noise=self.noise,
            counters=self.counters,
            checks={label: self.checks(label) for label in self._specs},
            cut_short=cut_short,
            notes=(*self._config.notes, *self._notes),
        )

    def checks(self, label: str) -> list[Check]:
        """Of the results so far."""
        hearing = self._hearings[label]
        if not self._court.thorough:
            return hearing.checks()
        results = (item.result for (spec, _), item in self.docket.judged.items() if spec == label)
        info = self._engines.info
        floor = 0.0 if self._config.strict or info is None else measure_noise(info.dtype, []).floor
        sensitivity = state_sensitivity(results, floor, hearing.look, self._settled_in_float32[label])
        checks = [*self.meter.checks(label, self._specs[label]), *hearing.checks(), sensitivity]
        return [check for check in checks if check]

    def trace(self, finding: Finding, label: str, case_ids: Sequence[str]) -> Finding:
        key = (label, case_ids[0] if case_ids else "")
        again = self._rerun and self._rerun.docket.judged.get(key)
        if self._rerun and again and any(again.result.speculative is r.speculative for r in finding.results):
            return replace(self._rerun.trace(finding, label, case_ids), rerun_dtype="float32")
        return self.tracing.trace(
            finding, label, case_ids, self.docket.witnesses(label), self._company.get(key)
        )

    def _unscreened(self, scenario: Scenario) -> Scenario:
        model = self._engines.model
        waves = (tuple(job for job in wave if not can_screen(job.request, model)) for wave in scenario)
        return tuple(wave for wave in waves if wave)

    def _play(self, label: str, scenario: Scenario) -> Iterator[list[Entry]]:
        jobs = jobs_of(scenario)
        if not any(job.case.id in self._wanted[label] for job in jobs):
            return
        part = self._plain_part[id(scenario)]
        plain: dict[Job, _Output] = dict(
            zip(jobs_of(part), self.baseline.outputs(part) if part else (), strict=True)
        )
        if all(isinstance(plain.get(job), Failure) for job in jobs):
            yield self._enter(label, scenario, plain, dict.fromkeys(jobs))
            return
        waves = play(scenario, lambda: self._speculative_engine(label, scenario))
        for wave, played in zip(scenario, waves, strict=True):
            self.counters[label] = Counters.total([self.counters[label], played.counters])
            self.meter.record(label, wave, played)
            yield self._enter(label, scenario, plain, dict(zip(wave, played.outputs, strict=True)))

    def _enter(
        self, label: str, scenario: Scenario, plain: Mapping[Job, _Output], speculative: Mapping[Job, _Output]
    ) -> list[Entry]:
        entries = []
        for job, output in speculative.items():
            if job.case.id in self._wanted[label]:
                twin = plain.get(job)
                trial = Trial(
                    request=job.request,
                    model=self._engines.model,
                    plain=twin,
                    speculative=_shared(output, twin),
                )
                entries.append(
                    self.docket.enter(Entry(label, job, scenario, trial, screened=job not in plain))
                )
        return entries

    def _speculative_engine(self, label: str, scenario: Scenario = ()) -> Engine:
        """A start that failed once is not tried again for each case."""
        if label not in self._failed_starts:
            try:
                engine = self._engines.speculative(self._specs[label], label)
                if scenario:
                    announce(self._progress, scenario, f"with {label}")
                return engine
            except EngineError as error:
                self._failed_starts[label] = error
        raise self._failed_starts[label]

    def _rerun_in_float32(self) -> Iterator[Result]:
        """Only a wrong token counts there: any other failure may be of a dtype that nobody asked for."""
        entries = [entry for hearing in self._hearings.values() for entry in hearing.for_float32()]
        if not entries:
            return
        labels = dict.fromkeys(entry.label for entry in entries)
        wanted = {label: {entry.job.case.id for entry in entries if entry.label == label} for label in labels}
        fatal = {job for label in labels for job in self.docket.fatal[label]}
        scenarios = around({entry.job: entry for entry in entries}.values(), without=fatal)
        try:
            self._rerun = self._in_float32(wanted, scenarios)
        except UsageError as error:
            self._notes.append(
                f"The near-ties could not be run again in float32: {str(error).splitlines()[0]}"
            )
            return
        for entry in entries:
            again = self._rerun.docket.judged.get((entry.label, entry.job.case.id))
            if again and again.result.verdict is Verdict.WRONG_TOKEN:
                message = f"In float32, where the near-ties were run again: {again.result.message}"
                yield self.docket.file(entry, replace(again.result, message=message))
            elif again and again.result.outcome is Outcome.PASS:
                self._settled_in_float32[entry.label].append(entry.job.case.id)

    def _find_company(self, label: str) -> None:
        """For the case that the finding will show, if anything ran beside it or before it."""
        wrong = [
            e for e in self.docket.failed[label] if e.has(Verdict.WRONG_TOKEN) and not e.job.case.temperature
        ]
        if wrong and len(self._wanted[label]) > 1:
            entry = min(wrong, key=lambda entry: self.docket.judged[label, entry.job.case.id].order)
            self._progress.doing(f"Trying {entry.job.case.id} by itself")
            speculative = partial(self._speculative_engine, label)
            self.tracing.logs[label] = self._engines.log_of(label)
            company = find_company(entry, self._engines, speculative)
            came_first = entry.job in self._scenarios[0][0]
            if not (company is Company.HISTORY and came_first):
                self._company[label, entry.job.case.id] = company


def _shared(output: _Output, twin: _Output) -> _Output:
    """Nearly all outputs equal their plain twins, and a second copy would be half of a run's memory."""
    if isinstance(output, Generation) and isinstance(twin, Generation):
        same = (output.token_ids, output.text, output.pieces) == (twin.token_ids, twin.text, twin.pieces)
        if same:
            return replace(output, token_ids=twin.token_ids, text=twin.text, pieces=twin.pieces)
    return output
