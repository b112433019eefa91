"""What a run or a diff found. These classes are the Python API's answers, and `document` gives their JSON."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from specparity.backends import Choice, Generation
from specparity.backends.redaction import without_credentials
from specparity.cases.case import Case
from specparity.judging.verdicts import Outcome, Symptom, Verdict
from specparity.known_bugs.listing import KnownBug
from specparity.reporting.checks import Check
from specparity.reporting.coverage import merge_coverage
from specparity.reporting.decision import decide
from specparity.reporting.encoding import as_dict
from specparity.reporting.parser_evidence import ParserFault
from specparity.reporting.reproduction import Recurrence, Reproduction
from specparity.reporting.schema import (
    AcceptanceDoc,
    ChoiceDoc,
    CoverageDoc,
    DecisionDoc,
    FindingDoc,
    FindingKey,
    LayerDoc,
    NoiseDoc,
    OutputDoc,
    RecurrenceDoc,
    ReportDoc,
    ResultDoc,
    SearchDoc,
    SetupDoc,
    SpecDoc,
    SpeculativeDoc,
    recast,
)
from specparity.spool import deferred

SCHEMA = 1
EXIT_CODES = {Outcome.PASS: 0, Outcome.FAIL: 1, Outcome.INCONCLUSIVE: 3}
#: Most results are these. They have nothing to show token by token, which would multiply a report's size.
TEXT_ONLY_VERDICTS = (Verdict.IDENTICAL, Verdict.CONSISTENT)
_CANONICAL = json.JSONEncoder(sort_keys=True, default=str)


@dataclass(frozen=True, kw_only=True, slots=True)
class Result:
    """One case under one spec. A diff has neither."""

    case: Case | None
    spec: str | None
    verdict: Verdict
    #: What the verdict counts as in this run.
    outcome: Outcome
    message: str
    symptoms: tuple[Symptom, ...]
    #: An index into the output: of a token if both sides have ids, else of a character.
    first_divergence: int | None
    #: The first token beyond the noise. After a harmless tie it is later than the first divergence.
    first_wrong: int | None
    regret: float | None
    #: The plain engine's best choices at `first_wrong`, or else at the first divergence.
    top_choices: tuple[Choice, ...]
    #: Of each speculative token, as far as they were scored. None where it is infinite or not known exactly.
    regrets: tuple[float | None, ...] = ()
    #: What rounding explains, at the token that `regret` is of.
    tolerance: float | None = None
    #: Empty for a side that gave no output.
    plain: Generation
    speculative: Generation
    #: The engine's traceback or last log lines, after a crash or a hang.
    log: str = ""
    #: Set where a report covers several models.
    model: str | None = None
    #: Set for a failure whose requests were sent again.
    recurrence: Recurrence | None = None
    #: Set for a failure that matches an entry on the list of known engine bugs.
    known_bug: KnownBug | None = None
    #: Whether it is such a failure, and --allow-known-bugs keeps it from failing the run.
    allowed: bool = False
    #: Tells causes apart within one verdict: a rule's name, or an error without its numbers.
    _cause: str = field(default="", repr=False)
    #: Whether the verdict rests on other cases' results too.
    _pooled: bool = field(default=False, repr=False)

    def document(self, *, to_write: bool = False) -> ResultDoc:
        counters = self.speculative.counters
        by_token = self.verdict not in TEXT_ONLY_VERDICTS
        regrets = [regret and float(f"{regret:.4g}") for regret in self.regrets] if by_token else None
        return ResultDoc(
            case=self.case.id if self.case else None,
            case_digest=case_digest(self.case) if self.case else None,
            spec=self.spec,
            model=self.model,
            verdict=self.verdict,
            outcome=self.outcome,
            message=self.message,
            symptoms=self.symptoms,
            first_divergence=self.first_divergence,
            first_wrong=self.first_wrong,
            regret=self.regret,
            tolerance=self.tolerance,
            top_choices=tuple(
                ChoiceDoc(token_id=choice.token_id, text=choice.piece, logprob=choice.logprob)
                for choice in self.top_choices
                if math.isfinite(choice.logprob)
            ),
            plain=OutputDoc(**_output(self.plain, by_token, to_write)),
            speculative=SpeculativeDoc(
                **_output(self.speculative, by_token, to_write),
                regrets=regrets or None,
                drafted=counters.drafted if counters else None,
                accepted=counters.accepted if counters else None,
            ),
            log=self.log or None,
            recurrence=RecurrenceDoc(**self.recurrence._asdict()) if self.recurrence else None,
        )

    def to_dict(self) -> dict[str, Any]:
        return as_dict(self.document())


def shown_case(case: Case) -> Case:
    """Fit to be written down: it has lost its credentials, and nothing else."""
    return replace(case, options=without_credentials(case.options)) if case.options else case


def case_digest(case: Case) -> str:
    """The same for the same request, whatever its id, its file and its wave."""
    request = {key: value for key, value in shown_case(case).to_dict().items() if key not in ("id", "wave")}
    return hashlib.sha256(_CANONICAL.encode(request).encode()).hexdigest()[:16]


def _output(output: Generation, by_token: bool, to_write: bool) -> dict[str, Any]:
    part = deferred if to_write and not by_token else getattr
    return {
        "token_ids": part(output, "token_ids"),
        "text": part(output, "text"),
        "pieces": output.pieces if by_token else None,
        "finish_reason": output.finish_reason,
    }


@dataclass(frozen=True, kw_only=True)
class Finding:
    """The failing results that share one cause, or a check of a whole spec that failed."""

    kind: str
    message: str
    symptoms: tuple[Symptom, ...]
    spec: str | None
    #: The smallest case first. Empty for a check.
    results: tuple[Result, ...]
    #: The smallest failing case, or a check's most telling one.
    case: Case | None
    #: Reruns it.
    command: str | None
    #: With `kind`, what tells it from other findings. It holds no prompt, and stays the same across runs.
    cause: str = ""
    #: Set where a report covers several models.
    model: str | None = None
    #: After shrinking: the settings without which the failure goes away.
    needs: tuple[str, ...] = ()
    #: Evidence toward the cause, and the kind of fault that it points to, if any.
    clues: tuple[str, ...] = ()
    family: str | None = None
    #: Where it arises, as far as that is clear. `where` says so in a line, with the evidence.
    stage: str | None = None
    layer: LayerDoc | None = None
    where: str | None = None
    #: Set if it showed only when near-ties were run again in that dtype.
    rerun_dtype: str | None = None
    #: As in each of its results.
    known_bug: KnownBug | None = None
    allowed: bool = False
    notes: tuple[str, ...] = ()
    bundle: Path | None = None
    _reproduction: Reproduction | None = field(default=None, repr=False, compare=False)
    _parser_fault: ParserFault | None = field(default=None, repr=False, compare=False)

    @property
    def key(self) -> FindingKey:
        return self.kind, self.cause

    def document(self) -> FindingDoc:
        return recast(
            FindingDoc,
            vars(self),
            case=self.case and shown_case(self.case).to_dict(),
            cases=[result.case.id for result in self.results if result.case],
            min_acceptance=self._reproduction and self._reproduction.min_acceptance,
            bundle=self.bundle and str(self.bundle),
        )

    def to_dict(self) -> dict[str, Any]:
        return as_dict(self.document())


@dataclass(frozen=True, kw_only=True)
class SpecSummary:
    spec: str
    outcome: Outcome
    drafted: int | None
    accepted: int | None
    #: Why speculation is unproven, or what was left untested.
    notes: tuple[str, ...]
    checks: tuple[Check, ...] = ()
    #: Set where a report covers several models.
    model: str | None = None

    @property
    def coverage(self) -> CoverageDoc | None:
        return next((CoverageDoc(**check.figures) for check in self.checks if check.name == "coverage"), None)

    def document(self) -> SpecDoc:
        figures = {check.name: check.figures for check in self.checks}
        acceptance = recast(AcceptanceDoc, figures["acceptance"]) if "acceptance" in figures else None
        return recast(SpecDoc, vars(self) | figures, acceptance=acceptance, coverage=self.coverage)

    def to_dict(self) -> dict[str, Any]:
        return as_dict(self.document())


@dataclass(frozen=True, kw_only=True)
class Report:
    """`str(report)` is what the terminal shows."""

    outcome: Outcome
    results: tuple[Result, ...]
    findings: tuple[Finding, ...]
    specs: tuple[SpecSummary, ...] = ()
    #: What ran: the model, the engine, and the settings that it really used.
    setup: Mapping[str, Any] = field(default_factory=dict)
    #: `measured`, `tokens` and `tolerance`, if any outputs diverged.
    noise: Mapping[str, Any] | None = None
    notes: tuple[str, ...] = ()
    #: What `fuzz` or `shrink` spent and covered.
    search: Mapping[str, Any] | None = None

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.outcome]

    @property
    def coverage(self) -> CoverageDoc | None:
        """`tested` and `not_tested`. A search has its own account, in `search`."""
        return None if self.search else merge_coverage((s.spec, s.coverage) for s in self.specs)

    @property
    def decisions(self) -> list[DecisionDoc]:
        """For each model, its specs side by side. A search's cases are no workload to choose by."""
        by_model: dict[str | None, dict[str, SpecDoc]] = {}
        for summary in () if self.search else self.specs:
            by_model.setdefault(summary.model, {})[summary.spec] = summary.document()
        flawed = {(finding.model, finding.spec) for finding in self.findings}
        flawed |= {(result.model, result.spec) for finding in self.findings for result in finding.results}
        backend = self.setup.get("backend", "")
        return [
            decide(model, specs, [name for name in specs if (model, name) in flawed], backend)
            for model, specs in by_model.items()
        ]

    def document(self, *, to_write: bool = False) -> ReportDoc:
        """One that is only `to_write` leaves a large run's outputs on disk."""
        return ReportDoc(
            outcome=self.outcome,
            setup=recast(SetupDoc, self.setup) if self.setup else None,
            noise=recast(NoiseDoc, self.noise) if self.noise else None,
            notes=self.notes,
            search=recast(SearchDoc, self.search) if self.search else None,
            coverage=self.coverage,
            specs=[summary.document() for summary in self.specs],
            decisions=self.decisions,
            results=[result.document(to_write=to_write) for result in self.results],
            findings=[finding.document() for finding in self.findings],
        )

    def to_dict(self) -> dict[str, Any]:
        return as_dict(self.document())

    def __str__(self) -> str:
        from specparity.reporting.terminal import render_report

        return render_report(self).plain
