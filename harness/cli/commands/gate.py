import sys
from typing import Any

import click

from specparity.cli.flags import json_option
from specparity.options import ALLOW_KNOWN_BUGS

out_option = click.option(
    "--out",
    metavar="DIR",
    default="gate-out",
    help="For the reports, bundles and journal. Default: gate-out.",
)
candidate_option = click.option(
    "--candidate",
    metavar="NAME",
    help="Names what is tested, so that no merge mixes two. Default: the id of the CI pipeline.",
)
known_bugs_option = click.option(ALLOW_KNOWN_BUGS.flag, is_flag=True, help=ALLOW_KNOWN_BUGS.help)
baseline_option = click.option(
    "--baseline",
    "baselines",
    metavar="FILE",
    multiple=True,
    help="The last release's report or --out folder, in place of the gate file's. Repeatable.",
)


@click.command()
@click.argument("file", metavar="GATE.toml", default="gate.toml")
@click.option("--init", is_flag=True, help="Write a commented example to GATE.toml, and stop.")
@click.option("--dry-run", is_flag=True, help="Check the file, and list the cells and the engine starts.")
@baseline_option
@click.option(
    "--python",
    "pythons",
    metavar="ENGINE=PATH",
    multiple=True,
    help="Run that engine under this interpreter. Repeatable.",
)
@click.option(
    "--cell",
    "patterns",
    metavar="PATTERN",
    multiple=True,
    help="Only this engine, or these cells. Repeatable.",
)
@click.option("--shard", metavar="I/N", help="Only the Ith of N parts. `specparity merge` joins them.")
@click.option(
    "--jobs", type=click.IntRange(1), metavar="N", help="Run N cells at once, each on its own GPUs."
)
@click.option("--devices", metavar="0,1,...", help="The GPUs to share out. Default: all that are visible.")
@click.option("--ray", metavar="ADDRESS", help="Run the cells on a Ray cluster: auto, or HOST:PORT.")
@click.option("--fresh", is_flag=True, help="Start again, where a gate that did not end would be resumed.")
@known_bugs_option
@candidate_option
@out_option
@json_option
def gate(as_json: bool, **values: Any) -> None:
    """Run a matrix of engines, models and specs, and say whether it is worse than the baseline.

    A cell is one engine, model, dtype and option set. Exits 1 for a new finding, and 3 if a cell tested too
    little. A gate that was cut short resumes.
    """
    from specparity.cli.gate_command import GateOptions, gate_command
    from specparity.cli.output import deliver

    sys.exit(deliver(lambda output: gate_command(GateOptions(**values), output), as_json=as_json))
