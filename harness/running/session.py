"""Owns the engines of one config, so that any number of runs can share them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import TracebackType

from specparity.backends import Spec, UsageError
from specparity.backends.registry import find_backend
from specparity.cases.selection import Selected
from specparity.cases.tiny.store import ModelStore, is_tiny
from specparity.config import RunConfig
from specparity.running.cache import PlainCache, cache_root
from specparity.running.drafters import resolve_drafter
from specparity.running.engines import Engines
from specparity.running.progress import Progress
from specparity.running.run import Run
from specparity.running.scenario import make_job, make_scenarios


class Session:
    def __init__(self, config: RunConfig, progress: Progress | None = None) -> None:
        self.config = config
        self._progress = progress or Progress()
        self._store = ModelStore(cache_root() / "models", config.setup)
        launches = config.setup.serve_arguments is not None
        target = config.setup.model or config.setup.spec_url
        self._progress.doing(f"Launching the plain server for {target}" if launches else f"Reading {target}")
        self._engines = Engines(
            replace(config.setup, model=self._store.resolve(config.setup.model)), self._progress
        )
        try:
            self._specs = {label: self._resolve(label) for label in config.specs}
            self._engines.pin(list(self._specs.values()))
        except BaseException:
            self.close()
            raise
        self._cache = PlainCache(self._engines.setup, self._engines.model, enabled=config.cache)

    def prepare(self, plan: Mapping[str, Sequence[Selected]]) -> Run:
        """A run of each spec, by label, on its cases. Every mistake in them is raised here."""
        cases = {item.case.id: item for selected in plan.values() for item in selected}
        jobs = [make_job(item, self._engines.any(), self.config.max_tokens) for item in cases.values()]
        independent = find_backend(self.config.setup.backend).independent_requests
        return Run(
            config=self.config,
            specs={label: self._specs[label] for label in plan},
            wanted={label: {item.case.id for item in selected} for label, selected in plan.items()},
            scenarios=make_scenarios(jobs, independent=independent),
            engines=self._engines,
            cache=self._cache,
            progress=self._progress,
        )

    def close(self) -> None:
        self._engines.close()

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()

    def _resolve(self, label: str) -> Spec:
        self._progress.doing(f"Preparing {label}")
        setup, tiny = self._engines.setup, is_tiny(self.config.setup.model)
        try:
            spec = resolve_drafter(
                self.config.specs[label], self._store, setup, self._engines.model, tiny=tiny
            )
            self._engines.any().check_spec(spec)
        except UsageError as error:
            raise UsageError(f"--spec {label}: {error}") from error
        return spec
