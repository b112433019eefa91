"""An assessment as text."""

from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from specparity.judging.verdicts import Outcome
from specparity.logs.assessment import AssessedRun, Assessment, place_of
from specparity.logs.runs import LogRun
from specparity.reporting.escaping import one_line
from specparity.reporting.report import Finding
from specparity.reporting.terminal import STYLES
from specparity.reporting.wording import counted

_LABEL_WIDTH = 14
_SAID = {
    Outcome.PASS: "passed",
    Outcome.FAIL: "failed",
    Outcome.INCONCLUSIVE: "undecided",
    Outcome.SKIPPED: "drafted nothing",
}
_ASSUMED = "With so few requests or log lines to go by, an interval assumes a usual spread between requests."


def render_assessment(assessment: Assessment) -> Text:
    blocks = [Text("\n").join(_run_lines(judged)) for judged in assessment.runs]
    blocks += [Text("\n").join(_finding_lines(finding)) for finding in assessment.findings]
    if any(judged.run.shown["assumption"] for judged in assessment.runs):
        blocks.append(Text(_ASSUMED, "dim"))
    return Text("\n\n").join([*blocks, _closing(assessment)])


def _run_lines(judged: AssessedRun) -> Iterator[Text]:
    run, figures = judged.run, judged.run.shown
    outcome = (judged.outcome.value, STYLES[judged.outcome])
    yield Text.assemble((one_line(place_of(run)), "bold"), one_line(f", {_read_as(run)}: "), outcome)
    if figures["rate"] is not None:
        counts = ", {accepted:,} of {drafted:,} drafted tokens".format(**figures) if run.counted else ""
        interval = " (95% interval {:.1%} to {:.1%})".format(*figures["interval"])
        yield _row("acceptance", f"{figures['rate']:.1%}{interval}{counts}")
    if figures["mean_length"]:
        yield _row("mean length", f"{figures['mean_length']:.2f} tokens a step, the target's own included")
    if figures["per_position"]:
        yield _row("per position", "  ".join(f"{rate:.1%}" for rate in figures["per_position"]))
    if comparison := judged.comparison:
        against = f"{place_of(judged.baseline)}, {_read_as(judged.baseline)}: " if judged.baseline else ""
        # A drop is spelt out in its finding.
        change = "dropped" if comparison.outcome is Outcome.FAIL else comparison.message
        yield _row("baseline", against + change, STYLES[comparison.outcome])
        yield from (_row("", note, "dim") for note in comparison.notes)
    yield from (_row("note", note, "yellow") for note in judged.notes)
    yield from (_row("note", note, "dim") for note in run.notes)


def _read_as(run: LogRun) -> str:
    served = " with ".join(filter(None, (run.launch.model, run.launch.spec)))
    return f"read as {run.format} ({served})" if served else f"read as {run.format}"


def _finding_lines(finding: Finding) -> Iterator[Text]:
    yield Text(finding.kind, "bold red")
    yield from (Text(f"  {one_line(line)}") for line in (finding.message, *finding.notes))
    if finding.command:
        yield _row("next", finding.command)


def _closing(assessment: Assessment) -> Text:
    outcomes = Counter(judged.outcome for judged in assessment.runs)
    counts = ", ".join(
        f"{counted(outcomes[outcome], 'run')} {_SAID[outcome]}" for outcome in Outcome if outcomes[outcome]
    )
    closing = Text.assemble((assessment.outcome.upper(), f"bold {STYLES[assessment.outcome]}"), f": {counts}")
    if assessment.outcome is Outcome.PASS and not any(judged.comparison for judged in assessment.runs):
        closing.append(". Drafts are being accepted. To check for a drop, add --baseline EARLIER_FILE.")
    return closing


def _row(label: str, text: str, style: str = "") -> Text:
    return Text.assemble((f"  {label:<{_LABEL_WIDTH}}", "dim"), (one_line(text), style))
