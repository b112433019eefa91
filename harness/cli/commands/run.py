import sys
from typing import Any

import click

from specparity.cli.flags import json_option, out_option, with_options
from specparity.options import RUN_OPTIONS


@click.command()
@with_options(RUN_OPTIONS)
@out_option
@json_option
def run(out: str | None, as_json: bool, **values: Any) -> None:
    """Run cases on an engine with and without speculation, and judge the differences."""
    from specparity.cli.output import deliver
    from specparity.cli.run_command import run_command

    sys.exit(deliver(lambda output: run_command(values, out, output), as_json=as_json))
