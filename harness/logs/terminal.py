"""An assessment as text."""

from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from specparity.judging.verdicts import Outcome
from specparity.logs.assessment import AssessedRun, Assessment, place_of
from specparity.reporting.escaping import one_line
from specparity.reporting.report import Finding
from specparity.reporting.terminal import STYLES

_LABEL_WIDTH = 14


def render_assessment(assessment: Assessment) -> Text:
    said: set[str] = set()
    blocks = [Text("\n").join(_run_lines(judged, said)) for judged in assessment.runs]
    blocks += [Text("\n").join(_finding_lines(finding)) for finding in assessment.findings]
    return Text("\n\n").join([*blocks, _closing(assessment)])


def _run_lines(judged: AssessedRun, said: set[str]) -> Iterator[Text]:
    run, figures = judged.run, judged.run.shown
    about = ", ".join(filter(None, (run.format, run.launch.model, run.launch.spec)))
    outcome = (judged.outcome.value, STYLES[judged.outcome])
    yield Text.assemble((one_line(place_of(run)), "bold"), f" ({one_line(about)}): ", outcome)
    if figures["rate"] is not None:
        counts = ", {accepted:,} of {drafted:,} drafted tokens".format(**figures) if run.counted else ""
        yield _row(
            "rate", "{rate:.1%} (95%: {interval[0]:.1%} to {interval[1]:.1%})".format(**figures) + counts
        )
    if figures["mean_length"]:
        yield _row("mean length", f"{figures['mean_length']:.2f}")
    if figures["per_position"]:
        yield _row("per position", "  ".join(f"{rate:.1%}" for rate in figures["per_position"]))
    if figures["interval"]:
        measured = f"Measured from how {len(run.clusters)} parts of the run differ, taken to be independent."
        basis = figures["assumption"] or measured
        yield _row(
            "interval", "Assumes the same as above." if basis in said and basis != measured else basis, "dim"
        )
        said.add(basis)
    if comparison := judged.comparison:
        against = f"{place_of(judged.baseline)}: " if judged.baseline else ""
        # A drop is spelt out in its finding.
        change = "dropped" if comparison.outcome is Outcome.FAIL else comparison.message
        yield _row("baseline", against + change, STYLES[comparison.outcome])
        yield from (_row("", note, "dim") for note in comparison.notes)
    yield from (_row("note", note, "yellow") for note in judged.notes)
    yield from (_row("note", note, "dim") for note in run.notes)


def _finding_lines(finding: Finding) -> Iterator[Text]:
    yield Text(finding.kind, "bold red")
    yield from (Text(f"  {one_line(line)}") for line in (finding.message, *finding.notes))
    if finding.command:
        yield _row("next", finding.command)


def _closing(assessment: Assessment) -> Text:
    outcomes = Counter(judged.outcome for judged in assessment.runs)
    counts = ", ".join(f"{outcomes[outcome]} {outcome}" for outcome in Outcome if outcomes[outcome])
    closing = Text.assemble((assessment.outcome.upper(), f"bold {STYLES[assessment.outcome]}"), f": {counts}")
    if assessment.outcome is Outcome.PASS and not any(judged.comparison for judged in assessment.runs):
        closing.append(". No drafter is dead; to look for a drop, give a --baseline.")
    return closing


def _row(label: str, text: str, style: str = "") -> Text:
    return Text.assemble((f"  {label:<{_LABEL_WIDTH}}", "dim"), (one_line(text), style))
