"""A command line as typed. Click keeps only an option's last value, and nothing of a line it rejects."""

from collections.abc import Sequence
from typing import Any

import click

from specparity.options import repeat_error


def typed_values(command: click.Command | None, args: Sequence[str]) -> dict[str, Any]:
    """By flag: every value of an option, or whether a switch is set. It never raises."""
    options = {option.opts[0]: option.is_flag for option in _options(command)} or {"--out": False}
    lenient = click.Command(
        None,
        params=[
            click.Option([flag], is_flag=True) if switch else click.Option([flag], multiple=True)
            for flag, switch in options.items()
        ],
        add_help_option=False,
    )
    context = lenient.make_context(None, list(args), resilient_parsing=True, ignore_unknown_options=True)
    return {option.opts[0]: context.params.get(option.name or "") for option in lenient.params}


def refuse_repeats(command: click.Command | None, typed: dict[str, Any]) -> None:
    for option in _options(command):
        flag = option.opts[0]
        if not (option.multiple or option.is_flag) and len(set(typed[flag] or ())) > 1:
            raise click.UsageError(repeat_error(flag))


def _options(command: click.Command | None) -> list[click.Option]:
    return [option for option in command.params if isinstance(option, click.Option)] if command else []
