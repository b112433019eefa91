"""Owns the engines of one config, so that any number of runs can share them."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from types import TracebackType

from specparity.backends import Spec, UsageError
from specparity.backends.registry import find_backend
from specparity.backends.worker.forks import shared_imports
from specparity.cases import suites
from specparity.cases.selection import Selected, Selection
from specparity.cases.tiny.store import ModelStore, is_tiny, script_notes
from specparity.cases.tiny.sweep import ALL
from specparity.config import RunConfig
from specparity.files import cache_root
from specparity.judging.noise import Noise
from specparity.reporting.wording import counted
from specparity.runner.acceptance_stats import AcceptanceStats
from specparity.runner.cache import PlainCache, setup_key
from specparity.runner.checks import ALL_CHECKS, Checks
from specparity.runner.context import RunContext
from specparity.runner.drafters import resolve_drafter
from specparity.runner.model_probe import ModelProbe
from specparity.runner.phases.fp32 import Wanted
from specparity.runner.plain_scorer import Output, PlainScorer
from specparity.runner.pool import EnginePool, EngineUsage
from specparity.runner.prefill_scorer import PrefillScorer
from specparity.runner.progress import Progress, Uncounted
from specparity.runner.result_set import ResultSet
from specparity.runner.run import Run
from specparity.runner.scenario import Job, Scenario, UnencodableError, make_job, make_scenarios


class Session:
    def __init__(
        self, config: RunConfig, progress: Progress | None = None, usage: EngineUsage | None = None
    ) -> None:
        if config.setup.model == ALL:
            raise UsageError(
                f"{ALL} is for the commands run, fuzz and gate. Name one tiny model, such as tiny:llama."
            )
        self.config, self._closed = config, False
        self._progress = progress or Progress()
        self._store = ModelStore(cache_root() / "models", config.setup)
        launches = config.setup.serve_arguments is not None
        target = config.setup.model or config.setup.spec_url
        self._progress.doing(f"Launching the plain server for {target}" if launches else f"Reading {target}")
        with ExitStack() as stack:
            stack.enter_context(shared_imports())
            setup = replace(config.setup, model=self._store.resolve(config.setup.model))
            self.engines = stack.enter_context(
                closing(EnginePool(setup, self._progress, usage or EngineUsage()))
            )
            #: By label, with their drafters built.
            self.specs = {label: self._resolve(label) for label in config.specs}
            self.engines.pin(list(self.specs.values()))
            key = setup_key(self.engines) if config.cache else None
            self._cache = PlainCache(key, self.engines.loaded_by_plain)
            self._resources = stack.pop_all()
        self.independent = find_backend(setup.backend).independent_requests
        self.probe = ModelProbe(self.engines, self._cache, self.specs, tiny=is_tiny(config.setup.model))

    def cases(self, selection: Selection) -> list[Selected]:
        """The selection's cases. A fitted suite starts the plain engine, unless its answers are cached."""
        fitted: list[Selected] = []
        remarks = (*self.config.notes, *script_notes(self.engines.setup.model), *selection.notes)
        self.config = replace(self.config, notes=tuple(dict.fromkeys(remarks)))
        for name in selection.fitted:
            self._progress.doing("Making cases from what the plain engine says")
            ground = self.probe.ground()
            cases, notes = suites.fit_suite(name, replace(ground, brief=name in selection.brief), self.probe)
            fitted += [Selected(case, suite=name) for case in cases]
            self.config = replace(self.config, notes=(*self.config.notes, *notes))
        return selection.complete(self._sendable(fitted))

    def _sendable(self, fitted: Sequence[Selected]) -> list[Selected]:
        """A case that we made up is no mistake of the user's if the adapter does not take it."""
        errors: dict[str, UsageError] = {}
        for selected in fitted:
            try:
                self.job(selected)
            except UsageError as error:
                errors[selected.case.id] = error
        if first := next(iter(errors.values()), None):
            note = f"Left out {counted(len(errors), 'built-in case')} that the backend does not take."
            self.config = replace(
                self.config, notes=(*self.config.notes, f"{note} {first.__cause__ or first}")
            )
        return [selected for selected in fitted if selected.case.id not in errors]

    def prepare(self, plan: Mapping[str, Sequence[Selected]], *, checks: Checks = ALL_CHECKS) -> Run:
        """A run of each spec, by label, on its cases. Every mistake in them is raised here."""
        cases = {item.case.id: item for selected in plan.values() for item in selected}
        wanted = {label: {item.case.id for item in selected} for label, selected in plan.items()}
        jobs, unencodable = self.jobs(cases.values())
        run = self.run(wanted, make_scenarios(jobs, independent=self.independent), checks=checks)
        run.skip(unencodable)
        return run

    def jobs(self, cases: Iterable[Selected]) -> tuple[list[Job], list[Selected]]:
        """With the cases whose prompts the tokenizer cannot encode. It is an error if no other is left."""
        jobs: list[Job] = []
        errors: list[tuple[Selected, UnencodableError]] = []
        for selected in cases:
            try:
                jobs.append(self.job(selected))
            except UnencodableError as error:
                errors.append((selected, error))
        if errors and not jobs:
            raise errors[0][1]
        return jobs, [selected for selected, _ in errors]

    def job(self, selected: Selected) -> Job:
        return make_job(selected, self.engines.any(), self.config.max_tokens)

    def run(
        self,
        wanted: Wanted,
        scenarios: Sequence[Scenario],
        *,
        checks: Checks,
        noise: Noise | None = None,
        recorded: dict[Job, Output] | None = None,
        by_prefill: bool = False,
    ) -> Run:
        """A search may know the `noise`. To save starts, it may also go `by_prefill`, with no plain side, and
        have the speculative outputs `recorded`, for a later run of the same spec to judge.
        """
        config, engines, progress = self.config, self.engines, self._progress
        stats = AcceptanceStats(config, engines)
        scorer: PlainScorer | PrefillScorer = PrefillScorer(engines)
        if not (by_prefill or (config.setup.spec_url and not config.setup.plain_url)):
            scorer = PlainScorer(scenarios, engines, self._cache, progress, stats, screen=config.screen)
        scorer.noise = noise
        context = RunContext(
            config=config,
            checks=checks,
            scenarios=scenarios,
            specs=[
                ResultSet(
                    label,
                    self.specs[label],
                    ids,
                    progress,
                    len(wanted),
                    engines=engines,
                    allow_known_bugs=config.allow_known_bugs,
                )
                for label, ids in wanted.items()
            ],
            engines=engines,
            scorer=scorer,
            stats=stats,
            progress=progress,
            independent=self.independent,
        )
        return Run(context, self._in_float32, recorded)

    def switch(self, config: RunConfig) -> "Session":
        """Itself, with its plain engine, if only the specs differ. Otherwise it closes, and opens another."""
        if config.setup == self.config.setup and config.specs == self.config.specs and not self._closed:
            self.config = replace(config, notes=self.config.notes)
            return self
        unpinned = self.engines.setup.options == self.config.setup.options
        if config.setup == self.config.setup and unpinned and not self._closed:
            self.config, self._closed = config, True
            self.specs.clear()
            self.specs.update({label: self._resolve(label) for label in config.specs})
            if self.engines.any().pin(list(self.specs.values())) is None:
                self._closed = False
                return self
        self.close()
        return Session(config, self._progress, self.engines.usage)

    def close(self) -> None:
        self._closed = True
        self._resources.close()

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()

    def _in_float32(self, wanted: Wanted, scenarios: Sequence[Scenario]) -> Run:
        self._progress.doing("Running the near-ties again in float32")
        # Ours start again when they are next needed.
        self.engines.close()
        config = replace(
            self.config,
            setup=replace(self.config.setup, dtype="float32"),
            given=replace(self.config.given, dtype="float32"),
            specs={label: self.config.specs[label] for label in wanted},
            screen=False,
            drift=False,
        )
        with Session(config, Uncounted(self._progress), self.engines.usage) as session:
            run = session.run(wanted, scenarios, checks=ALL_CHECKS)
            assert run.context.plain is not None
            if run.finish().findings and not all(run.context.plain.prefill_agrees()):
                raise UsageError("the plain engine is not exact there either.")
        return run

    def _resolve(self, label: str) -> Spec:
        self._progress.doing(f"Preparing {label}")
        setup, tiny = self.engines.setup, is_tiny(self.config.setup.model)
        try:
            spec = resolve_drafter(
                self.config.specs[label], self._store, setup, self.engines.model, tiny=tiny
            )
            self.engines.any().check_spec(spec)
        except UsageError as error:
            raise UsageError(f"--spec {label}: {error}") from error
        return spec
