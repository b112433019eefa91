"""What the `parity` and `check_parsers` fixtures give a test."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pytest

from specparity.backends import UsageError
from specparity.backends.parsing.client import PARSER_MODULES
from specparity.cases.case import Case
from specparity.cases.selection import CaseSource, select_cases
from specparity.collecting import Collector
from specparity.judging.verdicts import Outcome
from specparity.pytest_plugin.state import PluginState
from specparity.pytest_plugin.suite import xfail_if_allowed
from specparity.reporting.escaping import many_lines
from specparity.reporting.report import Report

if TYPE_CHECKING:
    from specparity.search.explorer import Strategy


class Parity:
    def __init__(self, state: PluginState, spec: str) -> None:
        self._state = state
        self.spec = spec

    def check(self, case: CaseSource, *more: CaseSource) -> Report:
        """Run the cases on both sides, and fail the test unless the outcome is a pass.

        Each is a prompt, a Case, a case-file line as a dict, or the Path of a case file.
        """
        __tracebackhide__ = True

        def run() -> Report:
            sources = [Case(prompt=item) if isinstance(item, str) else item for item in (case, *more)]
            report = self._state.session().prepare({self.spec: select_cases((), sources)}).finish()
            return self._state.bundled(report)

        return _passed(run)

    def fuzz(
        self, strategy: "Strategy | None" = None, *, budget: float | None = None, seed: int | None = None
    ) -> Report:
        """Search as `specparity fuzz` does, and fail the test unless the outcome is a pass.

        `strategy` is as for `specparity.fuzz`. A --budget or --seed on the command line outranks these.
        """
        __tracebackhide__ = True

        def search() -> Report:
            collector = Collector(None, bundles=False)
            ending = self._state.fuzz(collector, self.spec, strategy, budget=budget, seed=seed)
            return self._state.bundled(ending.answer())

        return _passed(search)


class ParserCheck:
    def __init__(self, state: PluginState) -> None:
        self._state = state

    def __call__(self, *, backend: str | None = None, python: str | None = None, **choice: Any) -> Report:
        """`choice` has `tool_parsers`, `reasoning_parsers`, `examples` and `seed`."""
        __tracebackhide__ = True
        from specparity.parsing.task import ParserChoice, ParsersTask

        def test() -> Report:
            config, collector = self._state.config, Collector(None, bundles=False)
            typed = config.setup.backend if config.setup.backend in PARSER_MODULES else "vllm"
            config = replace(
                config,
                setup=replace(config.setup, backend=backend or typed, python=config.setup.python or python),
            )
            ending = collector.run(ParsersTask(config, ParserChoice(**choice), collector))
            return self._state.bundled(ending.answer())

        return _passed(test)


def _passed(work: Callable[[], Report]) -> Report:
    __tracebackhide__ = True
    try:
        report = work()
    except UsageError as error:
        problem = many_lines(str(error))
    else:
        # One case that a known bug has struck is too little for a pass, but it is what an xfail says.
        if report.outcome is not Outcome.FAIL and all(
            r.outcome is not Outcome.INCONCLUSIVE for r in report.results
        ):
            xfail_if_allowed(report.findings)
        if report.outcome is Outcome.PASS:
            return report
        problem = f"{report.outcome}\n{report}"
    pytest.fail(f"specparity: {problem}", pytrace=False)
