"""`shrink`: the user's own failing cases, made small."""

from collections.abc import Sequence

from specparity.cases.case import Case
from specparity.cases.selection import Selection
from specparity.config import RunConfig
from specparity.judging.verdicts import Outcome
from specparity.reporting.checks import Check
from specparity.runner.progress import Progress
from specparity.runner.scenario import jobs_of, make_scenarios, unencodable_note
from specparity.search.config_stats import ConfigStats
from specparity.search.search import Search
from specparity.search.variant_runner import Variant

# The user has seen it fail, so a pass may be luck. This many results are taken before giving up.
_RESULTS_BEFORE_GIVING_UP = 8


class ShrinkRun(Search):
    def __init__(self, config: RunConfig, selection: Selection, budget: float, progress: Progress) -> None:
        super().__init__(config, budget, progress, suite=None, kept=Variant(""))
        self._selection = selection

    def work(self) -> None:
        for done, label in enumerate(self.config.specs):
            stats = ConfigStats(Variant.of(self.config, label), required=True)
            self.progress.doing(f"Running the cases with {label}")
            session = self.runner.use(stats.variant)
            jobs, unencodable = session.jobs(session.cases(self._selection))
            if unencodable:
                note = unencodable_note(unencodable)
                stats.checks.append(Check(name="prompts", outcome=Outcome.INCONCLUSIVE, message=note))
            scenarios = make_scenarios(jobs, independent=session.independent)
            self.stats.append(stats)
            self.run_in_full(stats, scenarios, made_up=False)
            self._provoke(stats, [[job.case for job in jobs_of(each)] for each in scenarios])
            if kinds := {(seen.result.verdict, seen.result._cause) for seen in self.failures}:
                share = self.seconds_left() / (len(self.config.specs) - done) / len(kinds)
                self.shrink(session.probe.boundaries(), share)
        if not (self.buckets.causes or any(stats.fails for stats in self.stats)):
            self.notes.append("No case fails, so there is nothing to shrink.")

    def _provoke(self, stats: ConfigStats, scenarios: Sequence[Sequence[Case]]) -> None:
        for _ in range(_RESULTS_BEFORE_GIVING_UP // max(sum(map(len, scenarios)), 1) - 1):
            if self.failures or stats.fails or self.seconds_left() <= 0:
                return
            for seen in self.runner.play(stats.variant, scenarios):
                if seen.result.outcome is Outcome.FAIL:
                    self.record(stats, seen, made_up=False)
