"""`fuzz`: a few setups, many requests on each, within a budget."""

import random
import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from math import inf
from pathlib import Path
from typing import Any

from specparity.backends import Counters, Generation, UsageError
from specparity.backends.worker.patience import impatient
from specparity.cases.case import Case
from specparity.cases.suites import SEARCHED
from specparity.config import RunConfig, positive
from specparity.files import cache_folder
from specparity.judging.verdicts import Outcome, Verdict
from specparity.options import DEFAULT_FUZZ_BUDGET, DEFAULT_TIMEOUT
from specparity.reporting.report import Report
from specparity.runner.progress import Progress
from specparity.runner.scenario import jobs_of
from specparity.runner.sweep import for_each_model
from specparity.runner.task import Task
from specparity.search import traits
from specparity.search.bench import Variant
from specparity.search.campaign import Campaign
from specparity.search.examples import Example, Examples
from specparity.search.explorer import Explorer, Strategy, cost
from specparity.search.shrinker import Shrunk
from specparity.search.tally import Tally
from specparity.search.variants import basic_variants, further_variants
from specparity.specs import parse_spec

# Shares of the budget: for the plain methods before any switch, for each later variant, for one shrink,
# and what is kept back to shrink a late find.
_BASIC, _FURTHER, _ONE_SHRINK, _RESERVE = 0.7, 0.08, 0.2, 0.06
# A variant gets at least this many times what its start has cost.
_WORK_PER_START = 3
# Cases between two looks at the coverage. With room for one engine, each round costs two or three starts.
_ROUND, _LARGEST_ROUND = 24, 2000
# In output tokens, until the engine's speed is known.
_FIRST_AFFORDABLE = 120
# A round runs this many cases however late it is, unless they take longer than this many seconds.
_FEWEST, _LONGEST_OVERRUN = 6, 30.0
_SHORTEST_SHRINK = 5.0
_EMPTY_ROUNDS = 3
# The wait for a request that hangs: a share of the budget, and the least in seconds.
_ONE_HANG, _SHORTEST_HANG = 0.25, 30.0


def fuzz(config: RunConfig, *, budget: float, seed: int, progress: Progress) -> Report:
    return fuzzing(config, budget=budget, seed=seed, progress=progress).finish()


def fuzzing_from_options(
    config: RunConfig, values: Mapping[str, Any], progress: Progress, strategy: Strategy | None = None
) -> Task:
    """`values` holds the FUZZ_OPTIONS by name, as text or as numbers."""
    seed, database = values["seed"], values["database"]
    if seed is not None and not re.fullmatch(r"-?[0-9]{1,30}", str(seed).strip()):
        raise UsageError(f"--seed takes a whole number, not {seed!r}.")
    folder = Path(database).expanduser() if database else cache_folder("examples")
    if folder.is_file():
        raise UsageError(f"--database {database}: that is a file. Give a folder.")
    return fuzzing(
        config,
        budget=positive("--budget", values["budget"], float) or DEFAULT_FUZZ_BUDGET,
        seed=None if seed is None else int(seed),
        progress=progress,
        database=folder if database or config.cache else None,
        strategy=strategy,
    )


def fuzzing(
    config: RunConfig,
    *,
    budget: float,
    seed: int | None,
    progress: Progress,
    database: Path | None = None,
    strategy: Strategy | None = None,
) -> Task:
    deadline, chosen = (
        time.monotonic() + budget,
        random.SystemRandom().randrange(10**6) if seed is None else seed,
    )

    def of_one_model(config: RunConfig, models_left: int) -> Fuzzing:
        share = max(deadline - time.monotonic(), budget / 10) / models_left
        examples = Examples(database, config.setup) if database else None
        return Fuzzing(config, share, progress, seed=chosen, examples=examples, strategy=strategy)

    return for_each_model(config, of_one_model, progress)


class Fuzzing(Campaign):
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
        kept_back = 0 if chosen else (1 - _BASIC) * self.budget
        for done, variant in enumerate(basic):
            if chosen or not done or self._can_start():
                self._search(variant, (self._seconds_to_search() - kept_back) / (len(basic) - done))
            else:
                self.notes.append(f"The budget did not reach {variant.label}.")
        useful = [tally.variant for tally in self.tallies if tally.summary().outcome is not Outcome.SKIPPED]
        methods = {parse_spec(variant.label).method for variant in useful}
        for variant in further_variants(self.config, self._stored, self.seed) if self._can_start() else ():
            if parse_spec(variant.label).method in methods and self._can_start():
                self._search(variant, _FURTHER * self.budget)

    def _search(self, variant: Variant, seconds: float) -> None:
        """One round at least, so that a short budget still tests something."""
        tally = Tally(variant, required=self.config.specs_chosen)
        switches = " ".join(f"--engine {key}={value}" for key, value in self._switches(variant).items())
        tally.notes += [f"With {switches}."] * bool(switches)
        self.progress.doing(f"Searching with {variant.label} {switches}".strip())
        first = not self.tallies
        self.tallies.append(tally)
        self._sent.clear()
        self._declined.clear()
        try:
            self._explore(tally, seconds)
        except UsageError as error:
            if first or tally.required:
                raise
            tally.notes.append(str(error).splitlines()[0])

    def _explore(self, tally: Tally, seconds: float) -> None:
        session = self.bench.use(tally.variant)
        ground, roomy = session.survey.ground(), session.engines.has_room()
        explorer = Explorer(ground, self._strategy, self.coverage, f"{self.seed} {tally.variant}")
        seconds = max(seconds, _WORK_PER_START * self.bench.seconds_per_start)
        welcome, left, empty = partial(self._welcome, tally.variant), seconds, 0
        scenarios = [example.cases for example in self._stored]
        while not tally.verdicts or min(left, self._seconds_to_search()) > 0:
            speed = self._seconds_per_token
            affordable = max(seconds / 5 / speed if speed else 0, _FIRST_AFFORDABLE)
            size = (
                _ROUND if roomy or not speed else int(min(left / speed / _FIRST_AFFORDABLE, _LARGEST_ROUND))
            )
            scenarios += explorer.propose(max(size, _ROUND), affordable, welcome)
            began = time.monotonic()
            answers = self._round(
                tally, explorer, scenarios, min(left, self._seconds_to_search()) if roomy else inf
            )
            left -= time.monotonic() - began
            if self.failures:
                self.shrink(ground.boundaries, max(_ONE_SHRINK * self.budget, _SHORTEST_SHRINK))
                if self._examples:
                    self._store(self._examples)
            scenarios, empty = [], 0 if answers else empty + 1
            if empty == _EMPTY_ROUNDS or _hopeless(tally, explorer):
                return

    def _round(
        self, tally: Tally, explorer: Explorer, scenarios: Sequence[Sequence[Case]], seconds: float
    ) -> int:
        """Plays for about that long, not counting starts, and returns the number of results."""
        named = [
            [replace(case, id=f"{SEARCHED}/{next(self._numbers)}") for case in cases] for cases in scenarios
        ]
        began = time.monotonic() - self.bench.seconds_starting
        cases: list[Case] = []

        def working() -> float:
            return time.monotonic() - self.bench.seconds_starting - began

        def enough(played: int) -> bool:
            tested = sum(map(len, named[:played])) >= _FEWEST or working() > _LONGEST_OVERRUN
            late = working() > seconds or (seconds < inf and self.seconds_left() <= 0)
            return (played > 0 and tested and late) or _hopeless(tally, explorer)

        for seen in self.bench.play(tally.variant, named, enough=enough):
            cases.append(seen.case)
            self.record(tally, seen, made_up=True)
            settings = traits.of_settings(seen.case)
            self._sent[settings] += 1
            self._declined[settings] += seen.result.verdict in (Verdict.REFUSED, Verdict.NO_BASELINE)
            if seen.result.speculative != Generation():
                explorer.observe(seen)
        tally.counters = Counters.total([tally.counters, self.bench.counters])
        explorer.observe_drafts(self.bench.counters)
        if cases:
            self._seconds_per_token = max(working(), 1e-3) / cost(cases)
        return len(cases)

    def _welcome(self, variant: Variant, its_traits: frozenset[str]) -> float:
        settings = max((known for known in self._sent if known <= its_traits), key=len, default=frozenset())
        taken = 1 - self._declined[settings] / (self._sent[settings] + 1)
        return taken * self.ledger.welcome(variant, its_traits)

    def _store(self, examples: Examples) -> None:
        """The causes that have a new best case."""
        for cause in self.ledger.causes:
            if any(cause.shrunk is saved for saved in self._saved):
                continue
            self._saved.append(cause.shrunk)
            best, finding = cause.shrunk.best, cause.finding()
            name = f"{finding.kind} {finding.cause or parse_spec(best.variant.label).method}"
            cases = [job.case for job in jobs_of(best.scenario)]
            if not examples.save(Example(name, best.variant.label, self._switches(best.variant), cases)):
                note = f"No example could be saved in {examples.folder}. Give --database a writable folder."
                self.notes += [note] * (note not in self.notes)

    def _switches(self, variant: Variant) -> dict[str, object]:
        return {key: value for key, value in variant.options.items() if key not in self.config.setup.options}

    def _seconds_to_search(self) -> float:
        return self.seconds_left() - _RESERVE * self.budget

    def _can_start(self) -> bool:
        return self._seconds_to_search() > _WORK_PER_START * self.bench.seconds_per_start


def _hopeless(tally: Tally, explorer: Explorer) -> bool:
    """Whether the engine has answered nothing at all. One crash can end a whole wave."""
    unanswered = {Verdict.CRASH, Verdict.HANG, Verdict.REFUSED, Verdict.NO_BASELINE}
    return (
        tally.verdicts.total() >= (_ROUND if explorer.ground.batches else _FEWEST)
        and set(tally.verdicts) <= unanswered
    )
