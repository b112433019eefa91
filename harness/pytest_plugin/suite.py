"""The parity suite: one test for each spec and case, and one for a search."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import pytest

from specparity.backends import UsageError
from specparity.cases.selection import Selected
from specparity.judging.verdicts import Outcome
from specparity.pytest_plugin.state import PluginState
from specparity.pytest_plugin.suite_run import Plan, SuiteRun
from specparity.reporting.checks import Check
from specparity.reporting.comparison import labelled, render_result
from specparity.reporting.escaping import many_lines, one_line
from specparity.reporting.report import Finding, Result
from specparity.reporting.wording import known_bug_rows

# In pytest's cache: for each test that failed for its whole spec, the cases that the spec had.
_WHOLE_SPECS = "specparity/whole-specs"
_EXCUSING_MARKS = ("skip", "skipif", "xfail")


class ParitySuite(pytest.Collector):
    def __init__(self, *, state: PluginState, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.state = state
        self._cases: list[Selected] = []
        #: By spec, as pytest has selected and ordered them. Those that a mark may excuse are left out.
        self.tests: dict[str, list[ParityTest]] = defaultdict(list)

    def collect(self) -> Iterator[pytest.Item]:
        self._cases = self.state.cases()
        for spec in self.state.config.specs:
            for case in self._cases:
                name = f"test_parity[{one_line(spec)}-{one_line(case.case.id)}]"
                yield ParityTest.from_parent(self, name=name, spec=spec, case=case)
        if self.state.wants_cases and not self._cases:
            yield NoCases.from_parent(self, name="test_parity")
        if self.state.fuzzes:
            yield FuzzTest.from_parent(self, name="test_fuzz")

    def plan(self) -> Plan:
        """In the order of `specparity run`, whatever the tests' order, since a batch can change outputs."""
        repeats = self.config.getoption("lf", False) or self.config.getoption("stepwise", False)
        whole_specs = self._whole_specs() if repeats else {}
        wanted: dict[str, set[str]] = defaultdict(set)
        self.tests.clear()
        for test in self.session.items:
            if isinstance(test, ParityTest):
                wanted[test.spec] |= {test.case_id, *whole_specs.get(test.nodeid, ())}
                if not any(map(test.get_closest_marker, _EXCUSING_MARKS)):
                    self.tests[test.spec].append(test)
        return {
            spec: [case for case in self._cases if case.case.id in wanted[spec]]
            for spec in self.state.config.specs
            if spec in wanted
        }

    def remember(self, test: "ParityTest", cases: list[str]) -> None:
        """So that --last-failed, which selects that one test, runs the check on the same cases."""
        whole_specs = self._whole_specs()
        if whole_specs.get(test.nodeid, []) != cases and hasattr(self.config, "cache"):
            self.config.cache.set(_WHOLE_SPECS, whole_specs | {test.nodeid: cases})

    def _whole_specs(self) -> dict[str, list[str]]:
        return self.config.cache.get(_WHOLE_SPECS, {}) if hasattr(self.config, "cache") else {}


class _SuiteItem(pytest.Item):
    def __init__(self, *, parent: ParitySuite, name: str, **arguments: Any) -> None:
        # An id that pytest builds from the name is not equal to the one that --last-failed reads back.
        super().__init__(parent=parent, name=name, nodeid=f"{parent.nodeid}::{name}", **arguments)
        self._suite, self._state = parent, parent.state
        self.add_marker("specparity")

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, pytest.fail.Exception):
            return str(excinfo.value.msg)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.config.rootpath / "parity", 0, self.name


class NoCases(_SuiteItem):
    def runtest(self) -> None:
        notes = map(one_line, self._state.session().config.notes)
        _fail("\n".join(["inconclusive: no case fits this setup, so nothing was tested.", *notes]))


class FuzzTest(_SuiteItem):
    def runtest(self) -> None:
        try:
            report = self._state.search()
        except UsageError as error:
            self._state.stop(error)
        if report.outcome is not Outcome.PASS:
            _fail(f"{report.outcome}\n{report}")
        xfail_if_allowed(report.findings)


class ParityTest(_SuiteItem):
    def __init__(self, *, spec: str, case: Selected, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.spec, self.case_id = spec, case.case.id

    def runtest(self) -> None:
        run = self._state.suite_run(self._suite.plan)
        result = run.result(self.spec, self.case_id)
        problems = self._spec_problems(run)
        if run.ending and run.ending.error and run.ending.error_stands:
            if not isinstance(run.ending.error, UsageError):
                raise run.ending.error
            self._state.stop(run.ending.error)
        if result is None:
            _fail("\n".join(["inconclusive: an error ended the run before this case.", *problems]))
        self.user_properties.append(("verdict", result.verdict.value))
        if result.outcome in (Outcome.FAIL, Outcome.INCONCLUSIVE) and not result.allowed:
            _fail("\n".join([self._describe(result, run), *problems]))
        refusal = f"refused: {one_line(result.message)}"
        if problems:
            _fail("\n".join([*problems, refusal] if result.outcome is Outcome.SKIPPED else problems))
        is_last = self in self._suite.tests[self.spec][-1:]
        xfail_if_allowed([result, *(run.run.checks(self.spec) if is_last else ())])
        if result.outcome is Outcome.SKIPPED:
            pytest.skip(refusal)

    def _spec_problems(self, run: SuiteRun) -> list[str]:
        """The spec's last selected test answers for the whole spec, wherever and however often it runs."""
        tests = self._suite.tests[self.spec]
        if self not in tests[-1:]:
            return []
        problems = run.problems(self.spec, [test.case_id for test in tests])
        self._suite.remember(self, [item.case.id for item in run.plan[self.spec]] if problems else [])
        return [many_lines(problem) for problem in problems]

    def _describe(self, result: Result, run: SuiteRun) -> str:
        kind = result.verdict if result.outcome is Outcome.FAIL else f"inconclusive ({result.verdict})"
        command = run.run.origin.command(self.spec, [self.case_id], result.verdict)
        known = (labelled(name, text).plain for name, text in known_bug_rows(result.known_bug).items())
        return "\n".join([f"{kind}: {render_result(result, command).plain.lstrip()}", *known])


def xfail_if_allowed(failures: Iterable[Result | Check | Finding]) -> None:
    if bugs := dict.fromkeys(item.known_bug for item in failures if item.allowed):
        pytest.xfail(" ".join(f"known bug {bug.id}: {bug.summary}" for bug in bugs if bug))


def _fail(message: str) -> NoReturn:
    pytest.fail(message, pytrace=False)
