"""`specparity run`."""

import os
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from specparity.backends import UsageError
from specparity.cases.selection import select
from specparity.cli.output import EXIT_USAGE, Output, as_json_text
from specparity.cli.progress import TerminalProgress
from specparity.config import config_from_options
from specparity.judging.verdicts import Outcome
from specparity.reporting.report import Report
from specparity.running.cache import write_atomically
from specparity.running.run import Run
from specparity.running.session import Session

_INTERRUPTED = "Interrupted: these are the results so far."


def run_command(values: Mapping[str, Any], out: str | None, output: Output) -> int:
    config = config_from_options(values)
    selection = select(values["suite"], values["cases"], values["only"])
    folder = None if out is None else _make_folder(out)
    # CI systems cancel with either signal, and a shell starts its background jobs with SIGINT ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)

    run: Run | None = None
    problem: UsageError | None = None
    try:
        with TerminalProgress(output.stderr) as progress, Session(config, progress) as session:
            run = session.prepare(dict.fromkeys(config.specs, session.cases(selection)))
            report = run.finish()
    except KeyboardInterrupt:
        nothing = Report(outcome=Outcome.INCONCLUSIVE, results=(), findings=(), notes=(_INTERRUPTED,))
        report = run.report(cut_short=_INTERRUPTED) if run else nothing
    except UsageError as error:
        if run is None or not (report := run.report(cut_short="An error ended the run early.")).results:
            raise
        problem = error

    status = output.show(report)
    if folder is not None:
        _save(report, folder / "report.json")
    if problem is None:
        return status
    output.error(str(problem))
    return status if report.outcome is Outcome.FAIL else EXIT_USAGE


def _make_folder(name: str) -> Path:
    """Before the run, so that minutes of work do not end with nowhere to go."""
    folder = Path(name).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"--out {name}: {error.strerror}. Give a folder that can be written.") from error
    if not os.access(folder, os.W_OK):
        raise UsageError(f"--out {name}: permission denied. Give a folder that can be written.")
    return folder


def _save(report: Report, path: Path) -> None:
    try:
        write_atomically(path, as_json_text(report.to_dict()))
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. The results are printed above.") from error
