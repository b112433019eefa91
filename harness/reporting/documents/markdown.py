"""Markdown for a pull request: the worst first, and never too long to post."""

from collections.abc import Iterable, Iterator, Sequence

from specparity.reporting import decision
from specparity.reporting.documents.overview import FindingView, Overview, SpecView
from specparity.reporting.escaping import code_block, code_span, markdown_prose, one_line
from specparity.reporting.wording import clipped, counted

_MARKS = {"pass": "✅", "fail": "❌", "inconclusive": "⚠️", "skipped": "➖"}
# In bytes. A GitHub comment holds 65,536 characters; the tables, the findings and the lists come to less.
_TABLE_BUDGET = 8_000
_GRID_BUDGET = 4_000
_FINDINGS_BUDGET = 22_000
_LIST_BUDGET = 3_000
# In characters, after control characters are spelt out. Each item then fits its budget.
_LONGEST_NAME = 200
_LONGEST_LINE = 400
_MOST_LINES = 20
_LONGEST_COMMAND = 2_000


def render_markdown(overview: Overview) -> str:
    blocks = [
        f"## {_MARKS[overview.outcome]} specparity: {overview.outcome}",
        _prose(overview.summary),
        overview.subject and _name(overview.subject),
    ]
    blocks += _section("", [f"- {_prose(note)}" for note in overview.document.notes])
    decisions = overview.document.decisions
    if decisions[1:] and any(own.rows[1:] for own in decisions):
        head, *lines = decision.grid(decisions)
        rows = [[_name(model), *cells, best if best == "-" else _name(best)] for model, *cells, best in lines]
        blocks += _table([head[0], *map(_name, head[1:-1]), head[-1]], rows, _GRID_BUDGET)
    if entries := overview.worst_first:
        blocks += _table([*decision.COLUMNS, "Results"], [_row(e, overview) for e in entries], _TABLE_BUDGET)
    blocks += _section("", [f"- {_prose(remark.replace('`', ''))}" for remark in decision.remarks(decisions)])
    if overview.findings:
        findings = (_finding(found, overview.title(found.entry)) for found in overview.findings)
        shown, left_out = _fitting(findings, len(overview.findings), _FINDINGS_BUDGET)
        blocks += ["### Findings", *shown, left_out]
    for heading, items in overview.lists():
        blocks += _section(f"### {heading}", [_item(*item) for item in items])
    return "\n\n".join(filter(None, blocks)) + "\n"


def _section(heading: str, items: Sequence[str]) -> list[str]:
    shown, left_out = _fitting(items, len(items), _LIST_BUDGET)
    return [heading, "\n".join(shown), left_out] if items else []


def _fitting(items: Iterable[str], count: int, budget: int) -> tuple[list[str], str]:
    """The first items, and a line on the rest."""
    shown = []
    for item in items:
        budget -= len(item.encode()) + 2
        if budget < 0:
            break
        shown.append(item)
    return shown, f"_{count - len(shown):,} more in report.html._" if len(shown) < count else ""


def _table(head: Sequence[str], rows: Sequence[Sequence[str]], budget: int) -> list[str]:
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (head, *rows)]
    heading = f"{lines[0]}\n{'|---' * len(head)}|"
    shown, left_out = _fitting(lines[1:], len(rows), budget - len(heading.encode()))
    return ["\n".join([heading, *shown]) if shown else "", left_out]


def _row(entry: SpecView, overview: Overview) -> list[str]:
    rate, length, speed = decision.figures(overview.decision_row(entry))
    if entry.baseline_rate is not None:
        rate += f" (was {entry.baseline_rate:.1%})"
    outcome = f"{_MARKS[entry.outcome]} {entry.outcome}"
    return [_name(overview.title(entry)), outcome, rate, length, speed, _prose(entry.tally)]


def _finding(found: FindingView, where: str) -> str:
    title = " ".join(filter(None, (found.status, found.finding.kind)))
    cases = found.finding.cases
    count = f", {counted(len(cases), 'case')}" if cases else ""
    lead = f"**{_prose(title)}** in {_name(where)}{count}"
    if found.excuse:
        remarks = (found.finding.message, found.excuse, " ".join(found.finding.notes))
        return " ".join([f"{lead}.", *map(_prose, filter(None, remarks))])
    return "\n\n".join([lead, *_details(found)])


def _details(found: FindingView) -> Iterator[str]:
    lines = found.excerpt().split("\n")[:_MOST_LINES]
    if found.results:
        yield _prose(lines.pop(0))
    if lines:
        yield code_block("\n".join(_line(line, _LONGEST_LINE) for line in lines))
    if found.known_bug:
        yield "\n".join(
            f"- **{name.capitalize()}:** {_prose(text)}" for name, text in found.known_bug.items()
        )
    if notes := found.finding.notes:
        yield _prose(" ".join(notes))
    if bundle := found.finding.bundle:
        yield f"Bundle: {code_span(_line(bundle, _LONGEST_LINE))}"
    if command := found.finding.command:
        fits = len(one_line(command)) <= _LONGEST_COMMAND
        yield code_block(command) if fits else "_The command that reruns it is in report.html._"


def _item(name: str, text: str) -> str:
    return f"- {_name(name)}: {_prose(text)}"


def _name(text: str) -> str:
    return code_span(_line(text, _LONGEST_NAME))


def _prose(text: str) -> str:
    return markdown_prose(_line(text.replace("\n", " "), _LONGEST_LINE))


def _line(text: str, most: int) -> str:
    return clipped(one_line(text[: most + 1]), most)
