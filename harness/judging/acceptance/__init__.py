"""Acceptance rates, their intervals, and what they say."""

from specparity.judging.acceptance.comparison import (
    DEFAULT_MARGIN,
    Comparison,
    compare_paired,
    compare_unpaired,
)
from specparity.judging.acceptance.figures import Acceptance, measure
from specparity.judging.acceptance.health import Ruling, is_poor, is_trained, judge_drafter, judge_floor

__all__ = [
    "DEFAULT_MARGIN",
    "Acceptance",
    "Comparison",
    "Ruling",
    "compare_paired",
    "compare_unpaired",
    "is_poor",
    "is_trained",
    "judge_drafter",
    "judge_floor",
    "measure",
]
