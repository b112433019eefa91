import sys

import click

from specparity.cli.commands.gate import baseline_option, out_option
from specparity.cli.flags import json_option


@click.command()
@click.argument("file", metavar="GATE.toml")
@click.argument("folders", metavar="DIR...", nargs=-1, required=True)
@baseline_option
@out_option
@json_option
def merge(file: str, folders: tuple[str, ...], baselines: tuple[str, ...], out: str, as_json: bool) -> None:
    """Join the --out folders of a gate's shards into one report. It starts no engine.

    With one folder, it judges that gate again, under the file's present waivers and baseline.
    """
    from specparity.cli.gate_command import merge_command
    from specparity.cli.output import deliver

    sys.exit(deliver(lambda output: merge_command(file, folders, baselines, out, output), as_json=as_json))
