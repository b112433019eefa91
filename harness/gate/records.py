"""What a step leaves in the journal."""

import errno
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from specparity.backends import Counters
from specparity.gate.cells import Step
from specparity.gate.matrix import digest
from specparity.judging.outcomes import why_unproven
from specparity.judging.verdicts import Outcome
from specparity.reporting.comparison import render_result
from specparity.reporting.report import Report, Result

Json = dict[str, Any]
#: Begins the build of a server, of which only the way to reach or launch it is known.
UNSEEN = "unseen "
_FULL_DISK = tuple(os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT))


@dataclass(frozen=True, kw_only=True)
class Record:
    key: str
    #: Of the engine, the weights and the hardware.
    build: str = ""
    #: The interpreter, if the gate named one.
    python: str | None = None
    #: The interpreter as the gate spelt it. A step that failed to start has this too.
    named_python: str | None = None
    #: As `run` or `fuzz` prints it. A finding's `bundle` is relative to the journal's folder.
    report: Json | None = None
    #: What it could not tell: `what` and `message`.
    gaps: Sequence[Mapping[str, str]] = ()
    #: A digest of each case, by its id.
    cases: Mapping[str, str] = field(default_factory=dict)
    #: The outcome of each check of the whole spec.
    checks: Mapping[str, str] = field(default_factory=dict)
    #: The ids of the cases that each of those covered.
    covered: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @property
    def is_final(self) -> bool:
        """False if a rerun should try again."""
        return not any(gap["what"] in ("error", "unfinished") for gap in self.gaps)

    @property
    def tested(self) -> bool:
        """Whether anything passed, with drafts accepted."""
        if self.report is None or not any(spec["accepted"] for spec in self.report["specs"]):
            return False
        return any(part["outcome"] == Outcome.PASS for part in (self.report, *self.report["results"]))

    @property
    def engine_version(self) -> str | None:
        setup: Json = (self.report or {}).get("setup") or {}
        return setup.get("engine_version")

    @property
    def findings(self) -> list[Json]:
        return list(self.report["findings"]) if self.report else []


def gap_record(step: Step, what: str, message: str) -> Record:
    return Record(key=step.key, gaps=[_gap(what, message)])


def make_record(step: Step, report: Report, error: str | None = None) -> Record:
    if _met_full_disk(report):
        # An engine that cannot write crashes, and that is no finding.
        return gap_record(step, "error", "A disk was full. Free some space, and run the gate again.")
    document = report.to_dict()
    for finding, shown in zip(report.findings, document["findings"], strict=True):
        shown["excerpt"] = render_result(finding.results[0]).plain if finding.results else None
    record = Record(
        key=step.key,
        report=document,
        gaps=[_gap("error", error)] if error else list(_gaps(step, report)),
        checks={check.name: check.outcome.value for spec in report.specs for check in spec.checks},
        covered={check.name: check.cases for spec in report.specs for check in spec.checks},
    )
    cases = (result.case for result in report.results if result.case)
    return replace(record, cases={case.id: digest(case.to_dict()) for case in cases})


def tells_of_full_disk(text: str) -> bool:
    return any(words in text for words in _FULL_DISK)


def _gap(what: str, message: str) -> dict[str, str]:
    return {"what": what, "message": message}


def _met_full_disk(report: Report) -> bool:
    texts = [note for finding in report.findings for note in finding.notes]
    texts += [
        f"{result.message}\n{result.log}" for result in report.results if result.speculative.text is None
    ]
    return any(map(tells_of_full_disk, texts))


def _gaps(step: Step, report: Report) -> Iterator[dict[str, str]]:
    results = report.results
    if results and all(result.outcome is Outcome.SKIPPED for result in results) and not report.findings:
        yield _gap("refused", results[0].message)
        return
    # A failure hides doubt in a run's outcome. Here the failure may be known, and then the doubt decides.
    gaps = list(_doubts(report)) if step.source == "cases" else []
    yield from gaps
    if not gaps and report.outcome is Outcome.INCONCLUSIVE:
        notes = [*report.notes, *(note for spec in report.specs for note in spec.notes)]
        yield _gap("inconclusive", " ".join(notes) or "Nothing was judged.")


def _doubts(report: Report) -> Iterator[dict[str, str]]:
    if unsure := [result for result in report.results if result.outcome is Outcome.INCONCLUSIVE]:
        yield _gap("inconclusive", _summary(unsure))
    for spec in report.specs:
        for check in spec.checks:
            if check.outcome is Outcome.INCONCLUSIVE:
                yield _gap("acceptance" if check.name == "acceptance" else "inconclusive", check.message)
        counters = (
            None if spec.drafted is None else Counters(drafted=spec.drafted, accepted=spec.accepted or 0)
        )
        if any(result.outcome is Outcome.PASS for result in report.results) and (
            why := why_unproven(counters)
        ):
            yield _gap("inconclusive", why)


def _summary(results: Sequence[Result]) -> str:
    first = results[0]
    more = f" and {len(results) - 1} more" if results[1:] else ""
    return f"{first.verdict} in {first.case and first.case.id}{more}: {first.message}"
