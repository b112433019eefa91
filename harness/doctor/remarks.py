"""What a check can say: that something is sound, that it could not look, or that something is wrong."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

#: Only an error fails. A note is normal for some healthy pairs, and a lead when acceptance is poor.
Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Problem:
    kind: str
    severity: Severity
    message: str
    #: What to do about it.
    advice: str


@dataclass(frozen=True)
class ReadAs:
    """What a checkpoint was taken for."""

    message: str


@dataclass(frozen=True)
class Checked:
    message: str


@dataclass(frozen=True)
class Unchecked:
    message: str
    #: Whether the drafter cannot pass without this check.
    decisive: bool = False


Remark = Problem | ReadAs | Checked | Unchecked
Remarks = Iterator[Remark]
