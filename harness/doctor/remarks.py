"""What a check can say: that something is sound, that it could not look, or that something is wrong."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

#: Only an error fails. A note is normal for some healthy pairs, and a lead when acceptance is poor.
Severity = Literal["error", "warning", "note"]
_MOST_NAMES = 3


@dataclass(frozen=True)
class Problem:
    kind: str
    severity: Severity
    message: str
    #: What to do about it.
    advice: str


@dataclass(frozen=True)
class Checked:
    message: str


@dataclass(frozen=True)
class Unchecked:
    message: str
    #: Whether the drafter cannot pass without this check.
    decisive: bool = False


Remark = Problem | Checked | Unchecked
Remarks = Iterator[Remark]


def some(names: Collection[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(list(names)[:_MOST_NAMES]) + more
