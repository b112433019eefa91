"""What a step leaves in the journal."""

from collections.abc import Iterator, Mapping, Sequence

from specparity.backends import Counters
from specparity.gate.cells import GateStep
from specparity.gate.matrix import digest
from specparity.judging.outcomes import why_unproven
from specparity.judging.verdicts import Outcome, Verdict
from specparity.reporting.assembly import volume_of
from specparity.reporting.gate_schema import Gap, GapKind
from specparity.reporting.parser_evidence import PARSERS
from specparity.reporting.report import Report, Result, shown_case
from specparity.reporting.schema import Doc, FindingDoc, ReportDoc, ResultDoc
from specparity.reporting.wording import listed

#: The verdicts of a failure that gave no output.
NO_OUTPUT = (Verdict.CRASH, Verdict.HANG, Verdict.REFUSED)


class Origin(Doc, frozen=True, kw_only=True):
    """The run of a gate that made a record."""

    #: A digest of the gate file's path.
    gate: str
    candidate: str | None
    #: When the run began and when the step ended, in seconds since the epoch.
    began: float
    ended: float
    #: How many builds its folder has seen for the step. A server counts as another one each time.
    generation: int


class Record(Doc, frozen=True, kw_only=True):
    key: str
    #: Of the engine, the weights and the machine. Empty where it cannot be known, as for a server.
    build: str = ""
    #: Of the engine's code alone. It is the same on every machine.
    code: str | None = None
    origin: Origin | None = None
    #: The interpreter, if the gate named one.
    python: str | None = None
    #: The interpreter as the gate spelt it. A step that failed to start has this too.
    named_python: str | None = None
    #: A finding's `bundle` is relative to the gate's --out.
    report: ReportDoc | None = None
    gaps: Sequence[Gap] = ()
    #: A digest of each case, by its id.
    cases: Mapping[str, str] = {}
    #: The outcome of each check of the whole spec, and the ids of the cases that it covered.
    checks: Mapping[str, Outcome] = {}
    covered: Mapping[str, Sequence[str]] = {}
    #: The ids of the cases whose failure depends on a random draw, or on other cases.
    by_chance: Sequence[str] = ()

    @property
    def is_final(self) -> bool:
        """False if a rerun should try again."""
        return not any(gap.what in ("error", "unfinished") for gap in self.gaps)

    @property
    def has_speculated(self) -> bool:
        """Whether any step had several tokens. Parsers get such steps with no drafter."""
        return self.report is not None and any(s.accepted or s.spec == PARSERS for s in self.report.specs)

    @property
    def engine_version(self) -> str | None:
        return self.report.setup.release if self.report and self.report.setup else None

    @property
    def results(self) -> Sequence[ResultDoc]:
        return self.report.results if self.report else ()

    @property
    def findings(self) -> Sequence[FindingDoc]:
        return self.report.findings if self.report else ()


def gap_record(step: GateStep, what: GapKind, message: str) -> Record:
    return Record(key=step.key, gaps=[Gap(what, message)])


def make_record(step: GateStep, report: Report, cut_short: Gap | None = None) -> Record:
    checks = [check for spec in report.specs for check in spec.checks]
    cases = (result.case for result in report.results if result.case)
    return Record(
        key=step.key,
        report=report.document(),
        gaps=[cut_short] if cut_short else list(_gaps(step, report)),
        cases={case.id: digest(shown_case(case).to_dict()) for case in cases},
        checks={check.name: check.outcome for check in checks},
        covered={check.name: check.cases for check in checks},
        by_chance=[result.case.id for result in report.results if result.case and fails_by_chance(result)],
    )


def fails_by_chance(result: Result) -> bool:
    """Sending such a case again repeats its draw, and so does not show that the failure is steady."""
    sampled = bool(result.case and result.case.temperature) and result.verdict is Verdict.WRONG_TOKEN
    return result.outcome is Outcome.FAIL and (sampled or result._pooled)


def _gaps(step: GateStep, report: Report) -> Iterator[Gap]:
    results = report.results
    if results and all(result.outcome is Outcome.SKIPPED for result in results) and not report.findings:
        yield Gap("refused", results[0].message)
        return
    # A failure hides doubt in a run's outcome. Here the failure may be known, and then the doubt decides.
    gaps = list(_doubts(report)) if step.source in ("cases", "parsers") else []
    yield from gaps
    if not gaps and report.outcome is Outcome.INCONCLUSIVE:
        notes = [*report.notes, *(note for spec in report.specs for note in spec.notes)]
        yield Gap("inconclusive", " ".join(notes) or "Nothing was judged.")


def _doubts(report: Report) -> Iterator[Gap]:
    if unsure := [result for result in report.results if result.outcome is Outcome.INCONCLUSIVE]:
        names = listed([result.case.id for result in unsure if result.case], 1)
        yield Gap("inconclusive", f"{unsure[0].verdict} in {names}: {unsure[0].message}")
    for spec in (spec for spec in report.specs if spec.spec != PARSERS):
        for check in spec.checks:
            if check.outcome is Outcome.INCONCLUSIVE:
                yield Gap("acceptance" if check.name == "acceptance" else "inconclusive", check.message)
        counts = None if spec.drafted is None else Counters(drafted=spec.drafted, accepted=spec.accepted or 0)
        passed = any(result.outcome is Outcome.PASS for result in report.results)
        if passed and (why := why_unproven(counts, volume_of(report.results))):
            yield Gap("inconclusive", why)
