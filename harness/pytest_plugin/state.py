"""What all parity tests of a pytest session share: the config, the engines and the suite's run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NoReturn

import pytest

from specparity.backends import UsageError
from specparity.cases.selection import Selected, select_cases
from specparity.config import config_from_options
from specparity.judging.verdicts import Outcome
from specparity.pytest_plugin.arguments import option_values, suite_requested
from specparity.reporting.escaping import many_lines
from specparity.reporting.report import Result
from specparity.reporting.terminal import render_summary
from specparity.running.run import Run
from specparity.running.session import Session

EXIT_USAGE = 2


def stop_pytest(error: UsageError) -> NoReturn:
    """A missing engine or a wrong name is said once, not failed or skipped in every test."""
    pytest.exit(f"specparity: {many_lines(str(error))}", returncode=EXIT_USAGE)


class PluginState:
    def __init__(self, pytest_config: pytest.Config) -> None:
        values = option_values(pytest_config)
        self.cases: list[Selected] = []
        try:
            self.config = config_from_options(values)
            if suite_requested(pytest_config):
                self.cases = select_cases(values["suite"] or (), values["cases"] or (), values["only"] or ())
        except UsageError as error:
            stop_pytest(error)
        self._session: Session | None = None
        self._suite: SuiteRun | None = None

    def session(self) -> Session:
        self._session = self._session or Session(self.config)
        return self._session

    def suite_run(self, tests: Iterable[tuple[str, Selected]]) -> "SuiteRun":
        """`tests` are the specs and cases that pytest has selected. Only the first call reads them."""
        if self._suite is None:
            plan: dict[str, list[Selected]] = defaultdict(list)
            for spec, case in tests:
                plan[spec].append(case)
            self._suite = SuiteRun(self.session().prepare(plan))
        return self._suite

    def summary(self) -> str:
        return render_summary(self._suite.run.report()).plain if self._suite else ""

    def close(self) -> None:
        if self._session:
            self._session.close()


class SuiteRun:
    """Advances the run only as far as the current test needs, so that -x saves the rest."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._pending: Iterator[Result] = run.results()
        self._results: dict[tuple[str | None, str], Result] = {}

    def result(self, spec: str, case_id: str) -> Result | None:
        """None if an error has ended the run."""
        while (spec, case_id) not in self._results and self._advance():
            pass
        return self._results.get((spec, case_id))

    def await_accepted_draft(self, spec: str) -> None:
        """Equal outputs mean nothing until some case has shown that the spec speculates."""
        while not ((counters := self.run.counters[spec]) and counters.accepted) and self._advance():
            pass

    def anything_ran(self) -> bool:
        while all(result.outcome is Outcome.SKIPPED for result in self._results.values()):
            if not self._advance():
                return False
        return True

    def _advance(self) -> bool:
        result = next(self._pending, None)
        if result is not None and result.case is not None:
            self._results[result.spec, result.case.id] = result
        return result is not None
