import sys
from typing import Any

import click

from specparity.cli.commands.gate import baseline_option, candidate_option, known_bugs_option, out_option
from specparity.cli.flags import json_option


@click.command()
@click.argument("file", metavar="GATE.toml")
@click.argument("folders", metavar="DIR...", nargs=-1, required=True)
@baseline_option
@known_bugs_option
@candidate_option
@out_option
@json_option
def merge(as_json: bool, **values: Any) -> None:
    """Join the --out folders of a gate's shards into one report. It starts no engine.

    With one folder, it judges that gate again, under the file's present waivers and baseline.
    """
    from specparity.cli.gate_command import merge_command
    from specparity.cli.output import deliver

    sys.exit(deliver(lambda output: merge_command(**values, output=output), as_json=as_json))
