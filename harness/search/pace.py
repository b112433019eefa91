"""Predicts how long scenarios take, from how long the earlier ones took."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from specparity.cases.case import Case
from specparity.options import DEFAULT_MAX_TOKENS

_CHARACTERS_IN_A_TOKEN = 3
# At this length, attention costs a prefill as much as all else does.
_ATTENTION_DOUBLES = 4096
# In output tokens, so that a one-token request does not look free.
_OVERHEAD = 8
_FITTING_ROUNDS = 50


class Work(NamedTuple):
    prompt_tokens: float
    output_tokens: float
    #: A wave takes as many as its longest output has tokens.
    steps: float


# What each costs against the others until they are measured: a CPU's figures, since a GPU is faster at all.
_USUAL_PRICES = Work(0.1, 0.3, 0.7)


def prompt_length(case: Case) -> int:
    return len(case.prompt_ids or ()) or len(str(case.prompt or case.messages)) // _CHARACTERS_IN_A_TOKEN


def length(case: Case) -> int:
    return prompt_length(case) + _budget(case)


def cost(cases: Sequence[Case]) -> float:
    """In the tokens of one request that is decoded alone. It does not depend on the clock."""
    return _price(_work([cases]), _USUAL_PRICES)


class Pace:
    def __init__(self) -> None:
        self._seen: list[tuple[Work, float]] = []
        self._prices: Work | None = None

    def seconds(self, cases: Sequence[Case]) -> float:
        """For one scenario. Zero until something has been measured."""
        return _price(_work([cases]), self._prices) if self._prices else 0.0

    def learn(self, scenarios: Sequence[Sequence[Case]], seconds: float) -> None:
        """Fits a price to each kind of work, by multiplicative updates, which keep every price positive."""
        self._seen.append((_work(scenarios), max(seconds, 1e-3)))
        prices, totals = _USUAL_PRICES, _total(work for work, _ in self._seen)
        for _ in range(_FITTING_ROUNDS):
            errors = [(work, took / _price(work, prices)) for work, took in self._seen]
            due = _total(Work(*(amount * error for amount in work)) for work, error in errors)
            prices = Work(
                *(p * own / (total or 1) for p, own, total in zip(prices, due, totals, strict=True))
            )
        self._prices = prices


def _work(scenarios: Sequence[Sequence[Case]]) -> Work:
    steps: dict[tuple[int, int], int] = defaultdict(int)
    prompts = outputs = 0.0
    for number, cases in enumerate(scenarios):
        for case in cases:
            prompts += prompt_length(case) * (1 + prompt_length(case) / _ATTENTION_DOUBLES)
            outputs += case.n * _budget(case) + _OVERHEAD
            steps[number, case.wave] = max(steps[number, case.wave], _budget(case) + _OVERHEAD)
    return Work(prompts, outputs, sum(steps.values()))


def _budget(case: Case) -> int:
    return case.max_tokens or DEFAULT_MAX_TOKENS


def _total(works: Iterable[Work]) -> Work:
    return Work(*map(sum, zip(*works, strict=True)))


def _price(work: Work, prices: Work) -> float:
    return sum(amount * price for amount, price in zip(work, prices, strict=True))
