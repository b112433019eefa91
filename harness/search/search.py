"""What fuzz and shrink have in common: engines, a budget, the failures so far, and the report."""

import math
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from specparity.backends import Counters, UsageError
from specparity.config import RunConfig
from specparity.judging.verdicts import Outcome
from specparity.reporting.assembly import ALL_REFUSED, conclude, describe_noise
from specparity.reporting.report import Finding, Report
from specparity.reporting.wording import counted
from specparity.runner.checks import ALL_CHECKS, Checks
from specparity.runner.progress import Progress
from specparity.runner.scenario import Scenario, jobs_of
from specparity.search.buckets import FailureBuckets
from specparity.search.candidates import ShrinkLimits
from specparity.search.config_stats import ConfigStats
from specparity.search.coverage import Coverage
from specparity.search.shrinker import Shrinker
from specparity.search.variant_runner import CaseOutcome, Variant, VariantRunner


class Search(ABC):
    seed: int | None = None
    #: Where only one engine fits at a time.
    most_starts = math.inf

    def __init__(
        self, config: RunConfig, budget: float, progress: Progress, *, suite: str | None, kept: Variant
    ) -> None:
        """`suite` is as for a VariantRunner, and `kept` as for a Shrinker."""
        self.config = config
        self.budget = budget
        self.progress = progress
        self.runner = VariantRunner(config, progress, suite)
        self.buckets = FailureBuckets(kept)
        self.coverage = Coverage()
        self.stats: list[ConfigStats] = []
        #: Not yet in a bucket. They reach the report however the work ends.
        self.failures: list[CaseOutcome] = []
        #: These rest on many cases, so they cannot be shrunk.
        self.pooled: list[Finding] = []
        self.notes = list(config.notes)
        self._kept = kept
        self._began = time.monotonic()

    @abstractmethod
    def work(self) -> None: ...

    def seconds_left(self) -> float:
        return self._began + self.budget - time.monotonic()

    def record(self, stats: ConfigStats, seen: CaseOutcome, *, made_up: bool) -> None:
        stats.record(seen, made_up=made_up)
        if seen.result.outcome is Outcome.FAIL:
            self.failures.append(seen)
            self.progress.found()

    def run_in_full(
        self,
        stats: ConfigStats,
        scenarios: Sequence[Scenario],
        *,
        made_up: bool,
        checks: Checks = ALL_CHECKS,
        only_failures: bool = False,
        enough: Callable[[int], bool] = lambda _: False,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> None:
        """As `run` would, so that a search fails whatever that fails."""
        variant, label = stats.variant, stats.variant.label
        homes = {job.case.id: (job, scenario) for scenario in scenarios for job in jobs_of(scenario)}
        run = self.runner.use(variant).run({label: homes}, scenarios, checks=checks)
        for result in run.results(enough, meanwhile):
            assert result.case is not None
            self.runner.learn(run, variant, None)
            origin, (job, scenario) = run.origin_of(result), homes[result.case.id]
            own = variant if origin is run.origin else replace(variant, dtype=origin.config.setup.dtype)
            seen = CaseOutcome(variant=own, result=result, job=job, whole_scenario=scenario, origin=origin)
            if result._pooled:
                stats.record(seen, made_up=made_up)
            elif result.outcome is Outcome.FAIL or not only_failures:
                self.record(stats, seen, made_up=made_up)
        stats.counters = Counters.total([stats.counters, run.counters[label]])
        counting = (Outcome.FAIL,) if made_up else (Outcome.FAIL, Outcome.INCONCLUSIVE)
        stats.checks += [check for check in run.checks(label) if check.outcome in counting]
        for finding in run.report().findings:
            if not finding.results or finding.results[0]._pooled:
                note = "It was not shrunk: it shows only over many cases together."
                self.pooled.append(replace(finding, notes=(*finding.notes, note)))
                self.progress.found()

    def shrink(self, boundaries: Mapping[str, int], most_seconds: float) -> None:
        """Each recorded failure that no known cause explains, for at most that long."""
        self.failures.sort(key=lambda seen: (len(seen.case.options), *seen.size[1:]))
        while self.failures:
            seen = self.failures.pop(0)
            if (bucket := self.buckets.enter(seen, boundaries)) is None or self.seconds_left() <= 0:
                continue
            self.progress.doing(f"Shrinking {seen.result.verdict} in {seen.case.id}")
            limits = ShrinkLimits(time.monotonic() + min(most_seconds, self.seconds_left()), self.most_starts)
            shrinker = Shrinker(self.runner, seen, limits, boundaries=boundaries, kept=self._kept)
            try:
                shrinker.shrink()
            finally:
                self.buckets.settle(bucket, shrinker.so_far(), boundaries)
            self.progress.found()

    def finish(self) -> Report:
        """An error that comes after a failure was found becomes a note, so that no front loses the find."""
        try:
            with self.runner:
                self.work()
        except UsageError as error:
            if not any(stats.fails for stats in self.stats):
                raise
            return self.report(cut_short=f"An error ended the search early: {error}")
        return self.report()

    def report(self, *, cut_short: str | None = None) -> Report:
        findings = (*self.buckets.findings(self.failures), *self.pooled)
        specs = tuple(stats.summary() for stats in self.stats)
        outcome, doubts = conclude(
            specs, cut_short, specs_named=self.config.specs_chosen and not self.config.swept
        )
        verdicts, notes = sum((stats.verdicts for stats in self.stats), Counter[str]()), [*self.notes]
        if sampled := sum(stats.sampled for stats in self.stats):
            notes.append(
                f"The outputs of {counted(sampled, 'case')} with a temperature differ, as samples do. "
                "That is no failure: each was checked for crashes, stops and lengths."
            )
        if set(verdicts) != {"refused"}:
            doubts = [
                "No drafted token was accepted with any spec, so nothing was tested. Try another --spec."
                if doubt == ALL_REFUSED
                else doubt
                for doubt in doubts
            ]
        smallest = [result for finding in findings for result in finding.results[:1]]
        taken = {(result.spec, result.case and result.case.id) for result in smallest}
        listed = (result for stats in self.stats for result in stats.listed)
        noise, usage = self.runner.noise.get(None), self.runner.usage
        return Report(
            outcome=outcome,
            results=(*smallest, *(r for r in listed if (r.spec, r.case and r.case.id) not in taken)),
            findings=findings,
            specs=specs,
            setup=self.runner.described_setup(),
            noise=describe_noise(noise) if noise else None,
            notes=(*notes, *doubts),
            search={
                "seed": self.seed,
                "seconds": round(time.monotonic() - self._began, 1),
                "requests": usage.requests,
                "engine_starts": usage.starts,
                "cases": verdicts.total(),
                "verdicts": {str(verdict): count for verdict, count in verdicts.items()},
                "covered": self.coverage.to_dict(),
            },
        )
