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

_BUDGET = Option(
    "--budget", "SECONDS", f"After that, the smallest so far is given. Default: {DEFAULT_SHRINK_BUDGET:g}."
)


@click.command()
@click.argument("bundle", required=False)
@with_options((*ENGINE_OPTIONS, *CASE_OPTIONS, _BUDGET, STRICT, ALLOW_KNOWN_BUGS))
@click.option("--trust", is_flag=True, help="Apply the bundle's variables, URLs and plug-ins without asking.")
@out_option
@answering
def shrink(output: "CommandOutput", **values: Any) -> int:
    """Make failing cases small, and say which settings each failure needs.

    Give a finding's BUNDLE, or the setup and the cases as for `run`.
    """
    from specparity.cli.tasks import carry_out, shrink_bundle, shrink_task

    if values["bundle"] is not None:
        return shrink_bundle(values, output)
    return carry_out(shrink_task, values, output)
