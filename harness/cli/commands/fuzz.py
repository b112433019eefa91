from typing import TYPE_CHECKING, Any

import click

from specparity.cli.flags import answering, out_option, with_options
from specparity.options import ALLOW_KNOWN_BUGS, ENGINE_OPTIONS, FUZZ_OPTIONS, STRICT, Option

if TYPE_CHECKING:
    from specparity.cli.output import CommandOutput

_NO_CACHE = Option("--no-cache", None, "Neither read nor write the default database of examples.")
_START = (
    Option(
        "--suite", "NAME", "The built-in cases to start from, as for run. Default: standard.", repeatable=True
    ),
    Option("--only", "ID", "Run only the case with this id, and then cases made from it.", repeatable=True),
)


@click.command()
@with_options((*ENGINE_OPTIONS, *_START, *FUZZ_OPTIONS, STRICT, ALLOW_KNOWN_BUGS, _NO_CACHE))
@out_option
@answering
def fuzz(output: "CommandOutput", **values: Any) -> int:
    """Search for requests on which speculation fails, and shrink them. With no --spec, it picks specs."""
    from specparity.cli.tasks import carry_out, fuzz_task

    return carry_out(fuzz_task, values, output)
