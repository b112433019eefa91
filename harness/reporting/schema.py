"""A report as it is stored and printed. The JSON Schema comes from these types, and they check what we read.

A default is for reading. Every key is written, unless its class omits defaults.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from specparity.judging.verdicts import Outcome, Symptom, Verdict
from specparity.known_bugs.listing import KnownBug

Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Figures = Mapping[str, Any]
#: The kind and the cause.
FindingKey = tuple[str, str]
_Interval = tuple[float, float]
_Doc = TypeVar("_Doc", bound=msgspec.Struct)


class Doc(msgspec.Struct, frozen=True, kw_only=True):
    pass


class SetupDoc(Doc, frozen=True, kw_only=True):
    """What ran, with the settings that the engine really used."""

    backend: str
    engine_version: str | None = None
    engine_commit: str | None = None
    model: str | None = None
    dtype: str | None = None
    device: str | None = None
    settings: Figures
    env: Figures = {}
    engine_starts: Count | None = None
    cached_cases: Count | None = None

    @property
    def release(self) -> str:
        return release_name(self.engine_version, self.engine_commit)


def release_name(version: str | None, commit: str | None) -> str:
    return f"{version or ''} (commit {commit})".lstrip() if commit else version or ""


class NoiseDoc(Doc, frozen=True, kw_only=True):
    """The largest regret of the plain side's own tokens, and what rounding is taken to explain. In nats."""

    measured: float | None
    tokens: Count | None
    tolerance: float


class SearchDoc(Doc, frozen=True, kw_only=True):
    """What fuzz or shrink spent and covered."""

    seed: int | None = None
    seconds: float = 0
    requests: Count = 0
    engine_starts: Count = 0
    cases: Count = 0
    verdicts: Mapping[str, Count] = {}
    covered: Mapping[str, Sequence[str]] = {}


class AcceptanceDoc(Doc, frozen=True, kw_only=True):
    """per_position is the share of drafts that were kept as far as each position."""

    rate: float | None = None
    interval: _Interval | None = None
    mean_length: float | None = None
    mean_length_interval: _Interval | None = None
    per_position: Sequence[float] | None = None
    per_position_intervals: Sequence[_Interval] | None = None
    assumption: str | None = None
    speedup: float | None = None
    speedup_interval: _Interval | None = None
    speedup_includes_warm_up: bool | None = None


class UntestedDoc(Doc, frozen=True, kw_only=True):
    """flag is what would reach the trigger, if anything would. specs is empty if no spec has met it."""

    trigger: str
    reason: str
    flag: str | None
    specs: tuple[str, ...] = ()


class CoverageDoc(Doc, frozen=True, kw_only=True):
    """The conditions that bugs need. One is tested if a case that got a verdict has met it, with drafts."""

    tested: Sequence[str]
    not_tested: Sequence[UntestedDoc]


class Drafts(Doc, frozen=True, kw_only=True):
    drafted: Count | None
    accepted: Count | None

    @property
    def rate(self) -> float | None:
        return self.accepted / self.drafted if self.drafted and self.accepted is not None else None


class SpecDoc(Drafts, frozen=True, kw_only=True, omit_defaults=True):
    """The figures of a check are there only if the check was made."""

    spec: str
    model: str | None
    outcome: Outcome
    notes: Sequence[str]
    acceptance: AcceptanceDoc | None = None
    sampling: Figures | None = None
    sensitivity: Figures | None = None
    logprob_drift: Figures | None = None
    small_regrets: Figures | None = None
    coverage: CoverageDoc | None = None


class DecisionRow(Doc, frozen=True, kw_only=True):
    spec: str
    outcome: Outcome
    acceptance: float | None = None
    mean_length: float | None = None
    speedup: float | None = None
    speedup_interval: _Interval | None = None


class DecisionDoc(Doc, frozen=True, kw_only=True):
    """One model's specs. With no best, data_factor is how many times the cases it would take to name one."""

    model: str | None = None
    rows: Sequence[DecisionRow]
    best: str | None = None
    data_factor: float | None = None
    message: str
    caveat: str | None = None


class ChoiceDoc(Doc, frozen=True, kw_only=True):
    token_id: int
    text: str
    logprob: float


class OutputDoc(Doc, frozen=True, kw_only=True):
    """The output alone, with the EOS or stop id that ended it. pieces is the text that each token adds."""

    token_ids: Sequence[int] | None
    text: str | None
    pieces: Sequence[str] | None = None
    finish_reason: str | None = None

    @property
    def exists(self) -> bool:
        return self.token_ids is not None or self.text is not None


class SpeculativeDoc(OutputDoc, frozen=True, kw_only=True):
    """There is a regret for each token that was scored."""

    regrets: Sequence[float | None] | None = None
    drafted: Count | None
    accepted: Count | None


class RecurrenceDoc(Doc, frozen=True, kw_only=True):
    """How often a failure came again when its requests were sent again."""

    tries: Count
    failures: Count


class ResultDoc(Doc, frozen=True, kw_only=True):
    """One case under one spec. Positions count tokens if both sides have ids, and else characters."""

    case: str | None
    case_digest: str | None = None
    spec: str | None
    model: str | None = None
    verdict: Verdict
    outcome: Outcome
    message: str = ""
    symptoms: Sequence[Symptom]
    first_divergence: Count | None
    first_wrong: Count | None = None
    regret: float | None
    tolerance: float | None = None
    top_choices: Sequence[ChoiceDoc] = ()
    plain: OutputDoc
    speculative: SpeculativeDoc
    log: str | None = None
    recurrence: RecurrenceDoc | None = None


class Keyed(Doc, frozen=True, kw_only=True):
    kind: str
    cause: str = ""
    symptoms: Sequence[Symptom] = ()
    message: str
    spec: str | None = None
    case: Figures | None = None
    cases: Sequence[str] = ()

    @property
    def key(self) -> FindingKey:
        """What tells a finding from the others of its spec, in this run and in any other."""
        return self.kind, self.cause


class LayerDoc(Doc, frozen=True, kw_only=True):
    """The first layer whose states differ from plain decoding's, and the class of the module in it."""

    index: Count
    module: str


class FindingDoc(Keyed, frozen=True, kw_only=True):
    """kind is a verdict or the name of a check. case is the smallest, as a line of a case file."""

    model: str | None = None
    command: str | None = None
    needs: Sequence[str] = ()
    clues: Sequence[str] = ()
    family: str | None = None
    stage: str | None = None
    layer: LayerDoc | None = None
    where: str | None = None
    rerun_dtype: str | None = None
    known_bug: KnownBug | None = None
    allowed: bool = False
    min_acceptance: float | None = None
    notes: Sequence[str] = ()
    bundle: str | None = None


class ReportDoc(Doc, frozen=True, kw_only=True):
    """What run, fuzz, shrink, replay and diff print. A search lists only the first results of a verdict."""

    schema: Literal[1] = 1
    outcome: Outcome
    setup: SetupDoc | None = None
    noise: NoiseDoc | None = None
    notes: Sequence[str] = ()
    search: SearchDoc | None = None
    coverage: CoverageDoc | None = None
    specs: Sequence[SpecDoc] = ()
    decisions: Sequence[DecisionDoc] = ()
    results: Sequence[ResultDoc]
    findings: Sequence[FindingDoc]


class ErrorDoc(Doc, frozen=True, kw_only=True):
    """Why a command ended with no results."""

    schema: Literal[1]
    error: str


def recast(kind: type[_Doc], source: msgspec.Struct | Figures, /, **changes: object) -> _Doc:
    """One of `kind`, with what `source` has for its fields. Nothing is copied or checked."""
    values = msgspec.structs.asdict(source) if isinstance(source, msgspec.Struct) else source
    return kind(**{name: values[name] for name in kind.__struct_fields__ if name in values} | changes)
