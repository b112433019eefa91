"""Takes examples from a Hypothesis strategy.

Hypothesis draws, and we run: its own loop takes one example at a time, stops at a flaky verdict and ends
with the first bug, none of which suits an engine.
"""

from typing import TypeVar

import hypothesis
from hypothesis import strategies as st

_Example = TypeVar("_Example")


def draw(strategy: st.SearchStrategy[_Example], count: int, seed: str) -> list[_Example]:
    examples: list[_Example] = []

    # All are set, so that the profile that Hypothesis picks under CI changes nothing.
    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        derandomize=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(strategy)
    def collect(example: _Example) -> None:
        examples.append(example)

    collect()
    return examples
