"""What every command prints, and where."""

import io
import json
import sys
import warnings
from collections.abc import Callable
from typing import Any

from rich.console import Console
from rich.text import Text

from specparity.backends import UsageError
from specparity.reporting.escaping import many_lines
from specparity.reporting.report import SCHEMA, Report
from specparity.reporting.streaming import json_parts, lazy_document
from specparity.reporting.terminal import render_report

EXIT_USAGE = 2
EXIT_INCONCLUSIVE = 3


class Output:
    def __init__(self, as_json: bool) -> None:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        self._as_json = as_json
        self._answered = False
        # Unwrapped, so that a command can be copied whole.
        self.stderr = Console(stderr=True, soft_wrap=True)

    def show(self, report: Report) -> int:
        self.present(render_report(report), lazy_document(report))
        return report.exit_code

    def present(self, text: Text, document: dict[str, Any]) -> None:
        """A command's answer, for people and for --json."""
        console = self.stderr if self._as_json else Console(soft_wrap=True)
        console.print(text)
        self._answer(document)

    def error(self, message: str) -> None:
        self.stderr.print(Text.assemble(("Error: ", "bold red"), many_lines(message)))
        self._answer({"schema": SCHEMA, "error": message})

    def warn(self, message: object, *_: object) -> None:
        self.stderr.print(Text.assemble(("Warning: ", "yellow"), many_lines(str(message))))

    def _answer(self, document: dict[str, Any]) -> None:
        if self._as_json and not self._answered:
            sys.stdout.writelines(json_parts(document, json.JSONEncoder(default=str).encode))
            self._answered = True


def deliver(command: Callable[[Output], int], *, as_json: bool) -> int:
    """Run a command, and return its exit status."""
    output = Output(as_json)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = output.warn  # type: ignore[assignment]
            return command(output)
    except UsageError as error:
        output.error(str(error))
        return EXIT_USAGE
    except KeyboardInterrupt:
        output.error("Interrupted.")
        return EXIT_INCONCLUSIVE
    except BrokenPipeError:
        raise
    except Exception as error:
        # Python's own status for this is 1, which would claim that the engine is at fault.
        output.stderr.print_exception()
        output.error(f"specparity itself failed ({error!r}). Please report this, with the traceback above.")
        return EXIT_USAGE
