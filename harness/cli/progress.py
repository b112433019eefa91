"""Progress on stderr: a live line in a terminal, and plain lines in a log."""

from types import TracebackType

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bar

from specparity.judging.verdicts import Outcome, Verdict
from specparity.reporting.escaping import one_line
from specparity.reporting.report import Result
from specparity.runner.progress import Progress

# A pasted config is long, and its method comes first.
_SPEC_WIDTH = 40
_MOST_LINES = 20


class TerminalProgress(Progress):
    def __init__(self, console: Console) -> None:
        self._console = console
        self._live = console.is_terminal and not console.is_dumb_terminal
        self._bar = Bar(
            SpinnerColumn("line"),
            BarColumn(20),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=4,
        )
        self._task = self._bar.add_task("", total=None)
        self._activity = ""
        self._done = self._total = 0
        self._seen: set[tuple[str, Verdict]] = set()

    def __enter__(self) -> "TerminalProgress":
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._live:
            self._bar.stop()

    def read(self, sentence: str) -> None:
        self._console.print(one_line(sentence), markup=False, highlight=False, emoji=False)

    def expect(self, results: int) -> None:
        self._total = results
        self._bar.update(self._task, total=results)

    def doing(self, activity: str, *, brief: bool = False) -> None:
        self._bar.update(self._task, description=one_line(activity))
        if not brief and activity != self._activity:
            self._activity = activity
            self._log(activity)

    def judged(self, result: Result) -> None:
        self._done += 1
        spec = (result.spec or "")[:_SPEC_WIDTH]
        if self._live:
            self._bar.advance(self._task)
        # Often enough that a CI service does not take the job for dead.
        is_due = self._total <= _MOST_LINES or self._done % (self._total // _MOST_LINES) == 0
        is_new = result.outcome is not Outcome.PASS and (spec, result.verdict) not in self._seen
        self._seen.add((spec, result.verdict))
        if is_due or is_new or self._done == self._total:
            self._log(
                f"[{self._done}/{self._total}] {spec} {result.case and result.case.id}: {result.verdict}"
            )

    def _log(self, line: str) -> None:
        if not self._live:
            # Rendering a line takes Rich longer than judging its result takes us.
            print(one_line(line), file=self._console.file, flush=True)
