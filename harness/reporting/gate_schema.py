"""What a gate's report has beyond a run's."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import UNSET, UnsetType, field, structs

from specparity.judging.verdicts import Outcome
from specparity.reporting.schema import (
    AcceptanceDoc,
    Count,
    Doc,
    Drafts,
    Figures,
    FindingDoc,
    Keyed,
    NoiseDoc,
    ReportDoc,
    ResultDoc,
    SearchDoc,
    SetupDoc,
    SpecDoc,
    release_name,
)

StepKind = Literal["cases", "fuzz", "bundle", "parsers"]
GapKind = Literal["refused", "skipped", "inconclusive", "acceptance", "error", "unfinished"]
FindingStatus = Literal["new", "known", "waived"]


class Coordinates(Doc, frozen=True, kw_only=True):
    engine: str | None
    backend: str
    model: str | None = None
    dtype: str | None = None
    options: str | None = None
    bundle: str | None = None

    @property
    def on_any_engine(self) -> "Coordinates":
        return structs.replace(self, engine=None)

    def place(self) -> dict[str, list[str | None]]:
        return {axis: [name] for axis, name in structs.asdict(self).items()}

    def __str__(self) -> str:
        names = (self.engine, self.model, self.dtype, self.options, self.bundle and f"bundle {self.bundle}")
        return " / ".join(filter(None, names))


class Gap(Doc, frozen=True):
    """What a spec could not tell."""

    what: GapKind
    message: str
    allowed: bool = False


class BaselineDrafts(Drafts, frozen=True, kw_only=True):
    engine_version: str | None = None
    engine_commit: str | None = None
    acceptance: AcceptanceDoc | None = None

    @property
    def release(self) -> str:
        return release_name(self.engine_version, self.engine_commit)


class ComparisonDoc(Doc, frozen=True, kw_only=True):
    """Of the acceptance rate with the baseline's."""

    outcome: Outcome
    message: str
    difference: float | None = None
    interval: tuple[float, float] | None = None
    data_factor: float | None = None
    notes: Sequence[str] = ()


class GateSpec(SpecDoc, frozen=True, kw_only=True):
    """Its outcome is the gate's: only a new finding fails it."""

    model: str | UnsetType | None = UNSET  # type: ignore[assignment]
    acceptance: AcceptanceDoc | None
    name: str
    suites: Sequence[str]
    max_tokens: Count | None
    min_acceptance: float | None
    noise: NoiseDoc | None
    search: SearchDoc | None
    baseline: BaselineDrafts | None
    comparison: ComparisonDoc | None
    gaps: Sequence[Gap]


class CellDoc(Doc, frozen=True, kw_only=True):
    id: str
    coordinates: Coordinates
    outcome: Outcome
    setup: SetupDoc | None = None
    baseline_cell: str | None = None
    notes: Sequence[str] = ()
    specs: Sequence[GateSpec]


class GateResult(ResultDoc, frozen=True, kw_only=True):
    cell: str
    source: StepKind


class WaiverDoc(Doc, frozen=True, kw_only=True):
    reason: str
    expires: str | None = None


class StaleWaiver(WaiverDoc, frozen=True, kw_only=True):
    key: str
    match: Figures = field(default_factory=dict)
    why: Literal["unmatched", "expired"]


class GateFinding(FindingDoc, frozen=True, kw_only=True):
    """spread has those of its cases that passed in the baseline, if the baseline has the finding."""

    cell: str
    source: StepKind
    identity: str
    status: FindingStatus
    waiver: WaiverDoc | None = None
    excerpt: str | None = None
    spread: Sequence[str] = ()


class FoundWith(Doc, frozen=True, kw_only=True, omit_defaults=True):
    """The settings under which a finding last showed, as far as they are known."""

    max_tokens: Count | UnsetType | None = UNSET
    min_acceptance: float | UnsetType | None = UNSET
    rerun_dtype: str | None = None
    cases: Sequence[str] | None = None


class EarlierFinding(Keyed, frozen=True, kw_only=True):
    """A finding of the baseline."""

    cell: str = ""
    identity: str = ""
    found_with: FoundWith = FoundWith()


class UncheckedFinding(EarlierFinding, frozen=True, kw_only=True):
    """A finding of the baseline that did not show, and is not shown to be gone."""

    why: str


class GateDoc(Doc, frozen=True, kw_only=True):
    """part is such as 'shard 1/4', or null for the whole gate."""

    file: str
    baseline: str | None = None
    part: str | None = None
    summary: str


class GateReport(ReportDoc, frozen=True, kw_only=True):
    """What gate and merge print. Each cell has its own setup and specs."""

    results: Sequence[GateResult]
    findings: Sequence[GateFinding]
    cells: Sequence[CellDoc]
    fixed: Sequence[EarlierFinding] = ()
    unchecked: Sequence[UncheckedFinding] = ()
    stale_waivers: Sequence[StaleWaiver] = ()
    gate: GateDoc


def report_type(document: object) -> type[ReportDoc]:
    return GateReport if isinstance(document, Mapping) and "cells" in document else ReportDoc
