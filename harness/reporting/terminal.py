"""A report as text. It is built from Text objects, so nothing in it is ever read as markup."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rich.text import Text

from specparity.judging.families import describe_family
from specparity.judging.verdicts import Outcome, Verdict
from specparity.reporting.comparison import labelled, render_result
from specparity.reporting.coverage import describe_gaps_briefly
from specparity.reporting.decision import render_decisions
from specparity.reporting.escaping import one_line
from specparity.reporting.parser_evidence import PARSERS
from specparity.reporting.parser_table import parser_table
from specparity.reporting.report import Finding, Report, Result, SpecSummary
from specparity.reporting.schema import CoverageDoc, release_name
from specparity.reporting.searches import describe_search
from specparity.reporting.wording import counted, describe_verdicts, known_bug_rows, listed

STYLES = {Outcome.PASS: "green", Outcome.FAIL: "red", Outcome.INCONCLUSIVE: "yellow", Outcome.SKIPPED: "dim"}
# A screenful. The JSON has everything.
_MOST_ROWS = 40
_MOST_NAMES = 5


def render_report(report: Report) -> Text:
    blocks = [_heading(report)] if report.setup else []
    specs = [Text("\n").join(_spec_lines(report, summary)) for summary in report.specs]
    blocks += [Text("\n").join(specs)] if specs and _is_brief(report) else specs
    blocks += [render_finding(finding) for finding in report.findings]
    if table := list(render_decisions(report.decisions, STYLES)):
        blocks.append(Text("\n").join(table))
    blocks.append(Text("\n").join(_closing_lines(report)))
    return Text("\n\n").join(blocks)


def _is_brief(report: Report) -> bool:
    """A search and a sweep have too many cases for a row each."""
    return bool(report.search) or any(summary.model for summary in report.specs)


def _spec_lines(report: Report, summary: SpecSummary) -> list[Text]:
    if summary.spec == PARSERS:
        return list(parser_table(report, STYLES))
    if report.search:
        # The counts are of the cases before shrinking, and would seem to be the finding's.
        shown = replace(summary, drafted=None) if summary.outcome is Outcome.FAIL else summary
        return [_spec_heading(shown), *_notes(summary)]
    results = [r for r in report.results if (r.spec, r.model) == (summary.spec, summary.model)]
    if summary.model:
        heading = _spec_heading(summary, alone=True)
        return [heading, *_reasons(results), *_notes(replace(summary, checks=()))]
    return [_spec_heading(summary), *_rows(results), *_reasons(results), *_notes(summary)]


def render_summary(report: Report) -> Text:
    """For pytest, which has shown the failures already."""
    lines = [_heading(report)]
    for summary in report.specs:
        if results := [result for result in report.results if result.spec == summary.spec]:
            ties = [result for result in results if result.verdict is Verdict.NEAR_TIE]
            lines += [_spec_heading(summary), *_rows(ties), *_notes(summary)]
    lines += [Text(one_line(f"Bundle of {f.kind}: {f.bundle}")) for f in report.findings if f.bundle]
    return Text("\n").join([*lines, *render_decisions(report.decisions, STYLES), *_closing_lines(report)])


def _heading(report: Report) -> Text:
    setup = report.setup
    parts = [
        f"{setup['backend']} {release_name(setup['engine_version'], setup.get('engine_commit'))}".strip(),
        setup["model"],
        setup["dtype"],
        setup["device"],
    ]
    return Text(one_line(", ".join(part for part in parts if part)), "bold")


def _spec_heading(summary: SpecSummary, *, alone: bool = False) -> Text:
    """A spec shows one rate: its acceptance check's, which follows unless the heading stands `alone`."""
    counts = ""
    if shown := next((check for check in summary.checks if check.name == "acceptance" and check.lines), None):
        counts = f", acceptance {shown.figures['rate']:.0%}" if alone else ""
    elif summary.drafted:
        rate = (summary.accepted or 0) / summary.drafted
        counts = f", {summary.accepted} of {summary.drafted} drafted tokens accepted ({rate:.0%})"
    outcome = (summary.outcome.value, STYLES[summary.outcome])
    name = f"{summary.model} with {summary.spec}" if summary.model else summary.spec
    return Text.assemble((one_line(name), "bold"), ": ", outcome, counts)


def _notes(summary: SpecSummary) -> list[Text]:
    figures = [Text(f"  {one_line(line)}") for check in summary.checks for line in check.lines]
    return figures + [Text(f"  {one_line(note)}", "yellow") for note in summary.notes]


def _rows(results: Sequence[Result]) -> Iterator[Text]:
    """None for a large run, whose findings and reasons name their cases."""
    rows = [result for result in results if result.verdict is not Verdict.REFUSED]
    if len(rows) > _MOST_ROWS:
        return
    width = max((len(_name(result)) for result in rows), default=0)
    for result in rows:
        verdict = (f"  {result.verdict.value:<12} ", STYLES[result.outcome])
        yield Text.assemble(verdict, f"{_name(result):<{width}}  {_details(result)}".rstrip())


def _details(result: Result) -> str:
    details = []
    if result.speculative.token_ids is not None:
        details.append(counted(len(result.speculative.token_ids), "token"))
    if counters := result.speculative.counters:
        details.append(f"{counters.accepted}/{counters.drafted} drafted tokens accepted")
    if result.first_divergence is not None:
        unit = "character" if result.speculative.token_ids is None else "token"
        details.append(f"diverges at {unit} {result.first_divergence}")
    if result.regret is not None and result.verdict is Verdict.NEAR_TIE:
        details.append(f"within rounding ({result.regret:.2g} nats)")
    return ", ".join(details)


def _reasons(results: Sequence[Result]) -> Iterator[Text]:
    """Why results are neither a pass nor a finding, each reason once."""
    by_reason: dict[tuple[Verdict, str], list[Result]] = defaultdict(list)
    for result in results:
        if result.outcome in (Outcome.SKIPPED, Outcome.INCONCLUSIVE):
            by_reason[result.verdict, result.message].append(result)
    for (verdict, message), group in list(by_reason.items())[:_MOST_ROWS]:
        state = "refused" if verdict is Verdict.REFUSED else "not judged"
        yield Text(f"  {state} ({_names(group)}): {one_line(message)}", "yellow")


def render_finding(finding: Finding) -> Text:
    where = f" in {_name(finding.results[0])}" if finding.results and finding.case else ""
    spec = f" with {one_line(finding.spec)}" if finding.spec and finding.spec != PARSERS else ""
    model = f" on {one_line(finding.model)}" if finding.model else ""
    known = " (a known bug, allowed)" if finding.allowed else " (a known bug)" if finding.known_bug else ""
    lines = [
        Text(f"{finding.kind}{where}{spec}{model}{known}", "bold yellow" if finding.allowed else "bold red")
    ]
    if finding.results:
        lines.append(render_result(finding.results[0]))
    else:
        lines += [Text(f"  {one_line(line)}") for line in finding.message.splitlines()]
    lines += [labelled("" if n else "clues", one_line(clue)) for n, clue in enumerate(finding.clues)]
    rows = {
        "where": finding.where,
        "likely cause": not finding.stage and finding.family and describe_family(finding.family),
        "only with": "; ".join(finding.needs),
        **known_bug_rows(finding.known_bug),
        "bundle": finding.bundle,
        "rerun": finding.command,
    }
    lines += [labelled(label, one_line(str(value))) for label, value in rows.items() if value]
    lines += [Text(f"  {one_line(note)}", "yellow") for note in finding.notes]
    if finding.results[1:]:
        lines.append(Text(f"  Also in {_names(finding.results[1:])}."))
    return Text("\n").join(lines)


def _coverage_lines(coverage: CoverageDoc) -> Iterator[Text]:
    if coverage.tested:
        yield Text(one_line(f"Tested: {', '.join(coverage.tested)}."))
    yield Text("Not tested:")
    yield from (Text(one_line(f"  {line}")) for line in describe_gaps_briefly(coverage))


def _closing_lines(report: Report) -> Iterator[Text]:
    if coverage := report.coverage:
        yield from _coverage_lines(coverage)
    yield from (Text(one_line(note), "yellow") for note in report.notes)
    yield from (Text(one_line(line)) for line in (describe_search(report.search) if report.search else ()))
    if advice := _next_step(report):
        yield Text(advice)
    verdicts = Counter(report.search["verdicts"] if report.search else (r.verdict for r in report.results))
    counts = f" Outputs: {describe_verdicts(verdicts)}." if verdicts else ""
    outcome = (report.outcome.upper(), f"bold {STYLES[report.outcome]}")
    yield Text.assemble(outcome, f": {_conclusion(report)}.{counts}")


def _next_step(report: Report) -> str | None:
    if report.outcome is not Outcome.FAIL or not report.findings:
        return None
    # A replay's findings have no command. It takes no --allow-known-bugs, and its bug is reported already.
    if not any(finding.command for finding in report.findings):
        return None
    unknown = [finding for finding in report.findings if not finding.known_bug]
    if not unknown:
        return "Every finding is a known engine bug. To let those pass, add --allow-known-bugs."
    if not (fresh := [finding for finding in unknown if finding.bundle]):
        return None
    advice = "To report a finding, paste its bundle's issue.md and attach the folder."
    if not report.search and any(finding.results and finding.spec != PARSERS for finding in fresh):
        advice += " `specparity shrink BUNDLE` makes it smaller."
    return advice


def _conclusion(report: Report) -> str:
    findings = counted(len(report.findings), "finding")
    if known := sum(finding.known_bug is not None for finding in report.findings):
        findings += f" ({known} known{' and allowed' if any(f.allowed for f in report.findings) else ''})"
    if report.outcome is Outcome.INCONCLUSIVE:
        return "not enough was tested for a pass, as said above" + (
            f"; {findings}" if report.findings else ""
        )
    return (
        findings if report.findings else "no fault found" if report.outcome is Outcome.PASS else "see above"
    )


def _name(result: Result) -> str:
    return one_line(result.case.id) if result.case else ""


def _names(results: Sequence[Result]) -> str:
    return listed(list(dict.fromkeys(map(_name, results))), _MOST_NAMES)
