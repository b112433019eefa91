"""The table of parsers."""

from collections.abc import Iterator, Mapping

from rich.text import Text

from specparity.judging.verdicts import Outcome, Verdict
from specparity.reporting.escaping import one_line
from specparity.reporting.report import Report, Result

_HEADINGS = {
    Verdict.IDENTICAL: "Passed",
    Verdict.BAD_RESPONSE: "Wrong when a step has several tokens",
    Verdict.NO_BASELINE: "Not passed: wrong a token at a time too, or our transcript does not suit it",
}


def parser_table(report: Report, styles: Mapping[Outcome, str]) -> Iterator[Text]:
    rows: dict[str, list[Result]] = {}
    for result in report.results:
        rows.setdefault(one_line(str(result.case and result.case.prompt)), []).append(result)
    width = max((len(name) for name in rows if "+" not in name), default=0)
    for heading in (*_HEADINGS.values(), None):
        own = {
            name: results for name, results in rows.items() if _HEADINGS.get(results[0].verdict) == heading
        }
        if own:
            yield Text(f"{heading or 'Not passed: not tested'} ({len(own)})", "bold")
        for name, results in own.items():
            said = ", ".join(r._cause + (" (known)" if r.known_bug else "") or r.message for r in results)
            yield Text.assemble((f"  {name:<{width}}", styles[results[0].outcome]), f"  {one_line(said)}")
