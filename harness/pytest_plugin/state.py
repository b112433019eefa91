"""What all parity tests of a pytest session share: the config, the engines, --out and the suite's run."""

import json
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import filelock
import pytest

from specparity.backends import UsageError
from specparity.cases.case import Case
from specparity.cases.selection import Selected, Selection, select
from specparity.collecting import Collector, Ending
from specparity.config import config_from_options, most_requests
from specparity.files import write_atomically
from specparity.judging.verdicts import Outcome
from specparity.pytest_plugin.arguments import option_values, refuse_repeats, suite_requested
from specparity.pytest_plugin.suite_run import Plan, SuiteRun
from specparity.pytest_plugin.workers import OWN_FOLDER, SHARED_FOLDER, Account
from specparity.reporting.escaping import many_lines
from specparity.reporting.report import Report
from specparity.reporting.terminal import render_summary
from specparity.runner.session import Session
from specparity.saving import OutFolder, with_bundles

if TYPE_CHECKING:
    from specparity.search.explorer import Strategy

EXIT_USAGE = 2


class PluginState:
    def __init__(self, pytest_config: pytest.Config) -> None:
        self._pytest = pytest_config
        self._worker = getattr(pytest_config, "workerinput", None)
        self._values = values = option_values(pytest_config)
        self.fuzzes = bool(values["fuzz"] or values["budget"])
        self.wants_cases = bool(
            values["suite"] or values["cases"] or (suite_requested(pytest_config) and not self.fuzzes)
        )
        self.account = Account(lines=[], reported=[])
        self._folders: list[OutFolder] = []
        self._resources = ExitStack()
        pytest_config.add_cleanup(self._resources.close)
        self._session: Session | None = None
        self._suite: SuiteRun | None = None
        self._search: Report | None = None
        self._selection: Selection | None = None
        try:
            self.out = self._claim()
            self._search_out = self._claim("fuzz") if self.fuzzes and self.wants_cases else self.out
            refuse_repeats(pytest_config)
            self.config = config_from_options(values)
            if self.wants_cases:
                self._selection = select(
                    values["suite"] or (),
                    values["cases"] or (),
                    values["only"] or (),
                    most_requests(values["max_requests"]),
                )
        except UsageError as error:
            self.stop(error)
        self._collector = Collector(self.out)

    def stop(self, error: BaseException) -> NoReturn:
        """A missing engine or a wrong name is said once, not failed or skipped in every test."""
        for folder in self._folders:
            folder.save_error(str(error))
            self._note_report(folder)
        message = f"specparity: {many_lines(str(error))}"
        if self._worker:
            self.account["lines"].append(message)
        pytest.exit(message, returncode=EXIT_USAGE)

    def cases(self) -> list[Selected]:
        """A fitted suite needs the plain engine, so that starts while the tests are collected."""
        try:
            if self._selection is None or not self._selection.fitted:
                return self._selection.complete([]) if self._selection else []
            if not self._worker:
                return self.session().cases(self._selection)
            return self._fitted_once(self._selection, Path(self._worker[SHARED_FOLDER]) / "cases.json")
        except UsageError as error:
            self.stop(error)

    def _fitted_once(self, selection: Selection, shared: Path) -> list[Selected]:
        """All of xdist's workers must collect the same tests, and an engine may not say the same twice."""
        with filelock.FileLock(shared.with_suffix(".lock")):
            if not shared.exists():
                with closing(self.session().engines):
                    made = [
                        item for item in self.session().cases(selection) if item.suite in selection.fitted
                    ]
                lines = [(item.suite, item.case.to_dict()) for item in made]
                write_atomically(shared, json.dumps([lines, self.session().config.notes]), private=True)
        lines, notes = json.loads(shared.read_text())
        self.config = replace(self.config, notes=tuple(notes))
        return selection.complete([Selected(Case.from_dict(line), suite=suite) for suite, line in lines])

    def session(self) -> Session:
        self._session = self._session or self._resources.enter_context(Session(self.config, self._collector))
        return self._session

    def suite_run(self, plan: Callable[[], Plan]) -> SuiteRun:
        try:
            self._suite = self._suite or SuiteRun(self.session(), plan(), self._collector)
        except UsageError as error:
            self.stop(error)
        return self._suite

    def search(self) -> Report:
        """The test `test_fuzz`. A rerun gets the same answer, since another seed might miss the fault."""
        if self._search is None:
            self._note_report(self._search_out)
            ending = self.fuzz(Collector(self._search_out))
            if ending.error and ending.error_stands:
                self.stop(ending.error)
            self._search = ending.report
        return self._search

    def fuzz(
        self,
        collector: Collector,
        spec: str | None = None,
        strategy: "Strategy | None" = None,
        **given: float | None,
    ) -> Ending:
        """With every spec unless one is named. The options that were typed outrank those `given`."""
        from specparity.search.fuzzing import fuzzing_from_options

        # The search starts engines of its own, and there may be room for no others.
        if self._suite:
            self._suite.settle_all()
        if self._session:
            self._session.engines.close()
        config = self.config
        if spec is not None:
            config = replace(config, specs={spec: config.specs[spec]}, specs_chosen=True)
        values = self._values | {name: value for name, value in given.items() if self._values[name] is None}
        ending = collector.run(fuzzing_from_options(config, values, collector, strategy))
        if isinstance(ending.error, KeyboardInterrupt):
            raise ending.error
        if ending.report.outcome is Outcome.PASS:
            self.account["lines"].append(str(ending.report))
        return ending

    def bundled(self, report: Report) -> Report:
        return with_bundles(report, self.out)

    def finish(self, *, interrupted: bool) -> None:
        """The suite's findings are whole only now, so this is where their bundles are written."""
        if self._suite:
            self._note_report(self.out)
            self.account["lines"].insert(0, render_summary(self._suite.end(interrupted).report).plain)
        for folder in self._folders:
            if folder.is_claimed and str(folder.path) not in self.account["reported"]:
                folder.withdraw()

    def take_account(self, account: Account | None) -> None:
        """A worker's. One that crashed may have saved failures, so its folders are left as they are."""
        self.account["lines"] += account["lines"] if account else []
        self.account["reported"] += account["reported"] if account else [str(f.path) for f in self._folders]

    def _note_report(self, folder: OutFolder | None) -> None:
        if folder:
            self.account["reported"].append(str(folder.path))

    def _claim(self, *below: str) -> OutFolder | None:
        if self._values["out"] is None or self._pytest.getoption("collectonly"):
            return None
        own = self._worker and self._worker.get(OWN_FOLDER)
        path = Path(self._values["out"], own or "", *below)
        junit = self._pytest.getoption("xmlpath", None)
        folder = OutFolder(path, outputs=[junit] if junit else [], claim=bool(own or not self._worker))
        self._folders.append(self._resources.enter_context(closing(folder)))
        return folder
