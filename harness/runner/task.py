"""A command's work, which can still give a report when it is cut short."""

from typing import Protocol

from specparity.cases.selection import Selection
from specparity.config import RunConfig
from specparity.judging.verdicts import Outcome
from specparity.reporting.report import Report
from specparity.runner.progress import Progress
from specparity.runner.run import Run
from specparity.runner.session import Session


class Task(Protocol):
    def finish(self) -> Report:
        """Do the work. No engine is left running, however it ends."""

    def report(self, *, cut_short: str) -> Report:
        """What there is, while `finish` is at work or after it has raised. It changes nothing."""


class RunTask:
    def __init__(self, config: RunConfig, selection: Selection, progress: Progress) -> None:
        self._config, self._selection, self._progress = config, selection, progress
        self._run: Run | None = None

    def finish(self) -> Report:
        with Session(self._config, self._progress) as session:
            self._run = session.prepare(dict.fromkeys(self._config.specs, session.cases(self._selection)))
            return self._run.finish()

    def report(self, *, cut_short: str) -> Report:
        if self._run is None:
            return Report(outcome=Outcome.INCONCLUSIVE, results=(), findings=(), notes=(cut_short,))
        return self._run.report(cut_short=cut_short)
