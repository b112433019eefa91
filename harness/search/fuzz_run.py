"""The search of one model: a few setups, many requests on each, within a budget."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import count
from math import inf

from specparity.backends import Counters, Generation, UsageError
from specparity.backends.values import is_crash_or_hang
from specparity.backends.worker.patience import impatient
from specparity.cases.case import Case
from specparity.cases.ground import Ground
from specparity.cases.selection import select_cases
from specparity.cases.suites import SEARCHED
from specparity.config import RunConfig
from specparity.judging.verdicts import Outcome, Verdict
from specparity.options import DEFAULT_TIMEOUT
from specparity.runner.checks import ALL_CHECKS
from specparity.runner.progress import Progress
from specparity.runner.scenario import jobs_of, make_scenarios
from specparity.search import traits
from specparity.search.config_stats import ConfigStats
from specparity.search.examples import Example, Examples
from specparity.search.explorer import Explorer, Strategy, cost
from specparity.search.search import Search
from specparity.search.shrinker import Shrunk
from specparity.search.variant_runner import CaseOutcome, Variant
from specparity.search.variants import basic_variants, further_variants
from specparity.specs import parse_spec

# Shares of the budget: for the plain methods before any switch, for each later variant, for one shrink,
# and what is kept back to shrink a late find.
_BASIC, _FURTHER, _ONE_SHRINK, _RESERVE = 0.7, 0.08, 0.2, 0.06
# A variant gets at least this many times what its start has cost.
_WORK_PER_START = 3
# Where one engine fits at a time: the budget that pays for a start, and the fewest starts that are allowed.
_SECONDS_FOR_A_START, _FEWEST_STARTS = 15, 8
# There, the share of a variant's time that goes to the speculative side. The plain side needs the rest.
_SPECULATIVE_SHARE = 0.5
# The near-ties and the sampled cases that get all of a run's checks, the share of a variant's time that is
# kept for that, and what the sampling check costs in tokens.
_MOST_TIES, _MOST_SAMPLED, _RECHECK, _SAMPLING_TOKENS = 16, 8, 0.2, 2500
# Cases between two updates of the coverage.
_ROUND = 24
# In output tokens, until the engine's speed is known.
_FIRST_AFFORDABLE = 120
# A round runs this many cases however late it is, unless they take longer than this many seconds.
_FEWEST, _LONGEST_OVERRUN = 6, 30.0
_SHORTEST_SHRINK = 5.0
_EMPTY_ROUNDS = 3
# The wait for a request that hangs: a share of the budget, and the least in seconds.
_ONE_HANG, _SHORTEST_HANG = 0.25, 30.0


class FuzzRun(Search):
    seed: int

    def __init__(
        self,
        config: RunConfig,
        budget: float,
        progress: Progress,
        *,
        seed: int,
        examples: Examples | None,
        strategy: Strategy | None,
    ) -> None:
        super().__init__(config, budget, progress, suite=SEARCHED, kept=Variant.of(config, ""))
        self.seed = seed
        self.most_starts = max(budget / _SECONDS_FOR_A_START, _FEWEST_STARTS)
        #: Of the variant in hand: what awaits the plain side, and its near-ties and samples.
        self._unconfirmed: list[CaseOutcome] = []
        self._doubtful: list[CaseOutcome] = []
        self._examples = examples
        self._stored = examples.load() if examples and strategy is None else []
        self._saved: list[Shrunk] = []
        self._strategy = strategy
        self._numbers = count(1)
        self._seconds_per_token: float | None = None
        #: By a request's settings: how many were sent, and how many of those the engine did not take.
        self._sent: Counter[frozenset[str]] = Counter()
        self._declined: Counter[frozenset[str]] = Counter()

    def work(self) -> None:
        setup = self.config.setup
        # A server that is not ours may be slow for reasons of its own.
        as_given = setup.timeout != DEFAULT_TIMEOUT or setup.spec_url is not None
        seconds = inf if as_given else max(round(_ONE_HANG * self.budget), _SHORTEST_HANG)
        with impatient("generate", "generate_with_logprobs", seconds=seconds):
            self._search_variants()

    def _search_variants(self) -> None:
        basic, chosen = basic_variants(self.config), self.config.specs_chosen
        self.runner.use(basic[0]).probe.ground()
        goes_further = not chosen and self._has_starts(2 * len(basic) + 5)
        kept_back = (1 - _BASIC) * self.budget if goes_further else 0
        for done, variant in enumerate(basic):
            if chosen or not done or self._can_start(2):
                self._search(
                    variant, (self._seconds_to_search() - kept_back) / (len(basic) - done), basic=True
                )
            else:
                self.notes.append(f"The budget did not reach {variant.label}.")
        useful = [stats.variant for stats in self.stats if stats.summary().outcome is not Outcome.SKIPPED]
        methods = {parse_spec(variant.label).method for variant in useful}
        for variant in further_variants(self.config, self._stored, self.seed) if self._can_start(5) else ():
            if parse_spec(variant.label).method in methods and self._can_start(5):
                self._search(variant, _FURTHER * self.budget, basic=False)

    def _search(self, variant: Variant, seconds: float, *, basic: bool) -> None:
        """One round at least, so that a short budget still tests something."""
        stats = ConfigStats(variant, required=self.config.specs_chosen)
        if switches := " ".join(f"--engine {key}={value}" for key, value in self._switches(variant).items()):
            stats.notes.append(f"With {switches}.")
        self.progress.doing(f"Searching with {variant.label} {switches}".strip())
        first = not self.stats
        self.stats.append(stats)
        self._sent.clear()
        self._declined.clear()
        self._unconfirmed, self._doubtful = [], []
        try:
            ground = self.runner.use(variant).probe.ground()
            explorer = Explorer(ground, self._strategy, self.coverage, f"{self.seed} {variant}")
            seconds = max(seconds, _WORK_PER_START * self.runner.usage.seconds_per_start)
            explore = cache(partial(self._explore, stats, explorer, self._working_time() + seconds, seconds))
            if basic and self._strategy is None:
                # With room for one engine, the search goes on while the speculative one is loaded.
                self._run_default_suite(stats, seconds, lambda: explore() if self.runner.must_swap else None)
            explore()
            self._confirm(stats, seconds)
            self._recheck(stats, seconds)
            self._shrink_and_store(ground)
        except UsageError as error:
            if first or stats.required:
                raise
            stats.notes.append(str(error).splitlines()[0])

    def _run_default_suite(self, stats: ConfigStats, seconds: float, meanwhile: Callable[[], None]) -> None:
        session = self.runner.use(stats.variant)
        end = self._working_time() + max(_RECHECK * seconds, _LONGEST_OVERRUN)
        jobs = []
        for selected in select_cases(["smoke"], ()):
            with suppress(UsageError):
                jobs.append(session.job(selected))
        scenarios = make_scenarios(jobs, independent=session.independent)
        self.run_in_full(
            stats,
            scenarios,
            made_up=True,
            enough=lambda _: self._working_time() > end or _hopeless(stats, session.independent),
            meanwhile=meanwhile,
        )

    def _explore(self, stats: ConfigStats, explorer: Explorer, end: float, seconds: float) -> None:
        welcome, empty, rounds = partial(self._welcome, stats.variant), 0, 0
        scenarios = [example.cases for example in self._stored]

        def left() -> float:
            kept = 1 - _SPECULATIVE_SHARE if self.runner.must_swap else _RECHECK if self._doubtful else 0
            if any(seen.result.outcome is Outcome.FAIL for seen in self._unconfirmed):
                kept += _ONE_SHRINK
            return min(end - self._working_time(), self._seconds_to_search()) - kept * seconds

        while (not rounds or left() > 0) and empty < _EMPTY_ROUNDS:
            if rounds and _hopeless(stats, not explorer.ground.batches):
                return
            speed = self._seconds_per_token
            scenarios += explorer.propose(
                _ROUND, max(seconds / 5 / speed if speed else 0, _FIRST_AFFORDABLE), welcome
            )
            answers = self._round(stats, explorer, scenarios, left())
            if not self.runner.must_swap:
                began = self._working_time()
                self._shrink_and_store(explorer.ground)
                end += self._working_time() - began
            scenarios, empty, rounds = [], 0 if answers else empty + 1, rounds + 1
            # Each crash costs a start, and only the plain side can tell whose it is.
            if any(is_crash_or_hang(seen.unconfirmed) for seen in self._unconfirmed) and not self._has_starts(
                5
            ):
                return

    def _round(
        self, stats: ConfigStats, explorer: Explorer, scenarios: Sequence[Sequence[Case]], seconds: float
    ) -> int:
        """Plays for about that long, not counting starts, and returns the number of results."""
        named = [
            [replace(case, id=f"{SEARCHED}/{next(self._numbers)}") for case in cases] for cases in scenarios
        ]
        began, by_prefill = self._working_time(), self.runner.must_swap
        cases: list[Case] = []

        def enough(played: int) -> bool:
            working = self._working_time() - began
            tested = sum(map(len, named[:played])) >= _FEWEST or working > _LONGEST_OVERRUN
            late = working > seconds or self.seconds_left() <= 0
            return played > 0 and ((tested and late) or _hopeless(stats, not explorer.ground.batches))

        for seen in self.runner.play(stats.variant, named, by_prefill=by_prefill, enough=enough):
            cases.append(seen.case)
            if by_prefill:
                self._unconfirmed.append(seen)
            else:
                self._take(stats, seen)
            settings, answered = traits.of_settings(seen.case), seen.result.speculative != Generation()
            self._sent[settings] += 1
            self._declined[settings] += not answered and seen.result.outcome is not Outcome.FAIL
            if answered:
                explorer.observe(seen)
        stats.counters = Counters.total([stats.counters, self.runner.counters])
        explorer.observe_drafts(self.runner.counters)
        if cases:
            self._seconds_per_token = max(self._working_time() - began, 1e-3) / cost(cases)
        return len(cases)

    def _take(self, stats: ConfigStats, seen: CaseOutcome) -> None:
        self.record(stats, seen, made_up=True)
        is_bare_sample = seen.case.temperature and traits.of_settings(seen.case) == {"temperature"}
        if seen.result.verdict is (Verdict.DIFFERS if is_bare_sample else Verdict.NEAR_TIE):
            self._doubtful.append(seen)

    def _confirm(self, stats: ConfigStats, seconds: float) -> None:
        """Nothing counts until the plain side has judged it. The suspects go first, whatever the time."""
        waiting = sorted(self._unconfirmed, key=lambda seen: seen.result.outcome is not Outcome.FAIL)
        suspects = {seen.whole_scenario for seen in waiting if seen.result.outcome is Outcome.FAIL}
        end = (
            self._working_time()
            + (1 - _SPECULATIVE_SHARE) * seconds
            - (_ONE_SHRINK * seconds if suspects else 0)
        )
        fewest = min(len(suspects), _ROUND) or _FEWEST
        if waiting:
            self.progress.doing("Comparing with the plain side")
            for seen in self.runner.confirm(
                waiting, lambda played: played >= fewest and self._working_time() > end
            ):
                self._take(stats, seen)

    def _recheck(self, stats: ConfigStats, seconds: float) -> None:
        """Near-ties and samples can only be judged together. Ties that were picked out cannot be pooled."""
        doubtful = sorted(self._doubtful, key=lambda seen: seen.size[1])
        cases = [seen.case for seen in doubtful if not seen.case.temperature][:_MOST_TIES]
        if _SAMPLING_TOKENS * (self._seconds_per_token or 0) <= _RECHECK * seconds:
            sampled = [seen.case for seen in doubtful if seen.case.temperature]
            cases += sorted(sampled, key=lambda case: -(case.max_tokens or 0))[:_MOST_SAMPLED]
        if cases and not stats.fails and self._has_starts(3):
            self.progress.doing("Checking the near-ties and the samples together")
            session = self.runner.use(stats.variant)
            jobs = jobs_of(self.runner.scenario(session, [replace(case, wave=0) for case in cases]))
            scenarios = make_scenarios(jobs, independent=session.independent)
            checks = replace(ALL_CHECKS, small_regrets=False, figures=False, float32=self._has_starts(5))
            self.run_in_full(stats, scenarios, made_up=True, checks=checks, only_failures=True)

    def _shrink_and_store(self, ground: Ground) -> None:
        if self.failures:
            self.shrink(ground.boundaries, max(_ONE_SHRINK * self.budget, _SHORTEST_SHRINK))
            if self._examples:
                self._store(self._examples)

    def _welcome(self, variant: Variant, its_traits: frozenset[str]) -> float:
        settings = max((known for known in self._sent if known <= its_traits), key=len, default=frozenset())
        taken = 1 - self._declined[settings] / (self._sent[settings] + 1)
        return taken * self.buckets.welcome(variant, its_traits)

    def _store(self, examples: Examples) -> None:
        """The causes that have a new best case."""
        for cause in self.buckets.causes:
            if any(cause.shrunk is saved for saved in self._saved):
                continue
            self._saved.append(cause.shrunk)
            best, finding = cause.shrunk.best, cause.finding()
            name = f"{finding.kind} {finding.cause or parse_spec(best.variant.label).method}"
            cases = [job.case for job in jobs_of(best.scenario)]
            if not examples.save(Example(name, best.variant.label, self._switches(best.variant), cases)):
                note = f"No example could be saved in {examples.folder}. Give --database a writable folder."
                self.notes = list(dict.fromkeys([*self.notes, note]))

    def _switches(self, variant: Variant) -> dict[str, object]:
        return {key: value for key, value in variant.options.items() if key not in self.config.setup.options}

    def _seconds_to_search(self) -> float:
        return self.seconds_left() - _RESERVE * self.budget

    def _working_time(self) -> float:
        """A clock that stands still while an engine starts."""
        return time.monotonic() - self.runner.usage.seconds_starting

    def _has_starts(self, starts: int) -> bool:
        return not self.runner.must_swap or self.runner.usage.starts + starts <= self.most_starts

    def _can_start(self, starts: int) -> bool:
        has_time = self._seconds_to_search() > _WORK_PER_START * self.runner.usage.seconds_per_start
        return has_time and self._has_starts(starts)


def _hopeless(stats: ConfigStats, one_by_one: bool) -> bool:
    """Whether the engine has answered nothing at all. One crash can end a whole wave."""
    unanswered = {Verdict.CRASH, Verdict.HANG, Verdict.REFUSED, Verdict.NO_BASELINE}
    return stats.verdicts.total() >= (_FEWEST if one_by_one else _ROUND) and set(stats.verdicts) <= unanswered
