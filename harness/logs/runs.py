"""What a log says of one run."""

import json
import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from specparity.backends import Counters
from specparity.judging.acceptance import Acceptance, is_trained, measure

# Neighbours are merged beyond this, so that memory is bounded. Half as many still measure a variance well.
_MOST_CLUSTERS = 128
# Engines' words for the methods that a spec can name; the first that fits counts.
_METHODS = {"mtp": "mtp", "nextn": "mtp", "eagle3": "eagle3", "ngram": "ngram"} | dict.fromkeys(
    ("draft_model", "draft-simple", "draft_target", "standalone"), "draft"
)


@dataclass
class Deployment:
    """What was served, as far as the log says."""

    model: str | None = None
    method: str | None = None
    drafter: str | None = None
    k: int | None = None
    #: The spec as a report of ours names it.
    label: str | None = None
    #: Steps between two of SGLang's lines. This is its default.
    log_interval: int = 40

    @property
    def trained(self) -> bool | None:
        known = is_trained(self.method)
        return True if known is None and self.drafter else known

    @property
    def spec(self) -> str | None:
        """As `--spec` takes it."""
        if self.label or not (self.method or self.drafter):
            return self.label
        drafter = None if self.drafter == self.model else self.drafter
        settings = {key: value for key, value in (("model", drafter), ("k", self.k)) if value}
        if self.method is None:
            return json.dumps(settings)
        name = self.method.lower()
        method = next((ours for word, ours in _METHODS.items() if word in name), name.removeprefix("draft-"))
        return f"{method}:{','.join(f'{key}={value}' for key, value in settings.items())}".removesuffix(":")


@dataclass(kw_only=True, eq=False)
class LogRun:
    source: str
    line: int
    format: str
    launch: Deployment
    #: False if the engine prints no totals. The clusters are then estimates, and only weigh the evidence.
    counted: bool = True
    #: False if the length of a draft is not known either, and so neither is the rate.
    rated: bool = True
    #: Figures that the engine gives better than the clusters do.
    rate: float | None = None
    mean_length: float | None = None
    per_position: tuple[float, ...] = ()
    notes: list[str] = field(default_factory=list)
    #: The newest request or interval, which a later line may still add to.
    latest: Counters | None = None
    _earlier: list[Counters] = field(default_factory=list)
    _added: int = 0
    _per_cluster: int = 1

    @property
    def clusters(self) -> list[Counters]:
        return _with_drafts([*self._earlier, self.latest] if self.latest else self._earlier)

    def add(self, counters: Counters) -> None:
        if counters.drafted:
            if self.latest:
                self._keep(self.latest)
            self.latest = counters

    def _keep(self, counters: Counters) -> None:
        if self._added % self._per_cluster:
            counters = _merged([self._earlier.pop(), counters])
        self._earlier.append(counters)
        self._added += 1
        if self._added == _MOST_CLUSTERS * self._per_cluster:
            self._earlier = [_merged(self._earlier[at : at + 2]) for at in range(0, _MOST_CLUSTERS, 2)]
            self._per_cluster *= 2

    def set_draft_length(self, length: float | None) -> None:
        """For a format that gives only the mean length. With None, the least that fits stands in."""
        self.rated = length is not None
        length = length or max((math.ceil(part.accepted / _steps(part)) for part in self.clusters), default=1)
        *self._earlier, self.latest = with_draft_length(self.clusters, max(length, 1))

    @cached_property
    def figures(self) -> Acceptance:
        """What verdicts rest on, estimates included. For when the whole source has been read."""
        return measure(self.clusters, self.launch.k)

    @property
    def shown(self) -> dict[str, Any]:
        """The figures that are known."""
        figures = self.figures
        length = 1.0 if figures.rate == 0 else figures.mean_length
        return {
            "drafted": figures.drafted if self.counted else None,
            "accepted": figures.accepted if self.counted else None,
            "rate": self.rate or figures.rate if self.rated else None,
            "interval": list(figures.interval) if self.rated and figures.interval else None,
            "mean_length": self.mean_length or length,
            "per_position": list(self.per_position or figures.per_position or ()) or None,
            "assumption": figures.assumption if self.rated else None,
        }


def from_figures(
    drafted: float, accepted: float, drafts: float | None, rates: tuple[float, ...] = ()
) -> Counters:
    """`rates` are the shares of all drafts that were kept as far as each position."""
    return Counters(
        drafted=round(drafted),
        accepted=round(accepted),
        drafts=max(round(drafts), 1) if drafts else None,
        accepted_per_position=tuple(round(rate * drafts) for rate in rates) if drafts else (),
    )


def from_length(length: float, steps: float) -> Counters:
    """What `drafted` should be is left to `LogRun.set_draft_length`."""
    return from_figures(max(steps, 1), steps * max(length - 1, 0), max(steps, 1))


def drafts_behind(accepted: float, mean_length: float | None) -> float | None:
    return accepted / (mean_length - 1) if accepted and mean_length and mean_length > 1 else None


def is_whole(rates: tuple[float, ...], draft_length: float, kept: float) -> bool:
    """Whether no position is missing. `kept` is the accepted tokens for each draft."""
    # Rates have two decimals at least.
    return len(rates) >= draft_length and abs(sum(rates) - kept) <= 0.005 * len(rates)


def with_draft_length(clusters: list[Counters], length: float) -> list[Counters]:
    return [replace(part, drafted=round(_steps(part) * length)) for part in clusters]


def growth(before: Counters | None, now: Counters) -> Counters | None:
    """Between two readings of cumulative counters. None if they fell, as they do only at a restart."""
    if before is None:
        return now
    drafted, accepted = now.drafted - before.drafted, now.accepted - before.accepted
    if min(drafted, accepted) < 0:
        return None
    positions = zip(now.accepted_per_position, before.accepted_per_position, strict=False)
    return Counters(
        drafted=drafted,
        accepted=accepted,
        drafts=max(now.drafts - (before.drafts or 0), 0) if now.drafts else None,
        accepted_per_position=tuple(max(new - old, 0) for new, old in positions),
    )


def _steps(part: Counters) -> int:
    return part.drafts or part.drafted


def _merged(parts: list[Counters]) -> Counters:
    total = Counters.total(_with_drafts(parts))
    assert total is not None
    unplaced = any(part.accepted and not part.accepted_per_position for part in parts)
    return replace(total, accepted_per_position=()) if unplaced else total


def _with_drafts(parts: list[Counters]) -> list[Counters]:
    """A line with nothing accepted does not tell its number of drafts. They are as long as the others'."""
    drafts = sum(part.drafts or 0 for part in parts)
    drafted = sum(part.drafted for part in parts if part.drafts)
    return [
        replace(part, drafts=math.ceil(part.drafted * drafts / drafted))
        if drafts and not part.drafts
        else part
        for part in parts
    ]
