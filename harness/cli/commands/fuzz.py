import sys
from typing import Any

import click

from specparity.cli.flags import json_option, out_option, with_options
from specparity.options import ENGINE_OPTIONS, FUZZ_OPTIONS, STRICT, Option

_NO_CACHE = Option("--no-cache", None, "Neither read nor write the default database of examples.")


@click.command()
@with_options((*ENGINE_OPTIONS, *FUZZ_OPTIONS, STRICT, _NO_CACHE))
@out_option
@json_option
def fuzz(as_json: bool, **values: Any) -> None:
    """Search for requests on which speculation fails, and shrink them. With no --spec, it picks specs."""
    from specparity.cli.output import deliver
    from specparity.cli.tasks import carry_out, fuzz_task

    sys.exit(deliver(lambda output: carry_out(fuzz_task, values, output), as_json=as_json))
