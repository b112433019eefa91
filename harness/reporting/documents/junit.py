"""JUnit XML. It holds a failure or an error exactly when the outcome is not a pass.

CI shows a skip as green, so what is inconclusive is an error, and a skip only where it was allowed.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from markupsafe import escape

from specparity.judging.verdicts import Outcome
from specparity.reporting.documents.overview import FindingView, Overview, SpecView
from specparity.reporting.escaping import many_lines, one_line
from specparity.reporting.gate_schema import GateResult
from specparity.reporting.schema import ResultDoc
from specparity.reporting.wording import clipped

_COUNTS = {"failures": Outcome.FAIL, "errors": Outcome.INCONCLUSIVE, "skipped": Outcome.SKIPPED}
# CI servers reject a file of many megabytes, and one cause can fail thousands of cases.
_EXCERPTS_PER_FINDING = 10
_LONGEST_MESSAGE = 1000


class _TestCase(NamedTuple):
    name: str
    outcome: Outcome
    kind: str = ""
    message: str = ""
    body: str = ""


def junit_parts(overview: Overview) -> Iterator[str]:
    suites = [(entry.path, _tests(entry, overview)) for entry in overview.entries]
    outcome = overview.outcome
    if outcome is Outcome.INCONCLUSIVE or not any(t.outcome is outcome for _, tests in suites for t in tests):
        message = " ".join([overview.summary, *overview.document.notes])
        suites.append(("specparity", [_TestCase("outcome", outcome, outcome.value, message)]))
    yield '<?xml version="1.0" encoding="utf-8"?>\n'
    yield f'<testsuites name="specparity" {_totals(test for _, tests in suites for test in tests)}>\n'
    for path, tests in suites:
        suite, seen = _attribute(path), Counter[str]()
        yield f"  <testsuite name={suite} {_totals(tests)}>\n"
        for test in tests:
            # Readers keep one test of a name, and it might be the one that passed.
            name = one_line(test.name)
            seen[name] += 1
            name = _attribute(name if seen[name] == 1 else f"{name} ({seen[name]})")
            ending = " />" if test.outcome is Outcome.PASS else f">\n      {_detail(test)}\n    </testcase>"
            yield f"    <testcase classname={suite} name={name}{ending}\n"
        yield "  </testsuite>\n"
    yield "</testsuites>\n"


def _tests(entry: SpecView, overview: Overview) -> list[_TestCase]:
    owners = {id(result): view for view in entry.findings for result in view.results}
    tests = [_of_result(result, owners.get(id(result))) for result in entry.results]
    tests += [_of_finding(view, view.finding.kind) for view in entry.findings if not view.results]
    # Cases can all pass while nothing was drafted.
    if entry.outcome is not Outcome.FAIL or not any(test.outcome is Outcome.FAIL for test in tests):
        message = " ".join(entry.doubts or entry.cell.notes)
        tests.append(_TestCase("the spec as a whole", entry.outcome, entry.outcome.value, message))
    if overview.outcome is not Outcome.PASS and entry.outcome in (Outcome.FAIL, Outcome.INCONCLUSIVE):
        return tests
    return [
        test._replace(outcome=Outcome.SKIPPED, message=f"Allowed, though not a pass: {test.message}")
        if test.outcome in (Outcome.FAIL, Outcome.INCONCLUSIVE)
        else test
        for test in tests
    ]


def _of_result(result: ResultDoc, view: FindingView | None) -> _TestCase:
    name = result.case or "outputs"
    if isinstance(result, GateResult) and result.source != "cases":
        name = f"{result.source}: {name}"
    if view is None:
        return _TestCase(name, result.outcome, result.verdict.value, result.message, result.log or "")
    return _of_finding(view, name, result)


def _of_finding(view: FindingView, name: str, result: ResultDoc | None = None) -> _TestCase:
    finding = view.finding
    message = (result or finding).message
    if view.excuse:
        return _TestCase(name, Outcome.SKIPPED, finding.kind, f"{view.excuse} {message}")
    if finding.known_bug:
        message = f"Known bug {finding.known_bug.id}. {message}"
    lines = [f"The same cause as {view.results[0].case}."] if result and result is not view.results[0] else []
    if result is None or any(result is other for other in view.results[:_EXCERPTS_PER_FINDING]):
        lines += [view.excerpt(result), *finding.notes]
        ways = {**view.known_bug, "bundle": finding.bundle, "rerun": finding.command}
        lines += [f"{label}: {way}" for label, way in ways.items() if way]
    return _TestCase(name, Outcome.FAIL, finding.kind, message, "\n".join(lines))


def _detail(test: _TestCase) -> str:
    tag, message = "failure", test.message or test.outcome.value
    if test.outcome is Outcome.INCONCLUSIVE:
        tag, message = "error", f"Inconclusive: {message}"
    short = _attribute(clipped(message, _LONGEST_MESSAGE))
    if test.outcome is Outcome.SKIPPED:
        return f"<skipped message={short} />"
    body = escape(many_lines(test.body or message))
    return f"<{tag} message={short} type={_attribute(test.kind)}>{body}</{tag}>"


def _attribute(text: str) -> str:
    return f'"{escape(one_line(text))}"'


def _totals(tests: Iterable[_TestCase]) -> str:
    outcomes = Counter(test.outcome for test in tests)
    totals = {"tests": outcomes.total(), **{name: outcomes[outcome] for name, outcome in _COUNTS.items()}}
    return " ".join(f'{name}="{count}"' for name, count in totals.items())
