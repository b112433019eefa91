"""The engines of a search. It tries scenarios under any variant of a config, with as few starts as it can."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from specparity.backends import Counters, UsageError
from specparity.backends.worker.forks import shared_imports
from specparity.cases.case import Case
from specparity.cases.selection import Selected
from specparity.config import RunConfig
from specparity.judging.noise import Noise, is_precise
from specparity.reporting.assembly import describe_setup, make_finding
from specparity.reporting.report import Finding, Result
from specparity.runner.baseline import Baseline
from specparity.runner.checks import NO_CHECKS
from specparity.runner.progress import Progress, Uncounted
from specparity.runner.run import Run
from specparity.runner.scenario import Job, Scenario, in_waves, jobs_of
from specparity.runner.session import Session
from specparity.runner.tracing import Tracing
from specparity.specs import parse_spec

# The noise of fewer tokens is measured again with the next scenarios, and the larger figure kept.
_TOKENS_FOR_NOISE = 1000


@dataclass(frozen=True)
class Variant:
    """A spec, with the engine's options and environment for both sides."""

    label: str
    options: Mapping[str, Any] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)

    @staticmethod
    def of(config: RunConfig, label: str, switches: Mapping[str, Any] | None = None) -> "Variant":
        """The user's own options outrank `switches`."""
        return Variant(label, {**(switches or {}), **config.setup.options}, config.setup.env)


@dataclass(frozen=True, kw_only=True)
class Seen:
    """A result, with all that it takes to try it again."""

    variant: Variant
    result: Result
    job: Job
    #: Its scenario, up to the end of its own wave.
    scenario: Scenario
    tracing: Tracing

    @property
    def case(self) -> Case:
        return self.job.case

    @property
    def others(self) -> list[Case]:
        return [job.case for job in jobs_of(self.scenario) if job is not self.job]

    @property
    def size(self) -> tuple[int, int, int]:
        """The one order in which a case is simpler than another."""
        request = self.job.request
        return len(self.others), len(request.prompt_ids) or len(str(request.prompt)), request.max_tokens

    def finding(self) -> Finding:
        tracing = replace(self.tracing, scenarios=[self.scenario])
        return tracing.trace(make_finding([self.result], None), self.variant.label, [self.case.id])


def _loses_nothing_by_screening(session: Session, run: Run) -> bool:
    """Rounding hides nothing in float32, and a batch decodes plainly for less than a teacher costs."""
    info, baseline = session.engines.info, run.baseline
    suits = session.independent and info is not None and is_precise(info.dtype) and session.engines.has_room()
    agreements = baseline.teacher_agrees() if suits and isinstance(baseline, Baseline) else []
    return bool(agreements) and all(agreements)


class Bench:
    def __init__(self, config: RunConfig, progress: Progress, suite: str | None) -> None:
        """`suite` is None if the cases are the user's own."""
        # A search never repeats itself, so the cache would only grow.
        self.config = replace(config, cache=False, screen=False, drift=False)
        self._progress = Uncounted(progress, brief=True)
        self._suite = suite
        self._resources = ExitStack()
        self._session: Session | None = None
        self._variant: Variant | None = None
        self._sessions: list[Session] = []
        self._screens: dict[Session, bool] = {}
        self._last_run: Run | None = None
        self._setup: Mapping[str, Any] = {}
        self.noise: Noise | None = None
        #: Of the latest `play`.
        self.counters: Counters | None = None

    def __enter__(self) -> "Bench":
        self._resources.enter_context(shared_imports())
        self._resources.callback(self.restart)
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    def requests(self) -> int:
        return sum(session.engines.requests for session in self._sessions)

    @property
    def starts(self) -> int:
        return sum(session.engines.starts for session in self._sessions)

    @property
    def seconds_starting(self) -> float:
        return sum(session.engines.start_seconds for session in self._sessions)

    @property
    def seconds_per_start(self) -> float:
        return self.seconds_starting / max(self.starts, 1)

    def described_setup(self) -> Mapping[str, Any]:
        """As in a run's report, for the first variant that ran."""
        return self._setup and {**self._setup, "engine_starts": self.starts}

    def use(self, variant: Variant) -> Session:
        """Raises UsageError for a variant that cannot be set up."""
        session, before, self._variant = self._session, self._variant, None
        same_engine = before is not None and replace(before, label=variant.label) == variant
        if (
            session is None
            or not same_engine
            or (before != variant and not session.switch_spec(variant.label))
        ):
            self.restart()
            session = self._session = Session(self._config_of(variant), self._progress)
            self._sessions.append(session)
        self._variant = variant
        return session

    def restart(self) -> None:
        """The next scenario gets engines that have seen nothing."""
        if self._session:
            self._session.close()
        self._session = None

    def play(
        self,
        variant: Variant,
        scenarios: Sequence[Sequence[Case]],
        *,
        judged: str | None = None,
        enough: Callable[[int], bool] = lambda _: False,
    ) -> Iterator[Seen]:
        """Each result as it comes: of all cases, or of the one in each scenario that has the id `judged`.

        A made-up case that the engine cannot be sent is left out. Where both engines fit, no scenario is
        run before the caller has asked for its results. `enough` is as for a Run.
        """
        session = self.use(variant)
        made = [scenario for cases in scenarios if (scenario := self._scenario(session, cases))]
        # Ids repeat from one scenario to the next, and a run needs them to differ.
        homes = [(job, scenario) for scenario in made for job in jobs_of(scenario)]
        numbered = {job: replace(job, case=replace(job.case, id=str(n))) for n, (job, _) in enumerate(homes)}
        played = [tuple(tuple(numbered[job] for job in wave) for wave in scenario) for scenario in made]
        wanted = {copy.case.id for job, copy in numbered.items() if judged in (None, job.case.id)}
        known = self.noise and (judged is not None or self.noise.tokens >= _TOKENS_FOR_NOISE)
        noise = self.noise if known else None
        explores = self._suite is not None and judged is None
        session.config = replace(session.config, screen=explores and self._screens.get(session, False))
        run = session.run({variant.label: wanted}, played, checks=NO_CHECKS, noise=noise)
        self.counters = None
        for result in run.results(enough):
            assert result.case is not None
            self._learn(run, variant.label, measured=noise is None)
            job, scenario = homes[int(result.case.id)]
            yield Seen(
                variant=variant,
                result=replace(result, case=job.case),
                job=job,
                scenario=tuple(wave for wave in scenario if wave[0].case.wave <= job.case.wave),
                tracing=run.tracing,
            )
        if explores and played and session not in self._screens:
            self._screens[session] = _loses_nothing_by_screening(session, run)

    def _learn(self, run: Run, label: str, *, measured: bool) -> None:
        self.counters = run.counters[label]
        self._setup = self._setup or describe_setup(run.facts())
        if measured and run.noise and run is not self._last_run:
            self._last_run, earlier = run, self.noise or replace(run.noise, tokens=0)
            larger = max(earlier, run.noise, key=lambda noise: (noise.tolerance, noise.measured or 0.0))
            self.noise = replace(larger, tokens=earlier.tokens + run.noise.tokens)

    def _scenario(self, session: Session, cases: Sequence[Case]) -> Scenario:
        jobs = []
        for case in cases:
            try:
                jobs.append(session.job(Selected(case, suite=self._suite)))
            except UsageError:
                continue
        return in_waves(jobs)

    def _config_of(self, variant: Variant) -> RunConfig:
        config, specs = self.config, {variant.label: parse_spec(variant.label)}
        if variant == Variant.of(config, variant.label):
            return replace(config, specs=specs)
        setup = replace(config.setup, options=variant.options, env=variant.env)
        given = replace(config.given, options=variant.options, env=variant.env)
        return replace(config, setup=setup, given=given, specs=specs)
