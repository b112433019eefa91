from typing import TYPE_CHECKING, Any

import click

from specparity.cli.flags import answering, out_option, with_options
from specparity.options import RUN_OPTIONS

if TYPE_CHECKING:
    from specparity.cli.output import CommandOutput


@click.command()
@with_options(
    option._replace(repeatable=True) if option.name == "model" else option for option in RUN_OPTIONS
)
@click.option(
    "--dry-run", is_flag=True, help="Print the commands that --launch would start, and start nothing."
)
@out_option
@answering
def run(output: "CommandOutput", **values: Any) -> int:
    """Run cases on an engine with and without speculation, and judge the differences.

    The plain side is the engine without speculation. Exits 0 for a pass, 1 for a fault, 2 for bad usage, and
    3 if too little was tested to tell.
    """
    values["model"], *values["more_models"] = dict.fromkeys(values["model"]) or [None]
    if values["dry_run"]:
        from specparity.cli.dry_run import dry_run

        return dry_run(values, output)
    from specparity.cli.tasks import carry_out, run_task

    return carry_out(run_task, values, output)
