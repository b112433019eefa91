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
from specparity.judging.noise import Noise, measure_noise
from specparity.judging.screen import can_screen
from specparity.judging.trial import Trial
from specparity.judging.verdicts import Outcome, Verdict
from specparity.reporting.assembly import RunFacts, assemble_report, group_failures
from specparity.reporting.checks import Check
from specparity.reporting.report import Finding, Report, Result
from specparity.reporting.reproduction import Recurrence
from specparity.runner.baseline import Baseline
from specparity.runner.cache import PlainCache
from specparity.runner.checks import ALL_CHECKS, Checks
from specparity.runner.docket import Docket, Entry, around
from specparity.runner.engines import Engines
from specparity.runner.hearing import Court, Hearing
from specparity.runner.isolate import Isolation, Isolator
from specparity.runner.meter import Meter
from specparity.runner.progress import Progress
from specparity.runner.rule_control import RuleControl
from specparity.runner.scenario import Job, Scenario, jobs_of, up_to
from specparity.runner.self_teacher import SelfTeacher
from specparity.runner.sensitivity import state_sensitivity
from specparity.runner.steadiness import Steadiness
from specparity.runner.tracing import Tracing
from specparity.runner.waves import announce, play

# Each may cost several starts.
_MOST_ISOLATED = 8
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
        checks: Checks = ALL_CHECKS,
        noise: Noise | None = None,
    ) -> None:
        """A search may know the `noise` from earlier runs. `in_float32` makes and finishes another run."""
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
        control = baseline if checks.plain_control and isinstance(baseline, Baseline) else None
        self.docket = Docket(progress)
        self._court = Court(
            config=config,
            engines=engines,
            baseline=baseline,
            docket=self.docket,
            progress=progress,
            checks=checks,
            independent=independent,
            # Where requests are independent, the loop that confirms a wrong token is already a repeat.
            steadiness=Steadiness(control, progress) if control and not independent else None,
            rule_control=RuleControl(control) if control else None,
            distrust_cache=self._distrust_cache,
            specs_in_run=len(specs),
        )
        self._hearings = {
            label: Hearing(self._court, label, partial(self._speculative_engine, label)) for label in specs
        }
        self._plain_part = {
            id(s): self._unscreened(s) if config.screen and not alone else s for s in scenarios
        }
        self._failed_starts: dict[str, EngineError] = {}
        self._isolated: dict[tuple[str, str], Isolation] = {}
        self._settled: set[str] = set()
        #: By spec: the cases that passed against cached outputs which the plain engine no longer gives.
        self._stale_passes: dict[str, list[str]] = {label: [] for label in specs}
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
                yield from self._settle(label)
        for label in self._specs:
            yield from self._settle(label)
        yield from self._rerun_in_float32()
        for label in self._specs:
            yield from self.docket.close_all(label)
            self._settled.add(label)

    def is_settled(self, label: str) -> bool:
        """Whether `results` has come so far that the spec's results and checks are all final."""
        return label in self._settled

    def finish(self) -> Report:
        for _ in self.results():
            pass
        self.isolate()
        return self.report()

    def isolate(self) -> None:
        """For the case that each finding will show, if other requests ran beside it or before it."""
        failed = {entry.key: entry for label in self._specs for entry in self.docket.failed[label]}
        groups = group_failures(self.docket.judged.values()) if self._court.checks.isolate else []
        for first, *_ in groups[:_MOST_ISOLATED]:
            entry = failed.get((first.result.spec or "", first.order[-1]))
            if entry and not first.result._pooled and self._is_worth_isolating(entry):
                self._progress.doing(f"Trying {entry.job.case.id} by itself")
                self._isolated[entry.key] = self._isolator(entry.label).isolate(entry)

    def repeat_failures(self, label: str, case_ids: Collection[str]) -> None:
        """Gives the first few of them a `recurrence`, which tells a steady failure from one by chance."""
        failed = (entry for entry in self.docket.failed[label] if entry.job.case.id in case_ids)
        entries = [entry for entry in failed if entry.judgement and not entry.judgement.pooled][
            :_MOST_ISOLATED
        ]
        if entries:
            self._progress.doing("Sending the failing cases again")
            for entry, recurrence in self._isolator(label).repeat(entries).items():
                self._note_recurrence(entry, recurrence)

    def report(self, *, cut_short: str | None = None) -> Report:
        """`cut_short` says why the run has not finished. It changes nothing, so the run can go on."""
        judged = self.docket.so_far()
        ids = [job.case.id for scenario in self._scenarios for job in jobs_of(scenario)]
        found = (judged.get((label, case_id)) for label in self._specs for case_id in ids)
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
            notes=(*self._config.notes, *self._notes, *self._retry_note()),
            specs_named=self._config.specs_chosen and not self._config.swept,
        )

    def checks(self, label: str) -> list[Check]:
        """Of the results so far."""
        hearing = self._hearings[label]
        if not self._court.checks.figures:
            return hearing.checks()
        results = (item.result for (spec, _), item in self.docket.judged.items() if spec == label)
        info = self._engines.info
        floor = 0.0 if self._config.strict or info is None else measure_noise(info.dtype, []).floor
        sensitivity = state_sensitivity(results, floor, hearing.look, self._settled_in_float32[label])
        checks = [
            *self.meter.checks(label, self._specs[label]),
            *hearing.checks(),
            sensitivity,
            self._cache_check(label),
        ]
        return [check for check in checks if check]

    def trace(self, finding: Finding, label: str, case_ids: Sequence[str]) -> Finding:
        key = (label, case_ids[0] if case_ids else "")
        again = self._rerun and self._rerun.docket.judged.get(key)
        if self._rerun and again and any(again.result.speculative is r.speculative for r in finding.results):
            return replace(self._rerun.trace(finding, label, case_ids), rerun_dtype="float32")
        return self.tracing.trace(
            finding, label, case_ids, self.docket.witnesses(label), self._isolated.get(key)
        )

    def _unscreened(self, scenario: Scenario) -> Scenario:
        model = self._engines.model
        waves = (tuple(job for job in wave if not can_screen(job.request, model)) for wave in scenario)
        return tuple(wave for wave in waves if wave)

    def _play(self, label: str, scenario: Scenario) -> Iterator[list[Entry]]:
        jobs = jobs_of(scenario)
        if not any(job.case.id in self._wanted[label] for job in jobs):
            return
        plain, cached = self._plain_outputs(scenario), self.baseline.leans_on_cache
        if all(isinstance(plain.get(job), Failure) for job in jobs):
            yield self._enter(label, scenario, plain, dict.fromkeys(jobs))
            return
        waves = play(scenario, lambda: self._speculative_engine(label, scenario))
        for wave, played in zip(scenario, waves, strict=True):
            self.counters[label] = Counters.total([self.counters[label], played.counters])
            self.meter.record(label, wave, played)
            if cached and not self.baseline.leans_on_cache:
                plain, cached = self._plain_outputs(scenario), False
            yield self._enter(label, scenario, plain, dict(zip(wave, played.outputs, strict=True)))

    def _plain_outputs(self, scenario: Scenario) -> dict[Job, _Output]:
        part = self._plain_part[id(scenario)]
        return dict(zip(jobs_of(part), self.baseline.outputs(part) if part else (), strict=True))

    def _settle(self, label: str) -> Iterator[Result]:
        yield from self._hearings[label].settle()
        if not self._hearings[label].for_float32():
            yield from self.docket.close_all(label)
            self._settled.add(label)
        if any(check.outcome is Outcome.FAIL for check in self.checks(label)):
            self._progress.found()

    def _distrust_cache(self) -> None:
        assert isinstance(self.baseline, Baseline)
        cached = [s for s in self._scenarios if self.baseline.is_cached(self._plain_part[id(s)])]
        self.baseline.distrust_cache()
        self._progress.doing("Checking the cached plain outputs")
        fresh = {job: output for scenario in cached for job, output in self._plain_outputs(scenario).items()}
        waiting = [entry for label in self._specs for entry in self.docket.open(label)]
        for entry in waiting:
            entry.trial = replace(entry.trial, plain=fresh.get(entry.job, entry.trial.plain))
            entry.on_cache = False
            if not self._hearings[entry.label].has_ended:
                entry.judgement = None
        for job, output in fresh.items():
            for label in self._specs:
                result = (item := self.docket.judged.get((label, job.case.id))) and item.result
                if result and result.outcome is Outcome.PASS and not job.case.temperature:
                    outputs = ((side.token_ids, side.text) for side in (result.plain, result.speculative))
                    if not isinstance(output, Generation) or (output.token_ids, output.text) not in outputs:
                        self._stale_passes[label].append(job.case.id)

    def _cache_check(self, label: str) -> Check | None:
        if not (stale := self._stale_passes[label]) or self.docket.failed[label]:
            return None
        message = (
            f"{len(stale)} of its cases passed against cached outputs that the plain engine no longer gives. "
            "The cache has been dropped: run it again."
        )
        return Check(name="cache", outcome=Outcome.INCONCLUSIVE, message=message)

    def _retry_note(self) -> list[str]:
        retries = self._engines.retries
        return (
            [f"A gateway failed {retries} of the requests at first; they were sent again."] if retries else []
        )

    def _enter(
        self, label: str, scenario: Scenario, plain: Mapping[Job, _Output], speculative: Mapping[Job, _Output]
    ) -> list[Entry]:
        entries, on_cache = [], self.baseline.is_cached(self._plain_part[id(scenario)])
        for job, output in speculative.items():
            if job.case.id in self._wanted[label]:
                twin = plain.get(job)
                trial = Trial(
                    request=job.request,
                    model=self._engines.model,
                    plain=twin,
                    speculative=_shared(output, twin),
                    # A spec that is refused at the start is not one that anybody serves.
                    must_be_served=job.from_user and label not in self._failed_starts,
                )
                entry = Entry(label, job, scenario, trial, screened=job not in plain, on_cache=on_cache)
                entries.append(self.docket.enter(entry))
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

    def _is_worth_isolating(self, entry: Entry) -> bool:
        """For a clue to a wrong token's cause, or to keep a user's other prompts out of the bundle."""
        others = [job for job in jobs_of(up_to(entry.job, entry.scenario)) if job is not entry.job]
        if not others or entry.label in self._failed_starts:
            return False
        gives_a_clue = entry.has(Verdict.WRONG_TOKEN) and not entry.job.case.temperature
        return (gives_a_clue and self._config.setup.spec_url is None) or any(job.from_user for job in others)

    def _isolator(self, label: str) -> Isolator:
        self.tracing.logs.setdefault(label, self._engines.log_of(label))
        return Isolator(self._engines, partial(self._speculative_engine, label), self.docket.fatal[label])

    def _note_recurrence(self, entry: Entry, recurrence: Recurrence | None) -> None:
        judged = self.docket.judged[entry.key]
        self.docket.judged[entry.key] = judged._replace(result=replace(judged.result, recurrence=recurrence))


def _shared(output: _Output, twin: _Output) -> _Output:
    """Nearly all outputs equal their plain twins, and a second copy would be half of a run's memory."""
    if isinstance(output, Generation) and isinstance(twin, Generation):
        same = (output.token_ids, output.text, output.pieces) == (twin.token_ids, twin.text, twin.pieces)
        if same:
            return replace(output, token_ids=twin.token_ids, text=twin.text, pieces=twin.pieces)
    return output
