"""Options that several commands take."""

import sys
from collections.abc import Callable, Iterable
from functools import partial, wraps
from typing import Any

import click

from specparity.options import Option

_Command = Callable[..., None]

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON document on stdout, and all else on stderr."
)
out_option = click.option(
    "--out", metavar="DIR", help="Write the reports (JSON, JUnit XML, Markdown, HTML) and the bundles there."
)


def answering(command: Callable[..., int]) -> _Command:
    """Adds --json. The command gets a CommandOutput first, and returns its exit status."""

    @json_option
    @wraps(command)
    def answer(as_json: bool, **values: Any) -> None:
        from specparity.cli.output import deliver

        sys.exit(deliver(partial(command, **values), as_json=as_json))

    return answer


def with_options(options: Iterable[Option]) -> Callable[[_Command], _Command]:
    def decorate(command: _Command) -> _Command:
        for option in reversed(list(options)):
            value: dict[str, Any] = {"metavar": option.metavar, "multiple": option.repeatable}
            kind = value if option.metavar else {"is_flag": True}
            text = f"{option.help} Repeatable." if option.repeatable else option.help
            command = click.option(option.flag, help=text, **kind)(command)
        return command

    return decorate
