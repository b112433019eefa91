"""The table of parsers."""

from collections.abc import Iterator, Mapping

from rich.text import Text

from specparity.judging.verdicts import Outcome, Verdict
from specparity.reporting.escaping import one_line
from specparity.reporting.report import Report

_HEADINGS = {
    Verdict.IDENTICAL: "Passed",
    Verdict.BAD_RESPONSE: "Wrong when a step has several tokens",
    Verdict.NO_BASELINE: "Not passed: wrong a token at a time too, or our transcript does not suit it",
}


def parser_table(report: Report, styles: Mapping[Outcome, str]) -> Iterator[Text]:
    rows = [(result.case.id, result) for result in report.results if result.case]
    width = max((len(name) for name, _ in rows if "+" not in name), default=0)
    for heading in (*_HEADINGS.values(), None):
        own = [(name, result) for name, result in rows if _HEADINGS.get(result.verdict) == heading]
        if own:
            yield Text(f"{heading or 'Not passed: not tested'} ({len(own)})", "bold")
        for name, result in own:
            yield Text.assemble(
                (f"  {one_line(name):<{width}}", styles[result.outcome]), f"  {one_line(result.message)}"
            )
