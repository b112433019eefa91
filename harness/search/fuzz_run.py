"""The search of one model: a few setups, many requests on each, within a budget."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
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
from specparity.cases.samples import Sample, with_prompt
from specparity.cases.selection import Selected, Selection
from specparity.cases.suites import FITTED, SEARCHED
from specparity.config import RunConfig
from specparity.judging.verdicts import Outcome, Verdict
from specparity.options import DEFAULT_TIMEOUT
from specparity.runner.checks import ALL_CHECKS
from specparity.runner.progress import Progress
from specparity.runner.scenario import Scenario, jobs_of, make_scenarios
from specparity.search import traits
from specparity.search.config_stats import ConfigStats
from specparity.search.examples import ExampleDatabase, StoredExample
from specparity.search.explorer import Explorer, Strategy
from specparity.search.pace import Pace, cost, length
from specparity.search.search import Search
from specparity.search.shrinker import Shrunk
from specparity.search.suite_queue import SHORT, SuiteQueue, fitting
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
# However short the budget, this many cases run.
_FEWEST = 6
# The share of a variant's time for one drawn case, unless it costs as little as this many tokens.
_ONE_CASE, _ALWAYS_AFFORDABLE = 0.1, 120
# The share of a variant's time for fitting suites to the model, and the least in seconds for `smoke`.
_FITTING, _SMOKE_SECONDS = 0.3, 30.0
# The checks that a run makes of near-ties cost about this many times their decoding.
_RECHECK_COST = 3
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
        examples: ExampleDatabase | None,
        strategy: Strategy | None,
        selection: Selection,
    ) -> None:
        """`selection` has the cases to start from, unless there is a `strategy`."""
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
        self._selection = selection
        self._pace = Pace()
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
            session = self.runner.use(variant)
            ground = session.probe.ground()
            seconds = max(seconds, _WORK_PER_START * self.runner.usage.seconds_per_start)
            end, from_suites = self._working_time() + seconds, basic and self._strategy is None
            selected = self._fit_suites(stats, _FITTING * seconds) if from_suites else []
            # These are judged together, with all of a run's checks, and tell the engine's speed.
            first_cases = [item for item in selected if self._selection.only or item.suite not in FITTED]
            queue = SuiteQueue([item for item in selected if item not in first_cases], batches=ground.batches)
            if self._selection.only and selected:
                ground = _around(
                    ground, session.probe.decode([replace(item.case, id="") for item in selected])
                )
            explorer = Explorer(ground, self._strategy, self.coverage, f"{self.seed} {variant}")
            explore = cache(partial(self._explore, stats, explorer, queue, end, seconds))
            if first_cases:
                # With room for one engine, the search goes on while the speculative one is loaded.
                self._run_first(
                    stats, first_cases, seconds, lambda: explore() if self.runner.must_swap else None
                )
            explore()
            self._confirm(stats, end)
            if untried := [*queue.untried, *(s.case.id for s in self._unconfirmed if s.case.origin)]:
                stats.notes.append(
                    _not_reached(
                        f"{len(untried)} of the cases in", (id_.partition("/")[0] for id_ in untried)
                    )
                )
            self._recheck(stats, seconds)
            self._shrink_and_store(ground)
        except UsageError as error:
            if first or stats.required:
                raise
            stats.notes.append(str(error).splitlines()[0])

    def _fit_suites(self, stats: ConfigStats, seconds: float) -> list[Selected]:
        """Fitting a suite asks the plain side, which takes time too."""
        session, selection = self.runner.use(stats.variant), self._selection
        if selection.only:
            return session.cases(selection)
        selected, end = list(selection.cases), self._working_time() + min(seconds, self._seconds_to_search())
        for done, name in enumerate(selection.fitted):
            if selected and self._working_time() > end:
                stats.notes.append(_not_reached("the suites", selection.fitted[done:]))
                break
            selected += session.cases(replace(selection, cases=(), fitted=[name]))
        return selected

    def _run_first(
        self, stats: ConfigStats, selected: Sequence[Selected], seconds: float, meanwhile: Callable[[], None]
    ) -> None:
        session, began = self.runner.use(stats.variant), self._working_time()
        jobs = []
        for item in selected:
            with suppress(UsageError):
                jobs.append(session.job(item))
        scenarios = make_scenarios(jobs, independent=session.independent)
        end, played = began + max(_RECHECK * seconds, _SMOKE_SECONDS), [_as_sent(each) for each in scenarios]

        def enough(count: int) -> bool:
            if stops := self._working_time() > end or _hopeless(stats, session.independent):
                del played[count:]
            return stops

        def measure_and_go_on() -> None:
            if played:
                self._pace.learn(played, self._working_time() - began)
            meanwhile()

        self.run_in_full(stats, scenarios, made_up=True, enough=enough, meanwhile=measure_and_go_on)

    def _explore(
        self, stats: ConfigStats, explorer: Explorer, queue: SuiteQueue, end: float, seconds: float
    ) -> None:
        scenarios, longest, empty = [list(example.cases) for example in self._stored], SHORT, 0
        at_first = min(end - self._working_time(), self._seconds_to_search())

        def left() -> float:
            kept = 1 - _SPECULATIVE_SHARE if self.runner.must_swap else _RECHECK if self._doubtful else 0
            if any(seen.result.outcome is Outcome.FAIL for seen in self._unconfirmed):
                kept += _ONE_SHRINK
            return min(end - self._working_time(), self._seconds_to_search()) - kept * at_first

        def affordable(case: Case) -> bool:
            is_quick = cost([case]) <= _ALWAYS_AFFORDABLE or self._pace.seconds([case]) <= _ONE_CASE * seconds
            return is_quick and (self._strategy is not None or length(case) <= longest)

        for number in count():
            if empty == _EMPTY_ROUNDS or (
                number and (left() <= 0 or _hopeless(stats, not explorer.ground.batches))
            ):
                return
            scenarios = list(map(self._named, scenarios))
            from_suites = queue.take(_ROUND, longest, self._pace, left())
            if sum(map(len, from_suites)) < _ROUND:
                drawn = explorer.propose(_ROUND, affordable, partial(self._welcome, stats.variant))
                from_suites += map(self._named, drawn)
                # Each round tells what the next, with longer cases, will cost.
                longest *= 2
            # However short the budget, the stored examples and a few cases run.
            fewest = 0 if number else sum(map(len, scenarios)) or _FEWEST
            answered = self._round(stats, explorer, scenarios + from_suites, left(), fewest)
            for case in answered:
                queue.untried.pop(case.id, None)
            if not self.runner.must_swap:
                began = self._working_time()
                self._shrink_and_store(explorer.ground)
                end += self._working_time() - began
            scenarios, empty = [], 0 if answered else empty + 1
            # Each crash costs a start, and only the plain side can tell whose it is.
            crashed = any(is_crash_or_hang(seen.unconfirmed) for seen in self._unconfirmed)
            if crashed and not self._has_starts(5):
                return

    def _named(self, cases: Sequence[Case]) -> list[Case]:
        return [replace(case, id=f"{SEARCHED}/{next(self._numbers)}", origin="") for case in cases]

    def _round(
        self,
        stats: ConfigStats,
        explorer: Explorer,
        scenarios: Sequence[Sequence[Case]],
        seconds: float,
        fewest: int,
    ) -> list[Case]:
        """Plays what fits in that time, but `fewest` cases in any event. Returns those with a result."""
        chosen: list[Sequence[Case]] = []
        expected = 0.0
        for scenario in scenarios:
            is_owed = sum(map(len, chosen)) < fewest
            if cases := scenario if is_owed else fitting(scenario, self._pace, seconds - expected):
                chosen.append(cases)
                expected += self._pace.seconds(cases)
        began, by_prefill = self._working_time(), self.runner.must_swap
        answered: list[Case] = []

        def enough(played: int) -> bool:
            working = self._working_time() - began
            is_owed = sum(map(len, chosen[:played])) < fewest and working < _SMOKE_SECONDS
            ends = self._pace.seconds(chosen[played]) + max(working - seconds, -self.seconds_left())
            if stops := played > 0 and (
                (ends > 0 and not is_owed) or _hopeless(stats, not explorer.ground.batches)
            ):
                del chosen[played:]
            return stops

        # The rounds share one false-alarm rate, each by its part of the budget.
        share = min(expected / self.budget, 1.0) or 1.0
        for seen in self.runner.play(
            stats.variant, chosen, by_prefill=by_prefill, enough=enough, share=share
        ):
            answered.append(seen.case)
            if by_prefill:
                self._unconfirmed.append(seen)
            else:
                self._take(stats, seen)
            settings, has_output = traits.of_settings(seen.case), seen.result.speculative != Generation()
            self._sent[settings] += 1
            self._declined[settings] += not has_output and seen.result.outcome is not Outcome.FAIL
            if has_output:
                explorer.observe(seen)
        if answered:
            stats.counters = Counters.total([stats.counters, self.runner.counters])
            explorer.observe_drafts(self.runner.counters)
            self._pace.learn(chosen, self._working_time() - began)
        return answered

    def _take(self, stats: ConfigStats, seen: CaseOutcome) -> None:
        self.record(stats, seen, made_up=True)
        is_bare_sample = seen.case.temperature and traits.of_settings(seen.case) == {"temperature"}
        if seen.result.verdict is (Verdict.DIFFERS if is_bare_sample else Verdict.NEAR_TIE):
            self._doubtful.append(seen)

    def _confirm(self, stats: ConfigStats, end: float) -> None:
        """Nothing counts until the plain side has judged it. The suspects go first, whatever the time."""
        waiting = sorted(self._unconfirmed, key=lambda seen: seen.result.outcome is not Outcome.FAIL)
        suspects = {seen.whole_scenario for seen in waiting if seen.result.outcome is Outcome.FAIL}
        scenarios = [_as_sent(each) for each in dict.fromkeys(seen.whole_scenario for seen in waiting)]
        time_left = min(end - self._working_time(), self._seconds_to_search())
        end = self._working_time() + time_left * (1 - _SPECULATIVE_SHARE if suspects else 1)

        def enough(played: int) -> bool:
            is_owed = played < min(len(suspects), _ROUND) or sum(map(len, scenarios[:played])) < _FEWEST
            return not is_owed and self._working_time() + self._pace.seconds(scenarios[played]) > end

        if waiting:
            self.progress.doing("Comparing with the plain side")
            confirmed = set()
            for seen in self.runner.confirm(waiting, enough):
                confirmed.add(seen.job)
                self._take(stats, seen)
            self._unconfirmed = [seen for seen in waiting if seen.job not in confirmed]

    def _recheck(self, stats: ConfigStats, seconds: float) -> None:
        """Near-ties and samples can only be judged together. Ties that were picked out cannot be pooled."""
        starts = 2 * self.runner.usage.seconds_per_start
        time_left = min(_RECHECK * seconds, self.seconds_left() - starts * self.runner.must_swap)
        doubtful = [
            replace(seen.case, wave=0) for seen in sorted(self._doubtful, key=lambda seen: seen.size[1])
        ]
        sampled = sorted(
            (case for case in doubtful if case.temperature), key=lambda case: -(case.max_tokens or 0)
        )
        tokens = sum(case.max_tokens or 0 for case in sampled[:_MOST_SAMPLED])
        sampling = self._pace.seconds(sampled[:_MOST_SAMPLED]) * _SAMPLING_TOKENS / max(tokens, 1)
        cases = sampled[:_MOST_SAMPLED] if sampling <= time_left else []
        time_left -= sampling if cases else 0
        ties = [case for case in doubtful if not case.temperature][:_MOST_TIES]
        cases += fitting(ties, self._pace, time_left / _RECHECK_COST)
        if cases and not stats.fails and self._has_starts(3):
            self.progress.doing("Checking the near-ties and the samples together")
            session = self.runner.use(stats.variant)
            scenarios = make_scenarios(
                jobs_of(self.runner.scenario(session, cases)), independent=session.independent
            )
            float32 = self._has_starts(5) and self.seconds_left() > time_left + 2 * starts
            checks = replace(ALL_CHECKS, small_regrets=False, figures=False, float32=float32)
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

    def _store(self, examples: ExampleDatabase) -> None:
        """The causes that have a new best case."""
        for cause in self.buckets.causes:
            if any(cause.shrunk is saved for saved in self._saved):
                continue
            self._saved.append(cause.shrunk)
            best, finding = cause.shrunk.best, cause.finding()
            name = f"{finding.kind} {finding.cause or parse_spec(best.variant.label).method}"
            cases = [job.case for job in jobs_of(best.scenario)]
            if not examples.save(
                StoredExample(name, best.variant.label, self._switches(best.variant), cases)
            ):
                note = f"No example could be saved in {examples.folder}. Give --database a writable folder."
                self.notes = list(dict.fromkeys([*self.notes, note]))

    def _switches(self, variant: Variant) -> dict[str, object]:
        return {key: value for key, value in variant.options.items() if key not in self.config.setup.options}

    def _seconds_to_search(self) -> float:
        swap = self.runner.usage.seconds_per_start if self.runner.must_swap else 0
        return self.seconds_left() - _RESERVE * self.budget - swap

    def _working_time(self) -> float:
        """A clock that stands still while an engine starts."""
        return time.monotonic() - self.runner.usage.seconds_starting

    def _has_starts(self, starts: int) -> bool:
        return not self.runner.must_swap or self.runner.usage.starts + starts <= self.most_starts

    def _can_start(self, starts: int) -> bool:
        has_time = self._seconds_to_search() > _WORK_PER_START * self.runner.usage.seconds_per_start
        return has_time and self._has_starts(starts)


def _around(ground: Ground, samples: Sequence[Sample | None]) -> Ground:
    """Prompts and stops are then drawn from these alone."""
    own = tuple(sample for sample in samples if sample and sample.pieces)
    material = tuple(sample.prompt_ids for sample in own if sample.prompt_ids)
    return replace(ground, samples=own, material=material) if own else ground


def _as_sent(scenario: Scenario) -> list[Case]:
    return [
        with_prompt(j.case, j.request.prompt_ids) if j.request.prompt_ids else j.case
        for j in jobs_of(scenario)
    ]


def _not_reached(cases: str, suites: Iterable[str]) -> str:
    return f"The budget did not reach {cases} {', '.join(dict.fromkeys(suites))}. Raise --budget for them."


def _hopeless(stats: ConfigStats, one_by_one: bool) -> bool:
    """Whether the engine has answered nothing at all. One crash can end a whole wave."""
    unanswered = {Verdict.CRASH, Verdict.HANG, Verdict.REFUSED, Verdict.NO_BASELINE}
    return stats.verdicts.total() >= (_FEWEST if one_by_one else _ROUND) and set(stats.verdicts) <= unanswered
