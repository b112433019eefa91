import sys
from typing import Any

import click

from specparity.cli.flags import json_option, out_option, with_options
from specparity.options import RUN_OPTIONS


@click.command()
@with_options(RUN_OPTIONS)
@out_option
@json_option
def run(as_json: bool, **values: Any) -> None:
    """Run cases on an engine with and without speculation, and judge the differences."""
    from specparity.cli.output import deliver
    from specparity.cli.tasks import carry_out, run_task

    sys.exit(deliver(lambda output: carry_out(run_task, values, output), as_json=as_json))
