"""What all parity tests of a pytest session share: the config, the engines and the suite's run."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NoReturn

import pytest

from specparity.backends import UsageError
from specparity.cases.selection import Selected, Selection, select
from specparity.collecting import Collector
from specparity.config import config_from_options
from specparity.judging.verdicts import Outcome
from specparity.pytest_plugin.arguments import option_values, suite_requested
from specparity.reporting.checks import Check
from specparity.reporting.escaping import many_lines
from specparity.reporting.report import Report, Result
from specparity.reporting.terminal import render_summary
from specparity.runner.progress import Progress
from specparity.runner.session import Session
from specparity.saving import OutFolder, with_bundles

if TYPE_CHECKING:
    from specparity.search.explorer import Strategy

EXIT_USAGE = 2


def stop_pytest(error: UsageError) -> NoReturn:
    """A missing engine or a wrong name is said once, not failed or skipped in every test."""
    pytest.exit(f"specparity: {many_lines(str(error))}", returncode=EXIT_USAGE)


class PluginState:
    def __init__(self, pytest_config: pytest.Config) -> None:
        self._values = values = option_values(pytest_config)
        self.fuzzes = bool(values["fuzz"] or values["budget"])
        self._selection: Selection | None = None
        try:
            self.config = config_from_options(values)
            self.out = None if values["out"] is None else OutFolder(values["out"])
            if values["suite"] or values["cases"] or (suite_requested(pytest_config) and not self.fuzzes):
                self._selection = select(values["suite"] or (), values["cases"] or (), values["only"] or ())
        except UsageError as error:
            stop_pytest(error)
        self._session: Session | None = None
        self._suite: SuiteRun | None = None
        self._searches: list[Report] = []

    @property
    def wants_cases(self) -> bool:
        return self._selection is not None

    def cases(self) -> list[Selected]:
        """A fitted suite needs the plain engine, so that starts while the tests are collected."""
        if self._selection is None:
            return []
        try:
            return (
                self.session().cases(self._selection)
                if self._selection.fitted
                else self._selection.complete([])
            )
        except UsageError as error:
            stop_pytest(error)

    def session(self) -> Session:
        self._session = self._session or Session(self.config)
        return self._session

    def fuzz(
        self, spec: str | None = None, strategy: "Strategy | None" = None, **given: float | None
    ) -> Report:
        """With every spec unless one is named. The options that were typed outrank those `given`."""
        from specparity.search.fuzzing import fuzzing_from_options

        # The search starts engines of its own, and there may be room for no others.
        self.close()
        config = self.config
        if spec is not None:
            config = replace(config, specs={spec: config.specs[spec]}, specs_chosen=True)
        values = self._values | {name: value for name, value in given.items() if self._values[name] is None}
        report = with_bundles(fuzzing_from_options(config, values, Progress(), strategy).finish(), self.out)
        if spec is None and self.out:
            Collector(OutFolder(self.out.path / "fuzz") if self._selection else self.out, bundles=False).end(
                report
            )
        self._searches.append(report)
        return report

    def suite_run(self, tests: Iterable[tuple[str, Selected]]) -> "SuiteRun":
        """`tests` are the specs and cases that pytest has selected. Only the first call reads them."""
        if self._suite is None:
            plan: dict[str, list[Selected]] = defaultdict(list)
            for spec, case in tests:
                plan[spec].append(case)
            self._suite = SuiteRun(self.session(), plan)
        return self._suite

    def summary(self) -> str:
        """The suite's findings are whole only now, so this is where their bundles are written."""
        lines = [str(report) for report in self._searches if report.outcome is Outcome.PASS]
        if self._suite:
            report = Collector(self.out).end(self._suite.report()).report
            lines.insert(0, render_summary(report).plain)
        return "\n\n".join(lines)

    def close(self) -> None:
        if self._session:
            self._session.close()
        self._session = None


class SuiteRun:
    """Advances the run only as far as the current test needs, so that -x saves the rest."""

    def __init__(self, session: Session, plan: Mapping[str, Sequence[Selected]]) -> None:
        self.run = run = session.prepare(plan)
        self._pending: Iterator[Result] = run.results()
        self._tests_left = Counter(spec for spec, cases in plan.items() for _ in cases)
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

    def count_off(self, spec: str) -> list[Check]:
        """Each test calls this once. The spec's last one gets the checks of the whole spec that failed."""
        self._tests_left[spec] -= 1
        if self._tests_left[spec]:
            return []
        return [
            check for check in self.run.checks(spec) if check.outcome in (Outcome.FAIL, Outcome.INCONCLUSIVE)
        ]

    def report(self) -> Report:
        unfinished = self._tests_left.total() > 0
        return self.run.report(cut_short="pytest ended before all cases had run." if unfinished else None)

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
