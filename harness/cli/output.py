"""What every command prints, and where."""

import contextlib
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from specparity.backends import UsageError
from specparity.collecting import interruptible
from specparity.reporting.encoding import json_parts
from specparity.reporting.escaping import many_lines
from specparity.reporting.report import SCHEMA, Report
from specparity.reporting.schema import ReportDoc
from specparity.reporting.terminal import render_report
from specparity.saving import OutFolder

EXIT_USAGE = 2
EXIT_INCONCLUSIVE = 3


class CommandOutput:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._answered = False
        # Unwrapped, so that a command can be copied whole.
        self.stderr = Console(stderr=True, soft_wrap=True)
        self.folder: OutFolder | None = None

    def claim(self, out: str | Path, inputs: Iterable[str | Path] = ()) -> OutFolder:
        """Call it first. The folder is ours until the command ends, and gets a report of any error."""
        self.folder = OutFolder(out, inputs=inputs)
        return self.folder

    def show(self, report: Report) -> int:
        self.present(render_report(report), report.document(to_write=True))
        return report.exit_code

    def present(self, text: Text, document: ReportDoc | dict[str, Any]) -> None:
        """A command's answer, for people and for --json."""
        console = self.stderr if self._as_json else Console(soft_wrap=True)
        # The verdict is in, and stands if the user will not wait to see it.
        with contextlib.suppress(KeyboardInterrupt):
            console.print(text)
            self._answer(document)

    def error(self, message: str) -> None:
        if self.folder and not self._answered:
            self.folder.save_error(message)
        self.stderr.print(Text.assemble(("Error: ", "bold red"), many_lines(message)))
        self._answer({"schema": SCHEMA, "error": message})

    def exception(self, error: BaseException) -> None:
        if isinstance(error, UsageError):
            self.error(str(error))
            return
        self.stderr.print(Text(many_lines("".join(traceback.format_exception(error)))))
        self.error(f"specparity itself failed ({error!r}). Please report this, with the traceback above.")

    def warn(self, message: object, *_: object) -> None:
        self.stderr.print(Text.assemble(("Warning: ", "yellow"), many_lines(str(message))))

    def _answer(self, document: ReportDoc | dict[str, Any]) -> None:
        is_first, self._answered = not self._answered, True
        if self._as_json and is_first:
            sys.stdout.writelines(json_parts(document))


def deliver(command: Callable[[CommandOutput], int], *, as_json: bool) -> int:
    """Run a command, and return its exit status."""
    output = CommandOutput(as_json)
    try:
        with warnings.catch_warnings(), interruptible():
            warnings.showwarning = output.warn  # type: ignore[assignment]
            return command(output)
    except KeyboardInterrupt:
        output.error("Interrupted.")
        return EXIT_INCONCLUSIVE
    except Exception as error:
        # Python's own status for this is 1, which would claim that the engine is at fault.
        output.exception(error)
        return EXIT_USAGE
    finally:
        if output.folder:
            output.folder.close()
