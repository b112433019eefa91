"""Runs a search's scenarios under any variant of a config, with as few starts as it can."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from specparity.backends import Counters, Generation, UsageError
from specparity.backends.worker.forks import shared_imports
from specparity.cases.case import Case
from specparity.cases.selection import Selected
from specparity.config import RunConfig
from specparity.judging.noise import Noise, is_precise
from specparity.judging.stages import Location
from specparity.reporting.assembly import describe_setup, make_finding
from specparity.reporting.report import Finding, Result
from specparity.runner.checks import NO_CHECKS, Checks
from specparity.runner.phases.isolate import Isolation
from specparity.runner.phases.locate import Locator
from specparity.runner.plain_scorer import Output
from specparity.runner.pool import EngineUsage
from specparity.runner.progress import Progress, Uncounted
from specparity.runner.reproduction import RunOrigin, build_reproduction
from specparity.runner.run import Run
from specparity.runner.scenario import Job, Scenario, in_waves, jobs_of, up_to
from specparity.runner.session import Session
from specparity.runner.waves import Sender
from specparity.specs import parse_spec

#: What a new failure has to get past. A smaller case of a known one needs none.
CONTROLS = Checks(plain_control=True)
# The noise of fewer tokens is measured again with the next scenarios, and the larger figure kept.
_TOKENS_FOR_NOISE = 1000


@dataclass(frozen=True)
class Variant:
    """A spec, with the engine's options and environment for both sides."""

    label: str
    options: Mapping[str, Any] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    #: In place of the user's, for a failure that showed only there.
    dtype: str | None = None

    @staticmethod
    def of(config: RunConfig, label: str, switches: Mapping[str, Any] | None = None) -> "Variant":
        """The user's own options outrank `switches`."""
        return Variant(label, {**(switches or {}), **config.setup.options}, config.setup.env)


@dataclass(frozen=True, kw_only=True)
class CaseOutcome:
    """A result, with all that it takes to try it again."""

    variant: Variant
    result: Result
    job: Job
    whole_scenario: Scenario
    origin: RunOrigin
    #: The speculative output, if only that engine's own prefill has judged it.
    unconfirmed: Output | None = None

    @property
    def case(self) -> Case:
        return self.job.case

    @property
    def scenario(self) -> Scenario:
        return up_to(self.job, self.whole_scenario)

    @property
    def others(self) -> list[Case]:
        return [job.case for job in jobs_of(self.scenario) if job is not self.job]

    @property
    def size(self) -> tuple[int, int, int]:
        """The one order in which a case is simpler than another."""
        request = self.job.request
        return len(self.others), len(request.prompt_ids) or len(str(request.prompt)), request.max_tokens

    @property
    def usual_output(self) -> Generation:
        """The plain side's, if it was decoded."""
        return self.result.plain if self.result.plain != Generation() else self.result.speculative

    def finding(self, isolation: Isolation | None = None, location: Location | None = None) -> Finding:
        origin, finding = replace(self.origin, scenarios=[self.scenario]), make_finding([self.result], None)
        return replace(
            build_reproduction(origin, finding, [self.case.id], isolation=isolation, location=location),
            rerun_dtype=self.variant.dtype,
        )


class VariantRunner(ExitStack):
    def __init__(self, config: RunConfig, progress: Progress, suite: str | None) -> None:
        """`suite` is None if the cases are the user's own."""
        super().__init__()
        # A search never repeats itself, so the cache would only grow.
        self.config = replace(config, cache=False, screen=False, drift=False)
        self.usage = EngineUsage()
        self._progress = Uncounted(progress, brief=True)
        self._suite = suite
        self._session: Session | None = None
        self._screens: dict[Session, bool] = {}
        self._setup: Mapping[str, Any] = {}
        #: By a variant's dtype.
        self.noise: dict[str | None, Noise] = {}
        #: Of the latest `play`.
        self.counters: Counters | None = None

    def __enter__(self) -> "VariantRunner":
        self.enter_context(shared_imports())
        self.callback(self.restart)
        return self

    @property
    def must_swap(self) -> bool:
        """Whether going from one side to the other costs a start."""
        return self._session is not None and not self._session.engines.holds_both

    def described_setup(self) -> Mapping[str, Any]:
        """As in a run's report, for the first variant that ran."""
        return self._setup and {**self._setup, "engine_starts": self.usage.starts}

    def use(self, variant: Variant) -> Session:
        """Raises UsageError for a variant that cannot be set up."""
        config = self._config_of(variant)
        self._session = (
            self._session.switch(config) if self._session else Session(config, self._progress, self.usage)
        )
        return self._session

    def restart(self) -> None:
        """The next scenario gets engines that have seen nothing."""
        if self._session:
            self._session.close()

    def play(
        self,
        variant: Variant,
        scenarios: Sequence[Sequence[Case]],
        *,
        judged: str | None = None,
        by_prefill: bool = False,
        enough: Callable[[int], bool] = lambda _: False,
        share: float = 1.0,
    ) -> Iterator[CaseOutcome]:
        """Each result as it comes: of all cases, or of the one in each scenario that has the id `judged`.

        A made-up case that the engine cannot be sent is left out. Where both engines fit, no scenario is
        run before the caller has asked for its results. `enough` is as for a Run, and `share` as in Checks.
        """
        session = self.use(variant)
        made = [scenario for cases in scenarios if (scenario := self.scenario(session, cases))]
        wanted = {job for scenario in made for job in jobs_of(scenario) if judged in (None, job.case.id)}
        yield from self._run(
            session,
            variant,
            made,
            wanted,
            enough,
            explores=judged is None,
            by_prefill=by_prefill,
            share=share,
        )

    def confirm(
        self, outcomes: Sequence[CaseOutcome], enough: Callable[[int], bool] = lambda _: False
    ) -> Iterator[CaseOutcome]:
        """Judges one variant's unconfirmed outputs against the plain side, with no speculative engine."""
        recorded = {outcome.job: outcome.unconfirmed for outcome in outcomes if outcome.unconfirmed}
        scenarios = list(dict.fromkeys(outcome.whole_scenario for outcome in outcomes))
        variant = outcomes[0].variant
        return self._run(self.use(variant), variant, scenarios, set(recorded), enough, recorded=recorded)

    def locate(self, seen: CaseOutcome) -> Location:
        session, label = self.use(seen.variant), seen.variant.label
        sender = Sender(partial(session.engines.speculative, session.specs[label], label))
        return Locator(session.engines, sender, seen.result, seen.job, seen.scenario).locate()

    def scenario(self, session: Session, cases: Sequence[Case]) -> Scenario:
        jobs = []
        for case in cases:
            with suppress(UsageError):
                jobs.append(session.job(Selected(case, suite=self._suite)))
        return in_waves(jobs)

    def learn(self, run: Run, variant: Variant, before: Noise | None) -> None:
        """`before` is the noise that was known when the run began."""
        self.counters = run.counters[variant.label]
        self._setup = self._setup or describe_setup(run.facts())
        if run.noise and run.noise is not before and run.context.plain:
            larger = max(
                before or run.noise, run.noise, key=lambda noise: (noise.tolerance, noise.measured or 0.0)
            )
            self.noise[variant.dtype] = replace(
                larger, tokens=(before.tokens if before else 0) + run.noise.tokens
            )

    def _run(
        self,
        session: Session,
        variant: Variant,
        scenarios: Sequence[Scenario],
        wanted: set[Job],
        enough: Callable[[int], bool],
        *,
        explores: bool = True,
        by_prefill: bool = False,
        recorded: Mapping[Job, Output] | None = None,
        share: float = 1.0,
    ) -> Iterator[CaseOutcome]:
        # Ids repeat from one scenario to the next, and a run needs them to differ.
        homes = [(job, scenario) for scenario in scenarios for job in jobs_of(scenario)]
        copies = {job: replace(job, case=replace(job.case, id=str(n))) for n, (job, _) in enumerate(homes)}
        outputs = {copies[job]: output for job, output in (recorded or {}).items()}
        noise = self.noise.get(variant.dtype)
        may_screen = explores and self._suite is not None and not (by_prefill or recorded)
        session.config = replace(session.config, screen=may_screen and self._screens.get(session, False))
        run = session.run(
            {variant.label: {copies[job].case.id for job in wanted}},
            [tuple(tuple(copies[job] for job in wave) for wave in scenario) for scenario in scenarios],
            checks=replace(CONTROLS, share=share) if explores and not by_prefill else NO_CHECKS,
            noise=noise if noise and (not explores or noise.tokens >= _TOKENS_FOR_NOISE) else None,
            recorded=outputs,
            by_prefill=by_prefill,
        )
        self.counters = None
        for result in run.results(enough):
            assert result.case is not None
            self.learn(run, variant, noise)
            job, scenario = homes[int(result.case.id)]
            yield CaseOutcome(
                variant=variant,
                result=replace(result, case=job.case),
                job=job,
                whole_scenario=scenario,
                origin=run.origin,
                unconfirmed=outputs.get(copies[job]) if by_prefill else None,
            )
        if may_screen and scenarios and session not in self._screens:
            self._screens[session] = _loses_nothing_by_screening(run)

    def _config_of(self, variant: Variant) -> RunConfig:
        config = replace(self.config, specs={variant.label: parse_spec(variant.label)})
        if variant == Variant.of(config, variant.label):
            return config
        changes: dict[str, Any] = {"options": variant.options, "env": variant.env}
        changes["dtype"] = variant.dtype or config.setup.dtype
        return replace(config, setup=replace(config.setup, **changes), given=replace(config.given, **changes))


def _loses_nothing_by_screening(run: Run) -> bool:
    """Rounding hides nothing in float32, and a batch decodes plainly for less than prompt logprobs cost."""
    engines, plain = run.context.engines, run.context.plain
    suits = run.context.independent and engines.info and is_precise(engines.info.dtype) and engines.has_room()
    agreements = plain.prefill_agrees() if suits and plain else []
    return bool(agreements) and all(agreements)
