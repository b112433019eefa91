"""JUnit XML. It holds a failure or an error exactly when the outcome is not a pass.

CI shows a skip as green, so what is inconclusive is an error, and a skip only where it was allowed.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

from specparity.reporting.documents.excerpts import excerpt
from specparity.reporting.documents.overview import Entry, Found, Json, Overview, clipped
from specparity.reporting.escaping import many_lines, one_line

_TAGS = {"fail": "failure", "inconclusive": "error", "skipped": "skipped"}
_COUNTS = {"failures": "fail", "errors": "inconclusive", "skipped": "skipped"}
# CI servers reject a file of many megabytes, and one cause can fail thousands of cases.
_EXCERPTS_PER_FINDING = 10
_LONGEST_MESSAGE = 1000


class _Test(NamedTuple):
    name: str
    outcome: str
    kind: str = ""
    message: str = ""
    body: str = ""


def render_junit(overview: Overview) -> str:
    suites = [(entry.path, list(_tests(entry, overview))) for entry in overview.entries]
    outcomes = {test.outcome for _, tests in suites for test in tests}
    if overview.outcome == "inconclusive" or overview.outcome not in outcomes:
        message = " ".join([overview.summary, *overview.document.get("notes", ())])
        suites.append(("specparity", [_Test("outcome", overview.outcome, overview.outcome, message)]))
    everything = [test for _, tests in suites for test in tests]
    root = ElementTree.Element("testsuites", {"name": "specparity", **_totals(everything)})
    for name, tests in suites:
        suite = ElementTree.SubElement(root, "testsuite", {"name": one_line(name), **_totals(tests)})
        suite.extend([_element(test, name) for test in _named_apart(tests)])
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _tests(entry: Entry, overview: Overview) -> Iterator[_Test]:
    owners = {id(result): found for found in entry.findings for result in found.results}
    tests = [_of_result(result, owners.get(id(result))) for result in entry.results]
    tests += [_of_finding(found, found.finding["kind"]) for found in entry.findings if not found.results]
    # Cases can all pass while nothing was drafted.
    if entry.outcome != "fail" or not any(test.outcome == "fail" for test in tests):
        message = " ".join(entry.doubts or entry.cell.notes)
        tests.append(_Test("the spec as a whole", entry.outcome, entry.outcome, message))
    allowed = overview.outcome == "pass" or entry.outcome in ("pass", "skipped")
    for test in tests:
        if allowed and test.outcome in ("fail", "inconclusive"):
            yield test._replace(outcome="skipped", message=f"Allowed, though not a pass: {test.message}")
        else:
            yield test


def _of_result(result: Json, found: Found | None) -> _Test:
    name = result["case"] or "outputs"
    if result.get("source") not in (None, "cases"):
        name = f"{result['source']}: {name}"
    if found is None:
        return _Test(name, result["outcome"], result["verdict"], result["message"], result["log"] or "")
    return _of_finding(found, name, result)


def _of_finding(found: Found, name: str, result: Json | None = None) -> _Test:
    finding = found.finding
    message = (result or finding)["message"]
    if found.excuse:
        return _Test(name, "skipped", finding["kind"], f"{found.excuse} {message}")
    lines = (
        [f"The same cause as {found.results[0]['case']}."]
        if result and result is not found.results[0]
        else []
    )
    if result is None or any(result is other for other in found.results[:_EXCERPTS_PER_FINDING]):
        lines += [excerpt(found, result), *finding.get("notes", ())]
        ways = {"bundle": finding["bundle"], "rerun": finding["command"]}
        lines += [f"{label}: {way}" for label, way in ways.items() if way]
    return _Test(name, "fail", finding["kind"], message, "\n".join(lines))


def _named_apart(tests: list[_Test]) -> Iterator[_Test]:
    """Readers keep one test of a name, and it might be the one that passed."""
    seen: Counter[str] = Counter()
    for test in tests:
        name = one_line(test.name)
        seen[name] += 1
        yield test._replace(name=name if seen[name] == 1 else f"{name} ({seen[name]})")


def _element(test: _Test, suite: str) -> ElementTree.Element:
    element = ElementTree.Element("testcase", classname=one_line(suite), name=test.name)
    if test.outcome != "pass":
        message = test.message or test.outcome
        if test.outcome == "inconclusive":
            message = f"Inconclusive: {message}"
        short = one_line(clipped(message, _LONGEST_MESSAGE))
        detail = ElementTree.SubElement(element, _TAGS[test.outcome], message=short)
        if test.outcome != "skipped":
            detail.set("type", one_line(test.kind))
            detail.text = many_lines(test.body or message)
    return element


def _totals(tests: list[_Test]) -> dict[str, str]:
    outcomes = Counter(test.outcome for test in tests)
    return {"tests": str(len(tests)), **{name: str(outcomes[outcome]) for name, outcome in _COUNTS.items()}}
