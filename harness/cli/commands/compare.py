from typing import TYPE_CHECKING, Any

import click

from specparity.cli.flags import answering, with_options
from specparity.options import CASE_OPTIONS, ENGINE_OPTIONS

if TYPE_CHECKING:
    from specparity.cli.output import CommandOutput


@click.command()
@with_options((*ENGINE_OPTIONS, *CASE_OPTIONS))
@click.option(
    "--against",
    metavar="KEY=VALUE",
    multiple=True,
    help="What the candidate changes: model, spec, dtype, python, backend, spec-url, launch, engine.NAME "
    "or env.NAME. Repeatable.",
)
@click.option(
    "--temperature", metavar="T", type=float, multiple=True, help="Default: both 0 and 1. Repeatable."
)
@click.option("--repeats", metavar="N", help="Samples of each prompt. Default: more until it is settled.")
@click.option("--margin", metavar="SHARE", help="The drop to allow, of the baseline's rate. Default: 10%.")
@answering
def compare(output: "CommandOutput", **values: Any) -> int:
    """Compare the acceptance of two speculative setups on the same prompts.

    The options give the baseline, and --against turns it into the candidate. Exits 1 if the candidate's
    acceptance is lower, significantly and beyond the margin, and 3 if there is too little data to tell.
    """
    from specparity.cli.progress import TerminalProgress
    from specparity.comparing.compare import compare_setups
    from specparity.reporting.report import EXIT_CODES

    with TerminalProgress(output.stderr) as progress:
        report = compare_setups(values, progress)
    output.present(report.render(), report.to_dict())
    return EXIT_CODES[report.outcome]
