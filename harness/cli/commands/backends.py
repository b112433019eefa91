from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from specparity.cli.flags import answering, with_options
from specparity.options import ENGINE_OPTIONS

if TYPE_CHECKING:
    from specparity.backends.inventory import BackendStatus
    from specparity.cli.output import CommandOutput

_FOR_LISTING = ("backend", "python", "engine", "env")


@click.command()
@click.option("--check", is_flag=True, help="Run the conformance suite on the engine that the options name.")
@click.option(
    "--out", metavar="DIR", help="With --check: write backend-check.json there, to attach to an issue."
)
@with_options(ENGINE_OPTIONS)
@answering
def backends(output: "CommandOutput", check: bool, out: str | None, **values: Any) -> int:
    """List the engines, or check an adapter on its real engine.

    The list tells what is installed, here or under --python. --check exits 1 if the adapter and the engine
    do not fit, in which case their verdicts cannot be trusted.
    """
    from specparity.backends import UsageError
    from specparity.cli.backend_check import check_backend

    if out and not check:
        raise UsageError("--out has no bearing on the list. Did you mean to add --check?")
    return check_backend(values, out, output) if check else _list(values, output)


def _list(values: dict[str, Any], output: "CommandOutput") -> int:
    from rich.text import Text

    from specparity.backends import Setup, UsageError
    from specparity.backends.inventory import list_backends
    from specparity.backends.registry import find_backend
    from specparity.backends.worker.client import find_python
    from specparity.reporting.escaping import one_line
    from specparity.reporting.report import SCHEMA
    from specparity.specs import split_settings

    for option in ENGINE_OPTIONS:
        if values[option.name] and option.name not in _FOR_LISTING:
            raise UsageError(f"{option.flag} has no bearing on the list. Did you mean to add --check?")
    if values["backend"]:
        find_backend(values["backend"])
    setup = Setup(
        backend="",
        model="",
        python=values["python"],
        options=split_settings("--engine", values["engine"]),
        env=split_settings("--env", values["env"]),
    )
    entries = [entry for entry in list_backends(setup) if values["backend"] in (None, entry.name)]
    rows = [("Backend", "Installed", "Run on the real engine", "Methods"), *map(_row, entries)]
    rows = [(one_line(name), one_line(state), run, one_line(rest)) for name, state, run, rest in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    python = find_python(setup.python)
    text = Text.assemble(f"Under {one_line(python)}\n\n", (lines[0], "bold"), *(f"\n{x}" for x in lines[1:]))
    output.present(text, {"schema": SCHEMA, "python": python, "backends": list(map(asdict, entries))})
    return 0


def _row(entry: "BackendStatus") -> tuple[str, str, str, str]:
    if entry.error:
        return entry.name, "broken", "", entry.error
    if entry.engine is None:
        state = "needs nothing"
    else:
        state = f"{entry.engine} {entry.version or '(version unknown)'}" if entry.installed else "no"
    return entry.name, state, "yes" if entry.proven else "no", ", ".join(entry.methods)
