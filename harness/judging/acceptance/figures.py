"""The acceptance of one run, from its counters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from specparity.backends import Counters
from specparity.judging.acceptance.intervals import ASSUMED_CORRELATION, TAIL, Interval, share_interval

# For counts that tell neither k nor the number of drafts. Users' settings are mostly from 2 to 8.
_ASSUMED_K = 5


@dataclass(frozen=True, kw_only=True)
class Acceptance:
    """A figure that cannot be known is None."""

    drafted: int
    accepted: int
    #: Tokens in a draft, on average.
    draft_length: float | None = None
    rate: float | None = None
    interval: Interval | None = None
    #: Tokens for each verification of a draft, the target's own included.
    mean_length: float | None = None
    mean_length_interval: Interval | None = None
    #: The share of drafts that were kept as far as each position.
    per_position: tuple[float, ...] | None = None
    per_position_intervals: tuple[Interval, ...] | None = None
    #: What the interval assumes, where the correlation could not be measured.
    assumption: str | None = None
    #: Those in which something was drafted.
    clusters: tuple[Counters, ...] = ()

    @property
    def likely_length(self) -> float:
        return self.draft_length or _ASSUMED_K

    def to_dict(self) -> dict[str, Any]:
        hidden = ("clusters", "draft_length")
        return {name: _listed(value) for name, value in vars(self).items() if name not in hidden}

    def __str__(self) -> str:
        if self.rate is None or self.interval is None:
            return "nothing drafted"
        text = f"{self.rate:.1%} (95% interval {self.interval[0]:.1%} to {self.interval[1]:.1%})"
        if self.mean_length is not None:
            text += f", mean accepted length {self.mean_length:.2f}"
        return text


def measure(clusters: Sequence[Counters], k: int | None = None) -> Acceptance:
    """`clusters` are requests, waves or log intervals; aggregate counts are a single one.

    `k` stands in for the number of drafts where the counters lack it.
    """
    used = tuple(cluster for cluster in clusters if cluster.drafted > 0)
    total = Counters.total(used)
    if total is None:
        return Acceptance(drafted=0, accepted=0)
    length = total.drafted / total.drafts if total.drafts else k
    interval, assumed = rate_interval(used, length or _ASSUMED_K)
    drafts = [cluster.drafts or cluster.drafted / length for cluster in used] if length else []
    mean_length, mean_length_interval = _mean_length(used, drafts) if drafts else (None, None)
    positions = _per_position(used, drafts) if drafts else []
    return Acceptance(
        drafted=total.drafted,
        accepted=total.accepted,
        draft_length=length,
        rate=total.accepted / total.drafted,
        interval=interval,
        mean_length=mean_length,
        mean_length_interval=mean_length_interval,
        per_position=tuple(share for share, _ in positions) or None,
        per_position_intervals=tuple(bounds for _, bounds in positions) or None,
        assumption=_assumption(length) if assumed else None,
        clusters=used,
    )


def rate_interval(clusters: Sequence[Counters], length: float, tail: float = TAIL) -> tuple[Interval, bool]:
    return share_interval([(cluster.accepted, cluster.drafted) for cluster in clusters], length, tail)


def accepted_at(cluster: Counters, place: int) -> int:
    return sum(cluster.accepted_per_position[place : place + 1])


def _mean_length(clusters: Sequence[Counters], drafts: Sequence[float]) -> tuple[float, Interval]:
    pairs = list(zip(clusters, drafts, strict=True))
    longest = max(
        max(math.ceil(cluster.drafted / count), len(cluster.accepted_per_position))
        for cluster, count in pairs
    )
    (low, high), _ = share_interval(
        [(cluster.accepted, count * longest) for cluster, count in pairs], longest
    )
    mean = sum(cluster.accepted for cluster in clusters) / sum(drafts)
    return 1 + mean, (1 + low * longest, 1 + high * longest)


def _per_position(clusters: Sequence[Counters], drafts: Sequence[float]) -> list[tuple[float, Interval]]:
    if any(cluster.accepted and not cluster.accepted_per_position for cluster in clusters):
        return []
    positions = []
    for place in range(max(len(cluster.accepted_per_position) for cluster in clusters)):
        rows = [(accepted_at(cluster, place), count) for cluster, count in zip(clusters, drafts, strict=True)]
        positions.append((sum(hits for hits, _ in rows) / sum(drafts), share_interval(rows, 1)[0]))
    return positions


def _assumption(length: float | None) -> str:
    drafts = "a draft" if length else f"a draft (taken to be {_ASSUMED_K} tokens long)"
    return (
        "These counts cannot show how much requests differ. The interval assumes that a rejection ends "
        f"{drafts}, and that the rate varies {ASSUMED_CORRELATION:g} times as much (in variance) as if "
        "drafts were independent."
    )


def _listed(value: object) -> object:
    return [_listed(item) for item in value] if isinstance(value, tuple) else value
