import sys

import click

from specparity.cli.flags import json_option


@click.command()
@click.argument("bundle")
@click.option(
    "--python",
    "pythons",
    metavar="PATH",
    multiple=True,
    help="The interpreter that has the engine. Default: this one. Repeat it to see which releases fail.",
)
@click.option("--trust", is_flag=True, help="Apply the bundle's variables, URLs and plug-ins without asking.")
@click.option("--bisect", is_flag=True, help="For `git bisect run`: exit 125 where it cannot tell.")
@json_option
def replay(bundle: str, pythons: tuple[str, ...], trust: bool, bisect: bool, as_json: bool) -> None:
    """Run a finding's bundle, or its zip, again. No code in the bundle is run.

    Exits 1 while the fault is there, 0 once it is gone, and 3 if that cannot be told.
    """
    from specparity.cli.output import deliver
    from specparity.cli.replay_command import replay_command

    sys.exit(
        deliver(
            lambda output: replay_command(bundle, pythons, output, trust=trust, bisect=bisect),
            as_json=as_json,
        )
    )
