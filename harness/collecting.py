"""Turns a task into a saved report however it ends: by itself, by a signal or by an error."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from specparity.backends import UsageError
from specparity.backends.redaction import Redactor
from specparity.backends.worker.forks import shared_imports
from specparity.bundles.snippet_runner import SnippetRunner
from specparity.judging.verdicts import Outcome
from specparity.reporting.report import Report, Result
from specparity.runner.progress import Progress
from specparity.runner.task import Task
from specparity.saving import OutFolder, with_bundles

# Each checkpoint writes the whole report. After the first few they get a share of the run's time.
_FREE_SECONDS, _SHARE_OF_TIME = 0.5, 0.05
# A run that has said nothing for this long is waiting for an engine, and can be read from another thread.
_QUIET_SECONDS = 1.0
_MOST_PASSES_SAVED = 2000
_NOT_ENDED = "The run has not ended: these are the results so far. If it is not running, it was killed."


class Ending(NamedTuple):
    report: Report
    #: What ended the task early, a KeyboardInterrupt included.
    error: BaseException | None = None

    @property
    def error_stands(self) -> bool:
        """Whether the error is the answer. A fault outranks it, and it is then only a note in the report."""
        return isinstance(self.error, Exception) and self.report.outcome is not Outcome.FAIL

    def answer(self) -> Report:
        """For a caller in Python, who expects Ctrl-C and errors as exceptions."""
        if self.error and (self.error_stands or isinstance(self.error, KeyboardInterrupt)):
            raise self.error
        return self.report


class Collector(Progress):
    """Give it to a task as its Progress. It keeps the failures so far on disk, in case we are killed."""

    def __init__(self, out: OutFolder | None, shown: Progress | None = None, *, bundles: bool = True) -> None:
        self._out, self._shown, self._bundles = out, shown or Progress(), bundles
        self._task: Task | None = None
        self._lock = threading.RLock()
        self._began = self._last_heard = time.monotonic()
        self._spent = 0.0
        #: Set while there are failures that no checkpoint has.
        self._timer: threading.Timer | None = None

    def run(self, task: Task) -> Ending:
        self.watch(task)
        with shared_imports():
            try:
                report = task.finish()
            except (Exception, KeyboardInterrupt) as error:
                return self.end(error)
            ending = self.end(report)
            self._run_snippets(report)
        return ending

    def _run_snippets(self, report: Report) -> None:
        """Writes the bundles again, with snippets that have been run. All is saved, so Ctrl-C may end it."""
        is_wanted = self._bundles and (self._out or report.search) and report.findings
        if is_wanted and os.environ.get("SPECPARITY_NO_SNIPPET_RUNS", "0") in ("", "0"):
            runner = SnippetRunner(self._shown.doing, on_accelerators=bool(report.search))
            with contextlib.suppress(KeyboardInterrupt), contextlib.closing(runner):
                with_bundles(report, self._out, runner)

    def watch(self, task: Task) -> None:
        """For a front that advances the task itself, and then calls `end`."""
        self._task = task

    def end(self, how: Report | BaseException) -> Ending:
        """Saves the bundles and the reports. A second Ctrl-C or a full disk costs no verdict."""
        with _handling_interrupts(signal.SIG_IGN):
            with self._lock:
                task, self._task = self._task, None
                self._stop_timer()
            if isinstance(how, Report):
                report, error = how, None
            else:
                assert task is not None
                report, error = task.report(cut_short=_why_cut_short(how)), how
            if self._bundles:
                report = with_bundles(report, self._out)
            try:
                if self._out:
                    self._out.save(report.document(to_write=True))
            except UsageError as problem:
                report = replace(report, notes=(*report.notes, str(problem)))
        return Ending(report, error)

    def read(self, sentence: str) -> None:
        self._shown.read(sentence)

    def expect(self, results: int) -> None:
        self._shown.expect(results)

    def doing(self, activity: str, *, brief: bool = False) -> None:
        self._hear()
        self._shown.doing(activity, brief=brief)

    def judged(self, result: Result) -> None:
        self._hear()
        self._shown.judged(result)

    def found(self) -> None:
        with self._lock:
            if self._out and self._task and not self._checkpoint_if_due() and not self._timer:
                self._start_timer()

    def _hear(self) -> None:
        with self._lock:
            if self._timer:
                self._checkpoint_if_due()
            self._last_heard = time.monotonic()

    def _checkpoint_if_due(self) -> bool:
        due = self._spent <= _FREE_SECONDS + _SHARE_OF_TIME * (time.monotonic() - self._began)
        return due and self._checkpoint()

    def _checkpoint(self) -> bool:
        assert self._out
        assert self._task
        began = time.monotonic()
        try:
            report = self._task.report(cut_short=_NOT_ENDED)
            if len(report.results) > _MOST_PASSES_SAVED:
                results = tuple(result for result in report.results if result.outcome is Outcome.FAIL)
                report = replace(
                    report, results=results, notes=(*report.notes, "Only the failures are listed.")
                )
            self._out.save(report.document(to_write=True))
        except Exception:
            # The disk is full, or the run moved on under the timer's thread. The run matters more.
            return False
        finally:
            self._spent += time.monotonic() - began
        self._stop_timer()
        return True

    def _start_timer(self) -> None:
        self._timer = threading.Timer(_QUIET_SECONDS, self._on_timer)
        self._timer.daemon = True
        self._timer.start()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def _on_timer(self) -> None:
        with self._lock:
            if self._timer is threading.current_thread():
                is_quiet = time.monotonic() - self._last_heard >= _QUIET_SECONDS
                if not (is_quiet and self._checkpoint_if_due()):
                    self._start_timer()


def interruptible() -> contextlib.AbstractContextManager[None]:
    """Within it, the signals that end a job raise KeyboardInterrupt."""
    return _handling_interrupts(signal.default_int_handler)


@contextlib.contextmanager
def _handling_interrupts(handler: Any) -> Iterator[None]:
    # A shell starts its background jobs with SIGINT ignored, but an ignored SIGHUP is the user's `nohup`.
    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    with contextlib.ExitStack() as stack:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            stack.callback(signal.signal, number, signal.signal(number, handler) or signal.SIG_DFL)
        yield


def _why_cut_short(error: BaseException) -> str:
    if not isinstance(error, Exception):
        return "Interrupted: these are the results so far."
    said = str(error) if isinstance(error, UsageError) else repr(error)
    return f"An error ended the run early: {Redactor().prose(said)}"
