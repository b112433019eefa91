"""What fuzz and shrink have in common: engines, a clock, the causes so far, and the report."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping

from specparity.backends import UsageError
from specparity.config import RunConfig
from specparity.judging.verdicts import Outcome
from specparity.reporting.assembly import ALL_REFUSED, conclude, describe_noise
from specparity.reporting.report import Report
from specparity.runner.progress import Progress
from specparity.search.bench import Bench, Seen, Variant
from specparity.search.coverage import Coverage
from specparity.search.ledger import Ledger
from specparity.search.shrinker import Shrinker
from specparity.search.tally import Tally


class Campaign(ABC):
    seed: int | None = None

    def __init__(
        self, config: RunConfig, budget: float, progress: Progress, *, suite: str | None, kept: Variant
    ) -> None:
        """`suite` is as for a Bench, and `kept` as for a Shrinker."""
        self.config = config
        self.budget = budget
        self.progress = progress
        self.bench = Bench(config, progress, suite)
        self.ledger = Ledger(kept)
        self.coverage = Coverage()
        self.tallies: list[Tally] = []
        #: Not yet in the ledger. They reach the report however the work ends.
        self.failures: list[Seen] = []
        self.notes = list(config.notes)
        self._kept = kept
        self._began = time.monotonic()

    @abstractmethod
    def work(self) -> None: ...

    def seconds_left(self) -> float:
        return self._began + self.budget - time.monotonic()

    def record(self, tally: Tally, seen: Seen, *, made_up: bool) -> None:
        tally.record(seen, made_up=made_up)
        if seen.result.outcome is Outcome.FAIL:
            self.failures.append(seen)

    def shrink(self, boundaries: Mapping[str, int], most_seconds: float) -> None:
        """Each recorded failure that no known cause explains, for at most that long."""
        self.failures.sort(key=lambda seen: (len(seen.case.options), *seen.size[1:]))
        while self.failures:
            seen = self.failures.pop(0)
            if (cause := self.ledger.enter(seen, boundaries)) is None or self.seconds_left() <= 0:
                continue
            self.progress.doing(f"Shrinking {seen.result.verdict} in {seen.case.id}")
            deadline = time.monotonic() + min(most_seconds, self.seconds_left())
            shrinker = Shrinker(self.bench, seen, deadline=deadline, boundaries=boundaries, kept=self._kept)
            try:
                shrinker.shrink()
            finally:
                self.ledger.settle(cause, shrinker.so_far(), boundaries)

    def finish(self) -> Report:
        """An error that comes after a failure was found becomes a note, so that no front loses the find."""
        try:
            with self.bench:
                self.work()
        except UsageError as error:
            if not (self.ledger.causes or self.failures):
                raise
            return self.report(cut_short=f"An error ended the search early: {error}")
        return self.report()

    def report(self, *, cut_short: str | None = None) -> Report:
        while self.failures:
            self.ledger.enter(self.failures.pop(0), {})
        findings = tuple(self.ledger.findings())
        specs = tuple(tally.summary() for tally in self.tallies)
        outcome, doubts = conclude(
            specs, cut_short, specs_named=self.config.specs_chosen and not self.config.swept
        )
        notes = [*self.notes]
        verdicts = sum((tally.verdicts for tally in self.tallies), Counter[str]())
        if sampled := sum(tally.sampled for tally in self.tallies):
            notes.append(f"Sampled cases differ by chance ({sampled} did), and were checked by rule alone.")
        only_refused = set(verdicts) == {"refused"}
        notes += [
            "No spec was shown to speculate." if d == ALL_REFUSED and not only_refused else d for d in doubts
        ]
        smallest = [finding.results[0] for finding in findings]
        taken = {(result.spec, result.case and result.case.id) for result in smallest}
        listed = (result for tally in self.tallies for result in tally.listed)
        return Report(
            outcome=outcome,
            results=(*smallest, *(r for r in listed if (r.spec, r.case and r.case.id) not in taken)),
            findings=findings,
            specs=specs,
            setup=self.bench.described_setup(),
            noise=describe_noise(self.bench.noise) if self.bench.noise else None,
            notes=tuple(notes),
            search={
                "seed": self.seed,
                "seconds": round(time.monotonic() - self._began, 1),
                "requests": self.bench.requests,
                "engine_starts": self.bench.starts,
                "cases": verdicts.total(),
                "verdicts": {str(verdict): count for verdict, count in verdicts.items()},
                "covered": self.coverage.to_dict(),
            },
        )
