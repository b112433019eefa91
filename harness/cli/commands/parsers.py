from typing import TYPE_CHECKING, Any

import click

from specparity.cli.flags import answering, out_option, with_options
from specparity.options import ALLOW_KNOWN_BUGS, DEFAULT_PARSER_EXAMPLES

if TYPE_CHECKING:
    from specparity.cli.output import CommandOutput


@click.command()
@click.option("--backend", metavar="NAME", default="vllm", help="vllm (the default) or sglang.")
@click.option("--python", metavar="PATH", help="The interpreter that has the engine. Default: this one.")
@click.option("--tool-call-parser", metavar="NAME", multiple=True, help="Default: all. Repeatable.")
@click.option("--reasoning-parser", metavar="NAME", multiple=True, help="Default: all. Repeatable.")
@click.option(
    "--examples",
    metavar="N",
    type=click.IntRange(1),
    default=DEFAULT_PARSER_EXAMPLES,
    help=f"How many random messages each parser gets. Default: {DEFAULT_PARSER_EXAMPLES}.",
)
@click.option("--seed", metavar="N", type=int, default=0, help="Of the random messages and cuts. Default: 0.")
@with_options([ALLOW_KNOWN_BUGS])
@out_option
@answering
def parsers(output: "CommandOutput", **values: Any) -> int:
    """Check that tool and reasoning parsers give the same reply when a step has several tokens.

    It needs no model, no server and no GPU. If you name parsers, only those are tested, alone and together.
    """
    from specparity.cli.tasks import carry_out, parsers_task

    return carry_out(parsers_task, values, output)
