"""The suite cases that a search starts from, cheap ones first."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from specparity.cases.case import Case
from specparity.cases.selection import Selected
from specparity.search.pace import Pace, cost, length

#: In tokens, prompt and output together. Longer cases wait until all shorter ones have run.
SHORT = 384


class SuiteQueue:
    def __init__(self, selected: Iterable[Selected], *, batches: bool) -> None:
        by_suite: dict[str | None, list[Case]] = defaultdict(list)
        long: list[Case] = []
        for item in selected:
            (long if length(item.case) > SHORT else by_suite[item.suite]).append(item.case)
        # A suite's waves belong together. Where nothing is batched, the suites take turns.
        ranked = [
            (turn, scenario)
            for cases in by_suite.values()
            for turn, scenario in enumerate([cases] if batches else sorted(([c] for c in cases), key=cost))
        ]
        ranked.sort(key=lambda pair: (pair[0], cost(pair[1]) / len(pair[1])))
        self._waiting = [scenario for _, scenario in ranked]
        self._waiting += sorted(([replace(case, wave=0)] for case in long), key=cost)
        #: The ids of the cases that have not run.
        self.untried = {case.id: None for scenario in self._waiting for case in scenario}

    def take(self, count: int, longest: int, pace: Pace, seconds: float) -> list[list[Case]]:
        """The next scenarios, of about `count` cases. One that would take over `seconds` is cut to fit."""
        taken: list[list[Case]] = []
        while self._waiting and sum(map(len, taken)) < count and length(self._waiting[0][0]) <= longest:
            if cases := fitting(self._waiting.pop(0), pace, seconds):
                taken.append(cases)
                seconds -= pace.seconds(cases)
        return taken


def fitting(cases: Sequence[Case], pace: Pace, seconds: float) -> list[Case]:
    """As many of a scenario's first cases as take that long."""
    ends = range(len(cases), 0, -1)
    return list(cases[: next((end for end in ends if pace.seconds(cases[:end]) <= seconds), 0)])
