"""`shrink`: the user's own failing cases, made small."""

from collections.abc import Sequence

from specparity.backends import Counters
from specparity.cases.case import Case
from specparity.cases.selection import Selection
from specparity.config import RunConfig
from specparity.judging.verdicts import Outcome
from specparity.runner.progress import Progress
from specparity.runner.scenario import jobs_of, make_scenarios
from specparity.search.bench import Variant
from specparity.search.campaign import Campaign
from specparity.search.tally import Tally

# The user has seen it fail, so a pass may be luck. This many results are taken before giving up.
_RESULTS_BEFORE_GIVING_UP = 8


class Shrinking(Campaign):
    def __init__(self, config: RunConfig, selection: Selection, budget: float, progress: Progress) -> None:
        super().__init__(config, budget, progress, suite=None, kept=Variant(""))
        self._selection = selection

    def work(self) -> None:
        for done, label in enumerate(self.config.specs):
            tally = Tally(Variant.of(self.config, label), required=True)
            self.progress.doing(f"Running the cases with {label}")
            session = self.bench.use(tally.variant)
            jobs = [session.job(selected) for selected in session.cases(self._selection)]
            scenarios = make_scenarios(jobs, independent=session.independent)
            self.tallies.append(tally)
            self._provoke(tally, [[job.case for job in jobs_of(each)] for each in scenarios])
            if kinds := {(seen.result.verdict, seen.result._cause) for seen in self.failures}:
                share = self.seconds_left() / (len(self.config.specs) - done) / len(kinds)
                self.shrink(session.survey.boundaries(), share)
        if not self.ledger.causes:
            self.notes.append("No case fails, so there is nothing to shrink.")

    def _provoke(self, tally: Tally, scenarios: Sequence[Sequence[Case]]) -> None:
        for attempt in range(max(_RESULTS_BEFORE_GIVING_UP // max(sum(map(len, scenarios)), 1), 1)):
            for seen in self.bench.play(tally.variant, scenarios):
                if seen.result.outcome is Outcome.FAIL or not attempt:
                    self.record(tally, seen, made_up=False)
            tally.counters = Counters.total([tally.counters, self.bench.counters])
            if self.failures or self.seconds_left() <= 0:
                return
