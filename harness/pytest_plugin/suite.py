"""The parity suite: one test for each spec and case, and one for a search."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import pytest

from specparity.backends import UsageError
from specparity.cases.selection import Selected
from specparity.judging.outcomes import why_unproven
from specparity.judging.verdicts import Outcome
from specparity.pytest_plugin.state import PluginState, SuiteRun, stop_pytest
from specparity.reporting.assembly import ALL_REFUSED
from specparity.reporting.comparison import render_result
from specparity.reporting.escaping import many_lines, one_line
from specparity.reporting.report import Result


class ParitySuite(pytest.Collector):
    def __init__(self, *, state: PluginState, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._state = state

    def collect(self) -> Iterator[pytest.Item]:
        cases = self._state.cases()
        for spec in self._state.config.specs:
            for case in cases:
                name = f"test_parity[{one_line(spec)}-{one_line(case.case.id)}]"
                yield ParityTest.from_parent(self, name=name, state=self._state, spec=spec, case=case)
        if self._state.wants_cases and not cases:
            yield NoCases.from_parent(self, name="test_parity", state=self._state)
        if self._state.fuzzes:
            yield FuzzTest.from_parent(self, name="test_fuzz", state=self._state)


class _Test(pytest.Item):
    def __init__(self, *, state: PluginState, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._state = state
        self.add_marker("specparity")

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, pytest.fail.Exception):
            return str(excinfo.value.msg)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.config.rootpath / "parity", 0, self.name


class NoCases(_Test):
    def runtest(self) -> None:
        notes = map(one_line, self._state.session().config.notes)
        _fail("\n".join(["inconclusive: no case fits this setup, so nothing was tested.", *notes]))


class FuzzTest(_Test):
    def runtest(self) -> None:
        try:
            report = self._state.fuzz()
        except UsageError as error:
            stop_pytest(error)
        if report.outcome is not Outcome.PASS:
            _fail(f"{report.outcome}\n{report}")


class ParityTest(_Test):
    def __init__(self, *, spec: str, case: Selected, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._spec, self._case = spec, case

    def runtest(self) -> None:
        try:
            tests = (item for item in self.session.items if isinstance(item, ParityTest))
            suite = self._state.suite_run((test._spec, test._case) for test in tests)
            result = suite.result(self._spec, self._case.case.id)
            if result is None:
                _fail("inconclusive: an earlier error ended the run before this case.")
            self.user_properties.append(("verdict", result.verdict.value))
            checks = suite.count_off(self._spec)
            if checks and result.outcome in (Outcome.PASS, Outcome.SKIPPED):
                _fail(
                    "\n".join(
                        f"{c.name} of the whole spec, {c.outcome}: {many_lines(c.message)}" for c in checks
                    )
                )
            self._settle(result, suite)
        except UsageError as error:
            stop_pytest(error)

    def _settle(self, result: Result, suite: SuiteRun) -> None:
        if result.outcome is Outcome.SKIPPED:
            if not suite.anything_ran():
                _fail(f"inconclusive: {ALL_REFUSED}\n  {one_line(result.message)}")
            pytest.skip(f"refused: {one_line(result.message)}")
        if result.outcome is not Outcome.PASS:
            kind = result.verdict if result.outcome is Outcome.FAIL else f"inconclusive ({result.verdict})"
            command = suite.run.tracing.command(self._spec, [self._case.case.id], result.verdict)
            _fail(f"{kind}: {render_result(result, command).plain.lstrip()}")
        suite.await_accepted_draft(self._spec)
        if unproven := why_unproven(suite.run.counters[self._spec]):
            _fail(f"inconclusive: {unproven}")


def _fail(message: str) -> NoReturn:
    pytest.fail(message, pytrace=False)
