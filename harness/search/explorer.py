"""Chooses the next scenarios for one variant: the drawn ones that add the most, for their cost."""

import math
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from hypothesis import strategies as st
from hypothesis.errors import HypothesisException

from specparity.backends import Counters, UsageError
from specparity.cases import strategies
from specparity.cases.case import Case
from specparity.cases.ground import Ground
from specparity.cases.samples import Sample
from specparity.search import traits
from specparity.search.coverage import Coverage, Feature, foreseen
from specparity.search.drawing import draw
from specparity.search.pace import cost
from specparity.search.variant_runner import CaseOutcome

_Drawn = st.SearchStrategy[Case] | st.SearchStrategy[list[Case]]
#: It gives cases, or lists of them that run as one scenario.
Strategy = _Drawn | Callable[[Ground], _Drawn]

_DRAWN_FOR_EACH_CHOSEN = 3
_MOST_SAMPLES = 24
_LONGEST_SAMPLE_PROMPT = 64


class Explorer:
    def __init__(self, ground: Ground, strategy: Strategy | None, overall: Coverage, seed: str) -> None:
        """It steers by what this variant has covered, and adds that to `overall` too."""
        self.ground = ground
        self._coverage, self._overall = Coverage(), overall
        ours = strategies.scenarios if ground.batches else strategies.requests
        self._strategy: Strategy = ours if strategy is None else strategy
        self._random = random.Random(seed)
        self._tried: set[str] = set()
        self._learnt: list[Sample] = []
        self._first_samples = ground.samples

    def propose(
        self, count: int, affordable: Callable[[Case], bool], welcome: Callable[[frozenset[str]], float]
    ) -> list[list[Case]]:
        """About `count` cases, in scenarios. Empty if none is new.

        `welcome` gives the chance that a case with these traits is worth running.
        """
        self.ground = replace(self.ground, samples=(*self._first_samples, *self._learnt))
        drawn = [
            [
                case
                for case in cases
                if affordable(case) and self._random.random() < welcome(self._traits(case))
            ]
            for cases in self._draw(count)
        ]
        fresh = {repr(cases): cases for cases in drawn if cases}
        candidates = {
            key: (cases, [feature for case in cases for feature in foreseen(case, self.ground)], cost(cases))
            for key, cases in fresh.items()
            if key not in self._tried
        }
        chosen: list[list[Case]] = []
        planned: Counter[Feature] = Counter()

        def worth(key: str) -> float:
            _, features, price = candidates[key]
            # Faults also hide in what no feature describes, so chance keeps a say.
            return (self._coverage.novelty(features, planned) + self._random.random()) / math.sqrt(price)

        while candidates and sum(map(len, chosen)) < count:
            key = max(candidates, key=worth)
            cases, features, _ = candidates.pop(key)
            self._tried.add(key)
            planned.update(features)
            chosen.append(cases)
        return chosen

    def observe(self, seen: CaseOutcome) -> None:
        """Later stops and options are aimed at the outputs in which drafts went far, or went a new way."""
        self._overall.record(seen, self.ground)
        new = self._coverage.record(seen, self.ground)
        case, output, prompt_ids = seen.case, seen.result.speculative, seen.job.request.prompt_ids
        if traits.of_settings(case) or len(prompt_ids) > _LONGEST_SAMPLE_PROMPT:
            return
        sample = Sample.of(replace(case, id="", wave=0), prompt_ids, seen.usual_output)
        drafted_well = output.counters.accepted if output.counters else len(sample.copied)
        if len(sample.pieces) > 1 and (new or drafted_well):
            self._learnt = [*self._learnt, sample][-_MOST_SAMPLES:]

    def observe_drafts(self, counters: Counters | None) -> None:
        """For an engine that only counts in total."""
        self._overall.record_drafts(counters)

    def _traits(self, case: Case) -> frozenset[str]:
        return traits.of_request(case, len(case.prompt_ids or ()), self.ground.k, self.ground.boundaries)

    def _draw(self, count: int) -> list[list[Case]]:
        strategy = self._strategy(self.ground) if callable(self._strategy) else self._strategy
        # A scenario holds several cases.
        wanted = count if self.ground.batches else count * _DRAWN_FOR_EACH_CHOSEN
        try:
            examples: list[Any] = draw(strategy, wanted, str(self._random.random()))
        except HypothesisException as error:
            raise UsageError(f"The strategy gives no cases: {error}") from error
        scenarios = [list(item) if isinstance(item, list | tuple) else [item] for item in examples]
        if strays := [item for cases in scenarios for item in cases if not isinstance(item, Case)]:
            raise UsageError(f"A strategy must give a Case or a list of them, not {strays[0]!r}.")
        return scenarios
