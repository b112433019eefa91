"""What the `parity` fixture gives a test."""

import pytest

from specparity.backends import UsageError
from specparity.cases.case import Case
from specparity.cases.selection import CaseSource, select_cases
from specparity.judging.verdicts import Outcome
from specparity.pytest_plugin.state import PluginState
from specparity.reporting.escaping import many_lines
from specparity.reporting.report import Report


class Parity:
    def __init__(self, state: PluginState, spec: str) -> None:
        self._state = state
        self.spec = spec

    def check(self, case: CaseSource, *more: CaseSource) -> Report:
        """Run the cases on both sides, and fail the test unless the outcome is a pass.

        Each is a prompt, a Case, a case-file line as a dict, or the Path of a case file.
        """
        __tracebackhide__ = True
        try:
            sources = [Case(prompt=item) if isinstance(item, str) else item for item in (case, *more)]
            report = self._state.session().prepare({self.spec: select_cases((), sources)}).finish()
        except UsageError as error:
            problem = many_lines(str(error))
        else:
            if report.outcome is Outcome.PASS:
                return report
            problem = f"{report.outcome}\n{report}"
        pytest.fail(f"specparity: {problem}", pytrace=False)
