"""Carries out run, fuzz or shrink, and delivers what there is however it ends."""

import signal
from collections.abc import Callable

from specparity.backends import UsageError
from specparity.cli.output import EXIT_USAGE, Output
from specparity.cli.progress import TerminalProgress
from specparity.judging.verdicts import Outcome
from specparity.runner.progress import Progress
from specparity.runner.task import Task
from specparity.saving import make_folder, with_bundles, write_reports


def carry_out(make_task: Callable[[Progress], Task], out: str | None, output: Output) -> int:
    folder, progress = make_folder(out), TerminalProgress(output.stderr)
    task = make_task(progress)
    # CI systems cancel with either signal, and a shell starts its background jobs with SIGINT ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)

    problem: UsageError | None = None
    try:
        with progress:
            report = task.finish()
    except KeyboardInterrupt:
        report = task.report(cut_short="Interrupted: these are the results so far.")
    except UsageError as error:
        if not (report := task.report(cut_short="An error ended the run early.")).results:
            raise
        problem = error

    report = with_bundles(report, folder)
    status = output.show(report)
    write_reports(report, folder)
    if problem is None:
        return status
    output.error(str(problem))
    return status if report.outcome is Outcome.FAIL else EXIT_USAGE
