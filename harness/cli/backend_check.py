"""`backends --check`: the conformance suite, and the file that a user can attach to an issue."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rich.text import Text

from specparity.backends import UsageError
from specparity.backends.conformance import ConformanceRun, run_conformance
from specparity.backends.errors import EngineError, last_lines
from specparity.backends.inventory import describe_machine
from specparity.backends.redaction import Redactor, shown_options, shown_variables
from specparity.backends.worker.forks import shared_imports
from specparity.cli.output import CommandOutput
from specparity.cli.progress import TerminalProgress
from specparity.config import RunConfig, config_from_options
from specparity.files import write_atomically
from specparity.reporting.escaping import one_line
from specparity.reporting.report import SCHEMA
from specparity.runner.session import Session

FILE_NAME = "backend-check.json"


def check_backend(values: dict[str, Any], out: str | None, output: CommandOutput) -> int:
    config = config_from_options(values)
    if config.setup.spec_url and not config.setup.plain_url:
        raise UsageError("Most of the checks need the plain side. Add --plain-url.")
    document: dict[str, Any] = {"schema": SCHEMA, "outcome": "error", "backend": config.setup.backend}
    runs: dict[str, ConformanceRun] = {}
    with _recording(out, config, document, runs, output):
        with TerminalProgress(output.stderr) as progress, shared_imports():
            with Session(config, progress) as session:
                setup, specs, model = session.engines.setup, session.specs, session.engines.model
            document |= {"version": model.engine_version, "commit": model.engine_commit, "specs": list(specs)}
            for label, spec in specs.items():
                progress.doing(f"Checking the adapter, plainly and with {label}")
                try:
                    run_conformance(
                        setup, spec, runs.setdefault(label, ConformanceRun()), with_noise=bool(out)
                    )
                except EngineError as error:
                    raise UsageError(
                        f"The engine does not start, plainly or with {label}: {error}\n"
                        f"So the adapter was not checked.{last_lines(error.failure)}"
                    ) from error
        problems = [{"spec": label, "message": line} for label, run in runs.items() for line in run.problems]
        document |= {"outcome": "fail" if problems else "pass", "problems": problems}
    name = one_line(f"{setup.backend} {model.engine_version}".strip())
    text = Text("".join(f"{one_line(each['spec'])}: {one_line(each['message'])}\n" for each in problems))
    if problems:
        advice = f"with {FILE_NAME}" if out else "with the file that --out DIR writes"
        text.append(
            f"FAIL: the adapter does not conform on {name}. Please report this, {advice}.", "bold red"
        )
    else:
        text.append(f"PASS: the adapter conforms on {name}, with {one_line(', '.join(specs))}.", "bold green")
    output.present(text, document)
    return int(bool(problems))


@contextmanager
def _recording(
    out: str | None,
    config: RunConfig,
    document: dict[str, Any],
    runs: dict[str, ConformanceRun],
    output: CommandOutput,
) -> Iterator[None]:
    """The file is written however the check ends, and first, so that no earlier pass is left there."""
    if out is None:
        yield
        return
    setup, path, redactor = config.setup, Path(out, FILE_NAME), Redactor(config.setup)
    record = {
        "specparity": version("specparity"),
        "machine": describe_machine(setup),
        "model": setup.model,
        "options": shown_options(setup.options),
        "env": shown_variables(setup.env),
    }

    def write() -> None:
        whole = document | record | {"runs": {label: _shown_run(run) for label, run in runs.items()}}
        try:
            write_atomically(path, json.dumps(_shareable(whole, redactor), indent=1) + "\n")
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}. Give another --out.") from error

    write()
    try:
        yield
    except UsageError as error:
        record["error"] = str(error)
        raise
    finally:
        write()
        output.stderr.print(Text(f"Wrote {one_line(str(path))}"))


def _shown_run(run: ConformanceRun) -> dict[str, Any]:
    engines = {
        side: asdict(info) | {"settings": shown_options(info.settings)} for side, info in run.engines.items()
    }
    return asdict(run) | {"engines": engines}


def _shareable(value: Any, redactor: Redactor) -> Any:
    """Without secrets, and without the user's name, which is in the home folder's."""
    if isinstance(value, dict):
        return {_shareable(key, redactor): _shareable(item, redactor) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_shareable(item, redactor) for item in value]
    return redactor.prose(value).replace(f"{Path.home()}/", "~/") if isinstance(value, str) else value
