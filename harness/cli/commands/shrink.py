from typing import TYPE_CHECKING, Any

import click

from specparity.cli.flags import answering, out_option, with_options
from specparity.options import (
    ALLOW_KNOWN_BUGS,
    CASE_OPTIONS,
    DEFAULT_SHRINK_BUDGET,
    ENGINE_OPTIONS,
    STRICT,
    Option,
)

if TYPE_CHECKING:
    from specparity.cli.output import CommandOutput

_BUDGET = Option("--budget", "SECONDS", f"Then the best so far is given. Default: {DEFAULT_SHRINK_BUDGET:g}.")


@click.command()
@with_options((*ENGINE_OPTIONS, *CASE_OPTIONS, _BUDGET, STRICT, ALLOW_KNOWN_BUGS))
@out_option
@answering
def shrink(output: "CommandOutput", **values: Any) -> int:
    """Make failing cases small, and say which settings each failure needs."""
    from specparity.cli.tasks import carry_out, shrink_task

    return carry_out(shrink_task, values, output)
