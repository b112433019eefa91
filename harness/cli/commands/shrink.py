import sys
from typing import Any

import click

from specparity.cli.flags import json_option, out_option, with_options
from specparity.options import CASE_OPTIONS, DEFAULT_SHRINK_BUDGET, ENGINE_OPTIONS, STRICT, Option

_BUDGET = Option("--budget", "SECONDS", f"Then the best so far is given. Default: {DEFAULT_SHRINK_BUDGET:g}.")


@click.command()
@with_options((*ENGINE_OPTIONS, *CASE_OPTIONS, _BUDGET, STRICT))
@out_option
@json_option
def shrink(as_json: bool, **values: Any) -> None:
    """Make failing cases small, and say which settings each failure needs."""
    from specparity.cli.output import deliver
    from specparity.cli.tasks import carry_out, shrink_task

    sys.exit(deliver(lambda output: carry_out(shrink_task, values, output), as_json=as_json))
